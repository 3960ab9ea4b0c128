"""The share of each column's ids that a model has no row for. A high one shows that ids are
written in another way than in training, as when a spreadsheet has dropped leading zeros."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from keyrow._base.errors import Notice
from keyrow._base.escaping import shortened
from keyrow._learn.model import Model
from keyrow._learn.process_group import ProcessGroup
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.logs.names import format_names
from keyrow._readers.splits import DataSplit

_BATCH, _MAX_BATCHES = 16_384, 16  # Before training, the first rows are enough to tell.


class UnknownIds:
    """Counts the unknown ids among those that the model looks up from now on."""

    def __init__(self, model: Model) -> None:
        self._model, self._before, self._ids = model, model.misses(), Counter[str]()

    def counted(self, batches: Iterable[ArrayBatch]) -> Iterator[ArrayBatch]:
        for batch in batches:
            self._ids.update(dict(zip(batch.features, batch.id_counts(), strict=True)))
            yield batch

    def shares(self) -> dict[str, float]:
        counts = zip(self._ids.items(), self._before, self._model.misses(), strict=True)
        return {name: (now - before) / max(ids, 1) for (name, ids), before, now in counts}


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
