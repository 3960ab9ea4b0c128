"""Loaders of token sequences, with MindSpeed-RL's arguments."""

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from keyrow._base.arguments import count, integer
from keyrow._base.public import public
from keyrow._torch.data.collator import PairwiseDataCollatorWithPadding

Sample = Mapping[str, Any]


class _ResumableOrder(Sampler[int]):
    """That of torch's `RandomSampler` with a generator of its own, from any sample on."""

    def __init__(
        self, samples: int, batch_size: int, seed: int, shuffle: bool, consumed: int
    ) -> None:
        self._samples, self._shuffle = samples, shuffle
        self._generator = torch.Generator().manual_seed(seed)
        self._per_epoch = samples - samples % batch_size
        epochs, self._skipped = divmod(consumed, self._per_epoch)
        for _ in range(epochs if shuffle else 0):
            self._permutation()

    def __len__(self) -> int:
        return self._per_epoch - self._skipped

    def __iter__(self) -> Iterator[int]:
        skipped, self._skipped = self._skipped, 0
        if not self._shuffle:
            yield from range(skipped, self._per_epoch)
            return
        for piece in self._permutation()[skipped : self._per_epoch].split(4096):
            yield from piece.tolist()

    def _permutation(self) -> torch.Tensor:
        # RandomSampler draws a second one at the end of each epoch, and takes nothing of it.
        first, _ = (
            torch.randperm(self._samples, generator=self._generator, device="cpu") for _ in range(2)
        )
        return first


class _SequenceLoader(DataLoader[Any]):
    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_workers: int,
        seed: int,
        no_shuffle: bool,
        consumed_samples: int,
        collate: Callable[[list[Sample]], Any],
    ) -> None:
        name = type(self).__name__
        size, seed = (
            count(name, "global_batch_size", batch_size, least=1),
            integer(name, "seed", seed, unsigned_too=True),
        )
        if len(dataset) < size:
            raise ValueError(
                f"[{name}] the data set has {len(dataset)} samples, fewer than one batch of {size}"
            )
        super().__init__(
            dataset,
            size,
            sampler=_ResumableOrder(
                len(dataset),
                size,
                seed,
                not no_shuffle,
                count(name, "consumed_samples", consumed_samples),
            ),
            num_workers=count(name, "num_workers", num_workers),
            collate_fn=collate,
            pin_memory=torch.cuda.is_available(),
            drop_last=True,
            generator=torch.Generator().manual_seed(seed),  # It seeds the workers.
        )


@public("keyrow.data")
class PromptDataLoader(_SequenceLoader):
    """A batch is a dict: `prompts`, from each sample's `input_ids`, and each additional key, as
    lists of unpadded tensors. Text passes through. With `is_pairwise_dataset`, it is that of
    `PairwiseDataCollatorWithPadding`.

    `consumed_samples` counts those handed out so far, over all epochs. Loading goes on from there.
    """

    def __init__(
        self,
        dataset: Any,
        global_batch_size: int,
        num_workers: int,
        seed: int,
        dataset_additional_keys: Sequence[str] | None,
        no_shuffle: bool,
        is_pairwise_dataset: bool = False,
        tokenizer: Any = None,
        *,
        consumed_samples: int = 0,
    ) -> None:
        collate: Callable[[list[Sample]], Any] = partial(
            _prompt_batch, _keys(dataset_additional_keys)
        )
        if is_pairwise_dataset:
            collate = PairwiseDataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)
        super().__init__(
            dataset, global_batch_size, num_workers, seed, no_shuffle, consumed_samples, collate
        )


@public("keyrow.data")
class MultiModalDataLoader(_SequenceLoader):
    """A batch has a list for every field of the samples. Only `prompts` become tensors, and
    `dataset_additional_keys` is not needed."""

    def __init__(
        self,
        dataset: Any,
        global_batch_size: int,
        num_workers: int,
        seed: int,
        dataset_additional_keys: Sequence[str] | None,
        no_shuffle: bool,
        *,
        consumed_samples: int = 0,
    ) -> None:
        super().__init__(
            dataset,
            global_batch_size,
            num_workers,
            seed,
            no_shuffle,
            consumed_samples,
            _multimodal_batch,
        )


def _keys(keys: Sequence[str] | None) -> list[str]:
    if isinstance(keys, str):
        raise TypeError(f"[loader] dataset_additional_keys must be a list of names, not {keys!r}")
    return list(keys or [])


def _field(samples: list[Sample], name: str) -> list[Any]:
    for sample in (sample for sample in samples if name not in sample):
        raise KeyError(f"[loader] a sample has no {name!r}, only {list(sample)}")
    return [sample[name] for sample in samples]


def _as_tensor(value: Any) -> Any:
    """What is not an array of numbers stays as it is."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy()) if value.dtype.kind in "biuf" else value
    leaf = value
    while isinstance(leaf, list | tuple) and leaf:
        leaf = leaf[0]
    with suppress(ValueError, TypeError, RuntimeError):  # It is ragged, or has other things too.
        if isinstance(leaf, list | tuple):
            return torch.tensor(value, dtype=torch.int64, device="cpu")
        if isinstance(leaf, numbers.Real):
            return torch.tensor(value, device="cpu")
    return value


def _prompt_batch(keys: list[str], samples: list[Sample]) -> dict[str, list[Any]]:
    sources = {"prompts": "input_ids"} | {key: key for key in keys if key != "prompts"}
    return {key: list(map(_as_tensor, _field(samples, name))) for key, name in sources.items()}


def _multimodal_batch(samples: list[Sample]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for sample in samples for name in sample)
    batch = {name: [sample.get(name) for sample in samples] for name in names}
    return batch | {"prompts": list(map(_as_tensor, _field(samples, "prompts")))}
