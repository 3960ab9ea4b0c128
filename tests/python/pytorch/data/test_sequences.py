import io
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from keyrow.data import (
    MultiModalDataLoader,
    PairwiseDataCollatorWithPadding,
    PromptDataLoader,
    prefetch,
)

pytestmark = pytest.mark.cpu_engine

GOLDEN = [[5, 6, 1, 2], [0, 8, 9, 3], [2, 8, 1, 5], [6, 9, 3, 7], [3, 7, 2, 1], [0, 9, 4, 5]]
SAMPLES = [
    {"input_ids": [i] * (i + 1), "prompts": [i], "reward": i / 2, "answer": f"a{i}"}
    for i in range(10)
]
TOKENIZER = SimpleNamespace(pad_token_id=3, padding_side="right")
FIELDS = ("input_ids", "attention_mask", "labels")


def order(loader, epochs):
    return [[int(p[0]) for p in batch["prompts"]] for _ in range(epochs) for batch in loader]


def pair(chosen, rejected, form=list):
    rows = {"chosen": chosen, "rejected": rejected}
    return {
        f"{side}_{field}": form(values)
        for side, ids in rows.items()
        for field, values in zip(FIELDS, (ids, [1] * len(ids), [-100, *ids[1:]]), strict=True)
    }


@pytest.fixture(scope="module")
def theirs():
    from tokenizers import Tokenizer, models
    from transformers import DataCollatorForSeq2Seq, PreTrainedTokenizerFast

    def collate(samples, repeat, side, **options):
        words = Tokenizer(models.WordLevel({"a": 0, "b": 1, "c": 2, "pad": 3}, "a"))
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="pad", padding_side=side
        )
        rows = [
            {f: list(map(int, s[f"{kind}_{f}"])) for f in FIELDS}
            for kind in ("chosen", "rejected")
            for s in samples
        ]
        return tokenizer, dict(
            DataCollatorForSeq2Seq(tokenizer, **options)([dict(r) for r in rows * repeat])
        )

    return collate


class EncoderDecoder:
    def prepare_decoder_input_ids_from_labels(self, labels):
        return labels.roll(1, 1)


tokens = st.lists(st.integers(0, 2**63 - 1), min_size=1, max_size=20)


@pytest.mark.filterwarnings("ignore:`max_length` is ignored")
@pytest.mark.parametrize("side", ["left", "right"])
@given(
    pairs=st.lists(st.tuples(tokens, tokens), min_size=1, max_size=5),
    form=st.sampled_from([list, tuple, np.array, torch.tensor]),
    repeat=st.integers(1, 3),
    options=st.fixed_dictionaries(
        {
            "pad_to_multiple_of": st.sampled_from([None, 1, 8]),
            "label_pad_token_id": st.sampled_from([-100, 7]),
            "padding": st.sampled_from([True, "longest", "max_length"]),
            "max_length": st.sampled_from([20, 27]),
            "model": st.sampled_from([None, object(), EncoderDecoder()]),
        }
    ),
)
def test_the_collator_equals_that_of_transformers(theirs, side, pairs, form, repeat, options):
    samples = [pair(*ids, form) for ids in pairs]
    tokenizer, expected = theirs(samples, repeat, side, **options)
    torch.testing.assert_close(
        PairwiseDataCollatorWithPadding(tokenizer, **options)(samples, repeat),
        expected,
        atol=0,
        rtol=0,
    )


def test_padding_to_max_length_never_truncates():
    collate = PairwiseDataCollatorWithPadding(TOKENIZER, None, "max_length", 3, 2, -1)
    assert collate([pair([5, 6], [7])], 1)["labels"].tolist() == [
        [-100, 6, -1, -1],
        [-100, -1, -1, -1],
    ]
    with pytest.raises(ValueError, match="a row has 5 tokens, and rows are padded to 4"):
        collate([pair([1] * 5, [2])])
    collate = PairwiseDataCollatorWithPadding(TOKENIZER, padding="max_length")
    with pytest.raises(ValueError, match="needs a max_length"):
        collate([pair([1], [2])])
    collate.tokenizer = SimpleNamespace(**vars(TOKENIZER), model_max_length=6)
    assert collate([pair([1], [2])])["input_ids"].shape == (4, 6)


def test_a_batch_of_pairs_moves_to_a_device():
    samples, collate = [pair([5, 6], [7])], PairwiseDataCollatorWithPadding(TOKENIZER)
    torch.save(collate(samples), file := io.BytesIO())
    for batch in (
        torch.load(io.BytesIO(file.getvalue())),
        *prefetch(DataLoader(samples, collate_fn=collate, num_workers=1), "cpu"),
    ):
        assert batch.input_ids.tolist() == [[5, 6], [7, 3]] * 2
        assert batch.to("meta") is batch
        assert [batch[field].is_meta for field in FIELDS] == [True] * 3


def test_the_collator_on_real_lengths(theirs, real_data):
    lines = map(json.loads, (real_data / "gsm8k/test.jsonl").read_text().splitlines()[:64])
    samples = [
        pair(list(line["answer"].encode()), list(line["question"].encode())) for line in lines
    ]
    tokenizer, expected = theirs(samples, 2, "left", pad_to_multiple_of=8)
    [batch] = PromptDataLoader(samples, 64, 0, 0, [], True, True, tokenizer)
    torch.testing.assert_close(batch, expected, atol=0, rtol=0)


@pytest.mark.parametrize("kind", [PromptDataLoader, MultiModalDataLoader])
def test_the_golden_order_from_any_point(kind):
    state = torch.get_rng_state()
    assert order(kind(SAMPLES, 4, 0, 1, [], False), 3) == GOLDEN
    assert torch.equal(state, torch.get_rng_state())
    assert order(kind(SAMPLES, 4, 0, 1, [], True, consumed_samples=12), 2) == [
        [4, 5, 6, 7],
        [0, 1, 2, 3],
        [4, 5, 6, 7],
    ]
    for batches in range(6):
        read = []

        class Watched(list):
            def __getitem__(self, i):
                read.append(i)  # noqa: B023
                return super().__getitem__(i)

        loader = kind(Watched(SAMPLES), 4, 0, 1, [], False, consumed_samples=4 * batches)
        assert len(loader) == 2 - batches % 2
        assert order(loader, 3 - batches // 2) == GOLDEN[batches:]
        assert read == [i for batch in GOLDEN[batches:] for i in batch]


def test_the_order_is_that_of_torchs_sampler_when_batches_divide_the_samples():
    sampler = BatchSampler(
        RandomSampler(SAMPLES, generator=torch.Generator().manual_seed(7)), 5, True
    )
    assert order(PromptDataLoader(SAMPLES, 5, 0, 7, [], False), 4) == [
        b for _ in range(4) for b in sampler
    ]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers(start):
    loader = PromptDataLoader(SAMPLES, 4, 1, 1, ["answer"], False, consumed_samples=12)
    loader.multiprocessing_context = start
    assert order(loader, 2 if start == "fork" else 1) == GOLDEN[3 : 6 if start == "fork" else 4]


def test_what_a_batch_holds():
    batch = next(iter(PromptDataLoader(SAMPLES, 2, 0, 0, ["reward", "answer"], True)))
    assert repr(batch) == repr(
        {
            "prompts": [torch.tensor([0]), torch.tensor([1, 1])],
            "reward": [torch.tensor(0.0), torch.tensor(0.5)],
            "answer": ["a0", "a1"],
        }
    )
    batch = next(iter(MultiModalDataLoader(SAMPLES, 2, 0, 0, [], True)))
    assert repr(batch) == repr(
        {
            "input_ids": [[0], [1, 1]],
            "prompts": [torch.tensor([0]), torch.tensor([1])],
            "reward": [0.0, 0.5],
            "answer": ["a0", "a1"],
        }
    )


def test_mistakes():
    with pytest.raises(ValueError, match="needs a tokenizer"):
        PromptDataLoader(SAMPLES, 2, 0, 0, [], True, is_pairwise_dataset=True)
    with pytest.raises(ValueError, match="10 samples, fewer than one batch of 11"):
        MultiModalDataLoader(SAMPLES, 11, 0, 0, [], True)
    collate = PairwiseDataCollatorWithPadding(TOKENIZER)
    with pytest.raises(ValueError, match="sample 1 has 1 rejected_labels for 2 rejected_input_ids"):
        collate([pair([1], [2]), pair([1], [2, 3]) | {"rejected_labels": [1]}])
    with pytest.raises(TypeError, match="input_ids must be sequences of int64"):
        collate([pair([1.5], [2])])


@pytest.mark.parametrize("change", [list.clear, lambda row: row.extend([0] * 99)])
def test_a_row_that_changes_while_it_is_read(change):
    class Meddler:
        def __index__(self):
            change(ids)
            return 1

    ids = [Meddler(), 2, 3]
    fields = {"input_ids": ids, "attention_mask": [1] * 3, "labels": [1] * 3}
    pair = {f"{side}_{f}": row for side in ("chosen", "rejected") for f, row in fields.items()}
    with pytest.raises(ValueError, match="a list has"):
        PairwiseDataCollatorWithPadding(TOKENIZER)([pair])


def test_integers_of_every_size_and_kind():
    ids = [sign * (2**bits + step) for bits in range(63) for step in (-1, 0) for sign in (1, -1)]
    ids += [2**63 - 1, -(2**63), True, False, np.int32(-7)]
    collate = PairwiseDataCollatorWithPadding(TOKENIZER)
    assert collate([pair(ids, ids)], repeat=1)["input_ids"].tolist() == [ids, ids]
    for outside in (2**63, -(2**63) - 1):
        with pytest.raises(TypeError, match="input_ids must be sequences of int64"):
            collate([pair([outside], [2])])
