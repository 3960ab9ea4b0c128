"""The share of each column's ids that a model has no row for. A high one shows that ids are
written in another way than in training, as when a spreadsheet has dropped leading zeros."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from keyrow._base.escaping import shortened
from keyrow._readers.logs.names import listed
from keyrow._readers.parts import Part
from keyrow._torch.data.batch import Batch
from keyrow._torch.table import Table
from keyrow._torch.training.process_group import Team
from keyrow._torch.training.scorer import Scorer

_BATCH, _MOST_BATCHES = 16_384, 16  # Before training, the first rows are enough to tell.


class UnknownIds:
    """Among those that the model looks up from now on."""

    def __init__(self, scorer: Scorer) -> None:
        self._tables, self._ids = _tables_of(scorer), Counter[str]()
        self._before = self._misses()

    def counted(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            features = batch.sparse_features
            self._ids.update(dict(zip(features.keys(), features.length_per_key(), strict=True)))
            yield batch

    def shares(self) -> dict[str, float]:
        return {
            name: (misses - self._before[name]) / max(self._ids[name], 1)
            for name, misses in self._misses().items()
        }

    def _misses(self) -> dict[str, int]:
        return {name: table.stats()["misses"] for name, table in self._tables.items()}


def unknown_before_training(
    scorer: Scorer, rows: Part, team: Team, notice: Callable[[str], None]
) -> dict[str, float]:
    """Every rank goes through the same rows, and knows the keys that it owns."""
    tables, ids, known = _tables_of(scorer), Counter[str](), Counter[str]()
    for batch in islice(rows.batches(_BATCH), _MOST_BATCHES):
        for name, bags in batch.sparse_features.to_dict().items():
            ids[name] += len(bags.values())
            known[name] += int(tables[name].contains(bags.values().to(tables[name].device)).sum())
    totals = team.sums("the known ids", [known[name] for name in tables])
    shares = {
        name: (ids[name] - total) / max(ids[name], 1)
        for name, total in zip(tables, totals, strict=True)
    }
    sample = _BATCH * _MOST_BATCHES
    notice(describe_unknown(shares, f" in the first {sample:,} rows" * (len(rows) > sample)))
    return shares


def describe_unknown(shares: Mapping[str, float], where: str = "") -> str:
    worst_first = sorted(shares.items(), key=lambda item: -item[1])
    entries = [f"{shortened(name)} {share:.1%}" for name, share in worst_first]
    return f"Unknown ids{where}: {listed(entries, 60)}"


def _tables_of(scorer: Scorer) -> dict[str, Table]:
    """By column."""
    return dict(zip(scorer.features, scorer.model.sparse.tables.values(), strict=True))
