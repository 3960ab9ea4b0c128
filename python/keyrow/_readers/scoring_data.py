"""Opens the data that a model scores: click logs, a table, or a split-binary data set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from keyrow._base.errors import Notice, UserError
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.binary.columns import check_plain_labels, is_log_scaled
from keyrow._readers.binary.files import BinaryFiles, BinarySplit
from keyrow._readers.binary.spec import FeatureSpec, find_feature_spec
from keyrow._readers.command_logs import open_with_columns, report_weights, validated
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.names import format_names, normalized
from keyrow._readers.logs.sources import Source, paths_of, worded_for
from keyrow._readers.options import ReadOptions
from keyrow._readers.splits import DataSplit, LogSplit, Worker


def open_scoring(
    source: Source,
    columns: Columns,
    log_dense: bool,
    read_options: ReadOptions,
    labelled: bool,
    notice: Notice,
    checks_ids: bool = False,
) -> DataSplit:
    """All rows in order, read with a model's columns. For a split-binary data set, the test rows if
    it has any."""
    if (spec := data_set_in(source)) is None:
        with worded_for(source):
            reader = open_with_columns(source, read_options, columns, notice, labelled, log_dense)
            if columns.dense and not log_dense:
                notice("Numbers are read as they are, like those that the model was trained on.")
            if labelled:
                report_weights(reader, columns, notice)
            return LogSplit(validated(reader, notice, checks_ids), None)
    paths = paths_of(source)
    columns.conventions.check_task(read_options)
    if labelled:
        check_plain_labels(paths[0], read_options, columns.is_regression)
    if columns.dense and is_log_scaled(spec) != log_dense:
        notice(scaling_notice(paths[0]))
    names = {normalized(name): name for name in spec.get_categorical_feature_names()}
    numbers = list(map(normalized, spec.get_numerical_feature_names()))
    if lacking := [n for n in columns.sparse if normalized(n) not in names] + [
        n for n in columns.dense if normalized(n) not in numbers
    ]:
        raise UserError(f"{paths[0]}: lacks the features {format_names(lacking)}")
    mapping = scored_mapping(spec)
    files = BinaryFiles(
        spec,
        mapping,
        bool(columns.dense),
        [names[normalized(name)] for name in columns.sparse],
        True,
    )
    if files.rows == 0:
        raise UserError(f"{paths[0]}: {mapping!r} has no rows")
    files.names = list(columns.sparse)
    return _SelectedNumbers(
        BinarySplit(files, range(files.rows)),
        [numbers.index(normalized(name)) for name in columns.dense],
    )


def scored_mapping(spec: FeatureSpec) -> str:
    return "test" if "test" in spec.source_spec else next(iter(spec.source_spec))


def data_set_in(source: Source) -> FeatureSpec | None:
    return None if isinstance(source, pa.Table) else find_feature_spec(source)


def scaling_notice(path: Path) -> str:
    return (
        f"{path}: its numbers may be scaled otherwise than the model's. Those from a click log are "
        "sign(x) * ln(1 + |x|), and those of any other data set are as stored."
    )


@dataclass(frozen=True)
class _SelectedNumbers:
    """A split with only these columns of its numerical features, in this order."""

    split: DataSplit
    columns: list[int]

    def __len__(self) -> int:
        return len(self.split)

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, worker: Worker = (0, 1)
    ) -> Iterator[ArrayBatch]:
        for batch in self.split.batches(batch_size, epoch, skipped, worker):
            dense = None if batch.dense is None else batch.dense.take(self.columns, 1)
            yield replace(batch, dense=dense)
