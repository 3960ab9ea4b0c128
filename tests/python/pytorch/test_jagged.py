import pytest
import torch

import keyrow as kr
from helpers import jagged

A, B = [[1, 2], [], [3]], [[4], [5], [6, 7]]


def lists(batch):
    return [(key, [bag.tolist() for bag in jt.to_dense()]) for key, jt in batch.to_dict().items()]


def test_the_layout_is_key_major():
    batch = jagged(a=A, b=B)
    assert batch.values().tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert batch.offsets().tolist() == [0, 2, 2, 3, 4, 5, 7]
    assert (batch.stride(), batch.length_per_key()) == (3, [3, 4])
    again = kr.KeyedJaggedTensor.from_offsets_sync(["a", "b"], batch.values(), batch.offsets())
    assert again.lengths().tolist() == [2, 0, 1, 1, 1, 2]
    assert again["b"].offsets().tolist() == [0, 1, 2, 4]


def test_split_permute_and_concat_act_on_keys():
    batch = jagged(a=A, b=B, c=A)
    first, none, rest = batch.split([1, 0, 2])
    assert (lists(first), lists(none), none.stride()) == ([("a", A)], [], 3)
    assert lists(kr.KeyedJaggedTensor.concat([rest, none, first])) == [("b", B), ("c", A), ("a", A)]
    assert lists(batch.permute([2, 1])) == [("c", A), ("b", B)]
    assert lists(kr.KeyedJaggedTensor.from_jt_dict(batch.to_dict())) == lists(batch)


def test_dense_forms_keep_64_bit_ids():
    big = 2**62 + 1
    bags = kr.JaggedTensor.from_dense([torch.tensor([big, 2]), torch.tensor([]), torch.tensor([3])])
    assert bags.to_padded_dense().tolist() == [[big, 2], [0, 0], [3, 0]]
    assert bags.to_padded_dense(1, -big).tolist() == [[big], [-big], [3]]


def test_padding_rows_is_differentiable():
    values = torch.randn(5, 2, dtype=torch.float64, requires_grad=True)
    lengths = torch.tensor([3, 0, 2])
    assert torch.autograd.gradcheck(
        lambda v: kr.JaggedTensor(v, lengths=lengths).to_padded_dense(2), values
    )


IDS = torch.arange(5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kr.JaggedTensor(IDS), "one of lengths and offsets"),
        (lambda: kr.JaggedTensor(IDS, torch.ones(4), torch.tensor([5])), "weights of shape"),
        (lambda: kr.JaggedTensor(IDS, None, IDS[4:], IDS[:2]), "different bags"),
        (lambda: kr.JaggedTensor(IDS, offsets=torch.tensor([0, 3, 2, 5])).to_dense(), "= -1"),
        (lambda: kr.JaggedTensor(IDS, offsets=torch.tensor([1, 6])).lengths(), "must be 0"),
        (lambda: kr.JaggedTensor(IDS, lengths=torch.tensor([4])).to_padded_dense(), "hold 4"),
        (lambda: jagged(a=A, b=B).split([1]), "must add up"),
        (lambda: kr.KeyedJaggedTensor.concat([jagged(a=A), jagged(b=[[1]])]), "batch sizes"),
        (
            lambda: kr.KeyedJaggedTensor(["a"], IDS, lengths=IDS, stride_per_key_per_rank=[[5]]),
            "variable batch",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_batch_moves_whole():
    batch = kr.Batch(jagged(a=A), torch.ones(3), torch.ones(3, 2)).to("meta", non_blocking=True)
    sparse = batch.sparse_features
    tensors = sparse.values(), sparse.lengths(), batch.labels, batch.dense_features
    assert all(tensor.is_meta for tensor in tensors)
    assert (sparse.keys(), sparse.stride()) == (["a"], 3)


@pytest.mark.parametrize(
    "bags", [{"lengths": torch.tensor([2, 2, 1, 3])}, {"offsets": torch.tensor([0, 2, 4, 5, 8])}]
)
def test_length_per_key_must_agree_with_the_bags(bags):
    def build(counts):
        return kr.KeyedJaggedTensor(
            ["user", "item"], torch.arange(8), **bags, length_per_key=counts
        )

    with pytest.raises(ValueError, match="'user' 3 values, but its bags hold 4"):
        build([3, 5])
    assert build([4, 4])["item"].values().tolist() == [4, 5, 6, 7]
