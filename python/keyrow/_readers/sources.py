"""Opens what a command names for a model to score: click logs, or a split-binary data set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from keyrow._base.errors import Notice, UserError
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.binary.files import BinaryFiles, BinaryPart
from keyrow._readers.binary.roles import is_log_scaled
from keyrow._readers.binary.spec import FeatureSpec, is_spec
from keyrow._readers.log_sources import checked, open_with_columns
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.names import listed, plain
from keyrow._readers.options import Reading
from keyrow._readers.parts import LogPart, Part, Worker


def spec_among(paths: list[Path]) -> FeatureSpec | None:
    if not (specs := [path for path in paths if is_spec(path)]):
        return None
    if len(paths) > 1:
        raise UserError(f"{specs[0]}: a split-binary data set must be named on its own")
    return FeatureSpec.from_yaml(specs[0])


def open_scoring(
    paths: list[Path],
    columns: Columns,
    log_dense: bool,
    reading: Reading,
    labelled: bool,
    notice: Notice,
    checks_ids: bool = False,
) -> Part:
    """All rows, in order, with a model's columns. Of a data set, its test rows if it has some."""
    if (spec := spec_among(paths)) is None:
        reader = open_with_columns(paths, reading, columns, notice, labelled, log_dense)
        if columns.dense and not log_dense:
            notice("Numbers are read as they are, like those that the model was trained on.")
        return LogPart(checked(reader, notice, checks_ids), None)
    if columns.dense and is_log_scaled(spec) != log_dense:
        notice(scaling_notice(paths[0]))
    names = {plain(name): name for name in spec.get_categorical_feature_names()}
    numbers = list(map(plain, spec.get_numerical_feature_names()))
    if lacking := [n for n in columns.sparse if plain(n) not in names] + [
        n for n in columns.dense if plain(n) not in numbers
    ]:
        raise UserError(f"{paths[0]}: lacks the features {listed(lacking)}")
    mapping = "test" if "test" in spec.source_spec else next(iter(spec.source_spec))
    files = BinaryFiles(
        spec, mapping, bool(columns.dense), [names[plain(name)] for name in columns.sparse], True
    )
    if files.rows == 0:
        raise UserError(f"{paths[0]}: {mapping!r} has no rows")
    files.names = list(columns.sparse)
    return _SelectedNumbers(
        BinaryPart(files, range(files.rows)), [numbers.index(plain(name)) for name in columns.dense]
    )


def scaling_notice(path: Path) -> str:
    return (
        f"{path}: its numbers may be scaled otherwise than the model's. Those from a click log are "
        "sign(x) * ln(1 + |x|), and those of any other data set are as stored."
    )


@dataclass(frozen=True)
class _SelectedNumbers:
    """A part with only these columns of its numerical features, in this order."""

    part: Part
    columns: list[int]

    def __len__(self) -> int:
        return len(self.part)

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, worker: Worker = (0, 1)
    ) -> Iterator[ArrayBatch]:
        for batch in self.part.batches(batch_size, epoch, skipped, worker):
            dense = None if batch.dense is None else batch.dense.take(self.columns, 1)
            yield replace(batch, dense=dense)
