import math

import pytest
import torch
from torch.nn.functional import embedding

import keyrow as kr

FLOATING = [
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.complex128,
]
DTYPES = [*FLOATING, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.bool]


def any_bits(shape, dtype):
    """Including NaNs with payloads."""
    size = math.prod(shape) * dtype.itemsize
    return (
        torch.randint(2 if dtype is torch.bool else 256, (size,), dtype=torch.uint8)
        .view(dtype)
        .view(shape)
    )


def assert_same_bits(weight, index):
    ours, theirs = kr.gather(weight, index), embedding(index, weight)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert torch.equal(ours.flatten().view(torch.uint8), theirs.flatten().view(torch.uint8))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
def test_every_dtype_rank_and_shape(dtype, index_type):
    for rows in (1, 2, 75, 300, 2400, 9600, 51_200, 153_600):
        weight = any_bits((rows, 153_600 // rows), dtype)
        for rank in range(8):
            shape = (3, 1, 2, 1, 2, 1, 1)[:rank]
            assert_same_bits(weight, torch.randint(rows, shape, dtype=index_type))


def test_large_strided_and_empty_inputs():
    weight, index = any_bits((1000, 48), torch.float32), torch.randint(500, (300, 200))
    for view in (weight, weight[::2], weight[:, 1:33], weight[:, ::3], weight[:1].expand(500, -1)):
        assert_same_bits(view, index)
        assert_same_bits(view, index.T[::3])
    assert kr.gather(weight, index[:0]).shape == (0, 200, 48)
    assert kr.gather(weight[:, :0], index).shape == (300, 200, 0)
    conjugate = torch.randn(5, 2, dtype=torch.complex64).conj()
    assert torch.equal(kr.gather(conjugate, torch.arange(5)), conjugate)


@pytest.mark.parametrize("dtype", FLOATING)
@pytest.mark.parametrize("shape", [(1, 300), (7, 17), (5000, 1), (300, 64)])
def test_the_gradient_matches_a_float64_sum(dtype, shape):
    weight = torch.zeros(shape, dtype=dtype, requires_grad=True)
    index = torch.randint(shape[0], (40, 50))
    gradient = torch.randn(40, 50, shape[1], dtype=dtype)
    wide = gradient.flatten(0, 1).to(torch.promote_types(dtype, torch.float64))
    expected = wide.new_zeros(shape).index_add_(0, index.flatten(), wide)
    output = kr.gather(weight, index)
    index.zero_()
    output.backward(gradient)
    # Each of up to 2,000 additions rounds a sum of about 50, at random; the result is rounded once.
    summing = torch.finfo(torch.promote_types(dtype, torch.float32)).eps * 50 * 2000**0.5
    torch.testing.assert_close(
        weight.grad.to(wide.dtype), expected, rtol=torch.finfo(dtype).eps, atol=2 * summing
    )


def test_second_derivatives_and_broadcast_gradients():
    weight, index = (
        torch.randn(4, 3, dtype=torch.float64, requires_grad=True),
        torch.tensor([3, 0, 3]),
    )
    assert torch.autograd.gradgradcheck(lambda w: kr.gather(w, index).mul_(2).sin(), weight)
    kr.gather(weight, index).sum().backward()
    assert weight.grad[:, 0].tolist() == [1, 0, 0, 2]


@pytest.mark.parametrize(
    ("weight", "index", "error", "message"),
    [
        (torch.ones(3, 2), torch.tensor([0, 3]), IndexError, r"index 3, .* 1, is outside \[0, 3\)"),
        (torch.ones(3, 2), torch.tensor([-1]).int(), IndexError, "index -1"),
        (torch.ones(3, 0), torch.tensor([2**62]), IndexError, "outside"),
        (torch.ones(0, 2), torch.tensor([0]), IndexError, "outside"),
        (torch.ones(3, 2), torch.tensor([0.0]), TypeError, "int32 or int64"),
        (torch.ones(3), torch.tensor([0]), ValueError, "2-D"),
        (torch.ones(3, 2), torch.zeros((1,) * 8).long(), ValueError, "up to 7"),
    ],
)
def test_bad_input(weight, index, error, message):
    with pytest.raises(error, match=message):  # noqa: PT012
        kr.gather(weight, index)
        kr.synchronize()
