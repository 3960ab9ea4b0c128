"""The share of each column's ids that a model has no row for. A high one shows that ids are
written in another way than in training, as when a spreadsheet has dropped leading zeros."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np
import numpy.typing as npt

from keyrow._base.errors import Notice
from keyrow._base.escaping import shortened
from keyrow._learn.model import Model
from keyrow._learn.process_group import ProcessGroup
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.logs.names import format_names
from keyrow._readers.splits import DataSplit

_BATCH, _MAX_BATCHES = 16_384, 16  # Before training, the first rows are enough to tell.


class UnknownIds:
    """Counts the unknown ids in the batches that the model scores from now on. Every rank passes
    all batches."""

    def __init__(self, model: Model, group: ProcessGroup) -> None:
        self._model, self._group, self._ids = model, group, Counter[str]()
        self._before = np.array(model.misses(), np.int64)
        self._known = np.zeros_like(self._before)  # Of a sharded model: those that this rank owns.

    def counted(self, batches: Iterable[ArrayBatch]) -> Iterator[ArrayBatch]:
        for batch in batches:
            self._ids.update(dict(zip(batch.features, batch.id_counts(), strict=True)))
            if self._model.is_sharded:
                self._known += self._model.count_known(batch)
            yield batch

    def shares(self) -> dict[str, float]:
        if self._model.is_sharded:
            unknown = np.array(list(self._ids.values())) - self._sum(self._known)
        else:
            unknown = self._sum(np.array(self._model.misses(), np.int64) - self._before)
        counts = zip(self._ids.items(), unknown.tolist(), strict=True)
        return {name: misses / max(ids, 1) for (name, ids), misses in counts}

    def _sum(self, counts: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
        return np.asarray(
            np.sum(self._group.all_gather_arrays("the unknown ids", [counts]), (0, 1))
        )


def unknown_before_training(
    model: Model, rows: DataSplit, group: ProcessGroup, notice: Notice
) -> dict[str, float]:
    """Every rank goes through the same rows, and counts the keys that it owns."""
    ids, known = Counter[str](), Counter[str]()
    for batch in islice(rows.batches(_BATCH), _MAX_BATCHES):
        ids.update(dict(zip(batch.features, batch.id_counts(), strict=True)))
        known.update(dict(zip(batch.features, model.count_known(batch), strict=True)))
    totals = group.sums("the known ids", [known[name] for name in ids])
    shares = {
        name: (ids[name] - total) / max(ids[name], 1)
        for name, total in zip(ids, totals, strict=True)
    }
    sample = _BATCH * _MAX_BATCHES
    notice(describe_unknown(shares, f" in the first {sample:,} rows" * (len(rows) > sample)))
    return shares


def describe_unknown(shares: Mapping[str, float], where: str = "") -> str:
    worst_first = sorted(shares.items(), key=lambda item: -item[1])
    entries = [f"{shortened(name)} {share:.1%}" for name, share in worst_first]
    return f"Unknown ids{where}: {format_names(entries, 60) if entries else 'none'}"
