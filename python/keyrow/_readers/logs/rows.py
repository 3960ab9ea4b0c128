"""Parsed rows, and how they are cut, joined and turned into batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._readers.batch import ArrayBatch

Array = npt.NDArray[Any]
# Takes one or more ascending positions in a stream of rows, and says of each whether it is wanted.
Selection = Callable[[Array], Array]

_LONG_ROW = 64


@dataclass(frozen=True)
class Jagged:
    """Row i is `values[offsets[i] : offsets[i + 1]]`."""

    offsets: Array
    values: Array

    def __getitem__(self, rows: slice | Array) -> "Jagged":
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self.offsets) - 1)
            return Jagged(self.offsets[start : max(start, stop) + 1], self.values)
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = _offsets_of([lengths])
        if offsets[-1] > _LONG_ROW * len(rows):  # An index for each value would cost more.
            pairs = zip(starts.tolist(), lengths.tolist(), strict=True)
            return Jagged(offsets, np.concatenate([self.values[at : at + n] for at, n in pairs]))
        places = np.arange(offsets[-1])
        places += np.repeat(starts - offsets[:-1], lengths)
        return Jagged(offsets, self.values.take(places))

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.flat().nbytes

    def flat(self) -> Array:
        return self.values[self.offsets[0] : self.offsets[-1]]

    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]


@dataclass(frozen=True)
class Rows:
    labels: Array
    dense: Array  # [rows, features]
    keys: Array  # [features, rows]
    bags: dict[int, Jagged]  # For these features, in place of their row of `keys`.
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Array) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        if isinstance(rows, slice):
            return Rows(
                self.labels[rows],
                self.dense[rows],
                self.keys[:, rows],
                {f: bags[rows] for f, bags in self.bags.items()},
                weights,
            )
        return Rows(
            self.labels[rows],
            self.dense.take(rows, 0),
            self.keys.take(rows, 1),
            {f: bags[rows] for f, bags in self.bags.items()},
            weights,
        )

    @property
    def nbytes(self) -> int:
        arrays = [self.labels, self.dense, self.keys, self.weights, *self.bags.values()]
        return sum(array.nbytes for array in arrays if array is not None)

    def bags_of(self, feature: int) -> Jagged:
        if feature in self.bags:
            return self.bags[feature]
        return Jagged(np.arange(len(self) + 1), self.keys[feature])

    def as_batch(self, names: Sequence[str]) -> ArrayBatch:
        """The batch shares these rows' memory, so call it on the result of `join`."""
        keys, lengths = self.keys.reshape(-1), np.ones(self.keys.shape, np.int32)
        if self.bags:
            values = list(self.keys)
            for feature, bags in self.bags.items():
                values[feature], lengths[feature] = bags.flat(), bags.lengths()
            keys = np.concatenate(values)
        dense = self.dense if self.dense.shape[1] else None
        return ArrayBatch(names, keys, lengths, self.labels, dense, self.weights)


def join(parts: Sequence[Rows]) -> Rows:
    """Concatenates rows. It copies even a single part."""
    jagged = {feature for part in parts for feature in part.bags}
    weights = [part.weights for part in parts if part.weights is not None]
    return Rows(
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.dense for part in parts]),
        np.concatenate([part.keys for part in parts], 1),
        {f: _joined([part.bags_of(f) for part in parts]) for f in jagged},
        np.concatenate(weights) if weights else None,
    )


def _joined(parts: Sequence[Jagged]) -> Jagged:
    offsets = _offsets_of([part.lengths() for part in parts])
    return Jagged(offsets, np.concatenate([part.flat() for part in parts]))


def _offsets_of(lengths: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(1, np.int64), *lengths]).cumsum()


def in_groups(stream: Iterable[Rows], size: int) -> Iterator[list[Rows]]:
    """Regroups a stream into lists of parts with `size` rows in all. The last may have fewer."""
    waiting: list[Rows] = []
    missing = size
    for rows in stream:
        start = 0
        while start < len(rows):
            waiting.append(rows[start : min(start + missing, len(rows))])
            start += len(waiting[-1])
            missing -= len(waiting[-1])
            if missing == 0:
                yield waiting
                waiting, missing = [], size
    if waiting:
        yield waiting


class RowQueue:
    """Hands out a stream's rows in any amounts."""

    def __init__(self, parts: Iterator[Rows]) -> None:
        self._parts = parts
        self._rest: Rows | None = None

    def take(self, count: int) -> Iterator[Rows]:
        while count > 0:
            part = self._rest or next(self._parts)
            yield part[:count]
            self._rest, count = part[count:], count - len(part)
