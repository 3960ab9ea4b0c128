"""Reads batches from the split-binary files of one mapping."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from keyrow._base import _core
from keyrow._base.errors import UserError, as_user_error
from keyrow._base.threads import in_order
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.pooled import pooled_empty
from keyrow._readers.splits import Worker, batch_order, held_out


class BinaryFiles:
    """Opens only the files of the label and of the requested features."""

    def __init__(
        self,
        spec: FeatureSpec,
        mapping: str,
        numerical: bool,
        categorical: Sequence[str],
        must_be_finite: bool = False,
    ) -> None:
        self.names, self._must_be_finite = list(categorical), must_be_finite
        known = set(spec.get_categorical_feature_names())
        if unknown := [name for name in self.names if name not in known]:
            raise UserError(
                f"{spec.base_directory}: there is no categorical feature {unknown[0]!r}"
            )
        numbers = spec.get_numerical_feature_names() if numerical else []
        self._width = len(numbers)
        chunks = {name: chunk for chunk in spec._chunks(mapping) for name in chunk["features"]}
        self._files: list[tuple[Path, str]] = []
        counts: dict[Path, int] = {}
        for name in (spec.channel_spec["label"][0], *numbers[:1], *self.names):
            if chunks[name]["type"] != "split_binary":
                raise UserError(
                    f"{spec.base_directory}: {mapping!r} has csv chunks; run `keyrow convert` on "
                    "the spec first"
                )
            path, dtype = spec.base_directory / chunks[name]["files"][0], spec._dtype(name)
            row_bytes = dtype.itemsize * len(chunks[name]["features"])
            with as_user_error():
                counts[path], rest = divmod(path.stat().st_size, row_bytes)
            if rest:
                raise UserError(
                    f"{path}: is cut short, or is not of {dtype}: it is no whole number of rows "
                    f"of {row_bytes} bytes"
                )
            self._files.append((path, f"{dtype.kind}{dtype.itemsize}"))
        (first, self.rows), *_ = counts.items()
        for path, rows in counts.items():
            if rows != self.rows:
                raise UserError(f"{path}: has {rows:,} rows, and {first} has {self.rows:,}")

    def only(self, numerical: bool, names: Sequence[str]) -> "BinaryFiles":
        """A view of the same rows with a subset of the features."""
        other, first = copy.copy(self), len(self._files) - len(self.names)
        other.names, other._width = list(names), self._width * numerical
        ids = [self._files[first + self.names.index(name)] for name in names]
        other._files = self._files[: first if numerical else 1] + ids
        return other

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_columns"}

    @cached_property
    def _columns(self) -> list[_core.BinaryColumn]:
        with as_user_error():
            return [_core.BinaryColumn(*file) for file in self._files]

    def read(self, rows: range) -> ArrayBatch:
        size, ids = len(rows), len(rows) * len(self.names)
        labels, dense = (
            pooled_empty((size,), np.float32),
            pooled_empty((size * self._width,), np.float32),
        )
        keys, lengths = pooled_empty((ids,), np.int64), pooled_empty((ids,), np.int32)
        with as_user_error():
            _core.read_batch(
                self._columns, rows.start, labels, dense, keys, lengths, self._must_be_finite
            )
        numbers = dense.reshape(size, self._width) if self._width else None
        return ArrayBatch(self.names, keys, lengths.reshape(len(self.names), size), labels, numbers)


class Readable(Protocol):
    def read(self, rows: range) -> ArrayBatch: ...


@dataclass(frozen=True)
class BinarySplit:
    files: Readable
    rows: range
    shuffle: bool = False
    seed: int = 0
    prefetch_depth: int = 10

    def __len__(self) -> int:
        return len(self.rows)

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, worker: Worker = (0, 1)
    ) -> Iterator[ArrayBatch]:
        order = batch_order(-(-len(self.rows) // batch_size), self.shuffle, self.seed, epoch)
        # The short batch may be among those that are skipped.
        indices = order[-(-skipped // batch_size) :][worker[0] :: worker[1]]
        ranges = (self.rows[number * batch_size :][:batch_size] for number in indices)
        if self.prefetch_depth == 0:
            return map(self.files.read, ranges)
        tasks = (partial(self.files.read, rows) for rows in ranges)
        return in_order(tasks, min(_core.num_threads(), 4), self.prefetch_depth)


def binary_splits(
    spec: FeatureSpec,
    numerical: bool,
    names: list[str],
    shuffle: bool,
    seed: int,
    must_be_finite: bool = False,
) -> tuple[BinarySplit, BinarySplit]:
    files = BinaryFiles(spec, "train", numerical, names, must_be_finite)
    if "test" in spec.source_spec:
        other = BinaryFiles(spec, "test", numerical, names, must_be_finite)
        return BinarySplit(files, range(files.rows), shuffle, seed), BinarySplit(
            other, range(other.rows)
        )
    train, rest = held_out(files.rows, spec.base_directory)
    return BinarySplit(files, train, shuffle, seed), BinarySplit(files, rest)
