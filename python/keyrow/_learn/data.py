"""Opens what a command names: click logs, or a split-binary data set."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._readers.binary.files import BinaryFiles, BinaryPart
from keyrow._readers.binary.spec import FeatureSpec, is_spec
from keyrow._readers.commands import (
    Notice,
    checked,
    is_read_alike,
    open_with_columns,
    open_with_roles,
)
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.names import listed, natural_order, plain
from keyrow._readers.logs.summary import next_tally
from keyrow._readers.logs.version_1 import conventions_in
from keyrow._readers.options import Reading
from keyrow._readers.parts import LogPart, Part, split_log
from keyrow._runs.record import Record
from keyrow._torch.data.batch import Batch
from keyrow._torch.data.epochs import Turn
from keyrow._torch.data.loaders import binary_parts

_RATE_ROWS = 1 << 20  # Of a binary data set's labels, for its click rate.


@dataclass(frozen=True)
class TrainingData:
    columns: Columns
    train: Part
    test: Part
    click_rate: float
    has_both_labels: bool
    identity: dict[str, Any]  # Tells the training rows, in their order, from any others.
    log_dense: bool  # Whether the numbers are scaled as those of a log are.
    sizes: list[int] | None  # The cardinalities of a split-binary data set.


class OtherDataError(Exception):
    """A resumed run is told to read its files in another way."""


def spec_among(paths: list[Path]) -> FeatureSpec | None:
    if not (specs := [path for path in paths if is_spec(path)]):
        return None
    if len(paths) > 1:
        raise UserError(f"{specs[0]}: a split-binary data set must be named on its own")
    return FeatureSpec.from_yaml(specs[0])


def open_training(
    paths: list[Path],
    test: list[Path],
    reading: Reading,
    earlier: Record | None,
    resumes: bool,
    shuffle: tuple[int, int],
    notice: Notice,
) -> TrainingData:
    """`earlier` is the run to resume or to start from. `shuffle` is the buffer and the seed."""
    if (spec := spec_among(paths)) is not None:
        data = _open_data_set(paths[0], spec, bool(test), reading, shuffle, notice)
    else:
        data = _open_log(paths, bool(test), reading, earlier, resumes, shuffle, notice)
    if not data.columns.sparse:
        raise UserError(f"{paths[0]}: no column holds ids; name some with --sparse")
    for name in (name for name in data.columns.sparse if len(name) > 128):
        raise UserError(
            f"{paths[0]}: the name '{shortened(name)}' has more than 128 characters; shorten it"
        )
    if not test:
        return data
    part = open_scoring(test, data.columns, data.log_dense, reading, True, notice, checks_ids=True)
    return replace(data, test=part)


def _open_log(
    paths: list[Path],
    has_test: bool,
    reading: Reading,
    earlier: Record | None,
    resumes: bool,
    shuffle: tuple[int, int],
    notice: Notice,
) -> TrainingData:
    may_interleave = True
    if earlier is not None and resumes:
        reader = open_with_columns(paths, reading, earlier.columns, notice)
        if not is_read_alike(reader, reading, earlier.columns):
            raise OtherDataError
        notice(str(reader.columns))
        may_interleave = "interleaved" in earlier.data
    else:
        reader = open_with_roles(paths, reading, earlier.columns if earlier else None, notice)
        # A model must not depend on the order of the files' columns.
        dense, sparse = (
            tuple(sorted(names, key=natural_order))
            for names in (reader.columns.dense, reader.columns.sparse)
        )
        reader.columns = replace(reader.columns, dense=dense, sparse=sparse)
    # Ids whose roles are known have not been looked at yet.
    summary = checked(reader, notice, checks_ids=earlier is not None and not resumes).summary
    train, rest = split_log(reader, reader if has_test else None, shuffle, may_interleave)
    identity: dict[str, Any] = {"train_rows": len(train), "checksum": summary.checksum}
    if train.is_interleaved:
        notice("The rows are sorted by label, so the clicks are spread evenly among the others.")
        clicks = len(train) * summary.clicks // summary.rows
        rate, has_both = (clicks + 0.5) / (len(train) + 1), 0 < clicks < len(train)
        identity["interleaved"] = True
    else:
        rate = summary.click_rate(len(train))
        has_both = sum(row < len(train) for row in summary.first_rows.values()) == 2
    return TrainingData(reader.columns, train, rest, rate, has_both, identity, True, None)


def _open_data_set(
    path: Path,
    spec: FeatureSpec,
    has_test: bool,
    reading: Reading,
    shuffle: tuple[int, int],
    notice: Notice,
) -> TrainingData:
    columns = _columns_of(spec, reading)
    notice(str(columns))
    train, rest = binary_parts(spec, True, list(columns.sparse), shuffle[0] > 0, shuffle[1], True)
    labelled = BinaryFiles(spec, "train", False, [])
    train = replace(train, rows=range(labelled.rows)) if has_test else train
    if len(train) == 0 or not (has_test or len(rest)):
        raise UserError(f"{path}: there are no {'test' if len(train) else 'training'} rows")
    labels = labelled.read(train.rows[:_RATE_ROWS]).labels.numpy()
    has_both = any(
        bool((labelled.read(train.rows[first : first + _RATE_ROWS]).labels != labels[0]).any())
        for first in range(0, len(train), _RATE_ROWS)
    )
    return TrainingData(
        columns,
        train,
        rest,
        _click_rate(labels),
        has_both,
        {"train_rows": len(train), "checksum": zlib.crc32(labels.tobytes())},
        _is_scaled(spec),
        [int(spec.feature_spec[name]["cardinality"]) for name in columns.sparse],
    )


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
    if columns.dense and _is_scaled(spec) != log_dense:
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
    return _Reordered(
        BinaryPart(files, range(files.rows)), [numbers.index(plain(name)) for name in columns.dense]
    )


def scaling_notice(path: Path) -> str:
    return (
        f"{path}: its numbers may be scaled otherwise than the model's. Those from a click log are "
        "sign(x) * ln(1 + |x|), and those of any other data set are as stored."
    )


def _is_scaled(spec: FeatureSpec) -> bool:
    return isinstance(spec.metadata, dict) and spec.metadata.get("log_dense") is True


def _click_rate(labels: npt.NDArray[np.float32]) -> float:
    """As for a log of the same rows."""
    rows = 1
    while next_tally(rows) <= len(labels):
        rows = next_tally(rows)
    return (float(labels[:rows].sum()) + 0.5) / (rows + 1)


def _conventions_of(spec: FeatureSpec) -> Conventions:
    """Logs must be read as the one was that this data set was converted from."""
    if not _is_scaled(spec):
        return Conventions()
    try:
        return conventions_in(spec.metadata)
    except TypeError as error:
        raise UserError(
            f"{spec.base_directory}: its spec has unknown conventions: {error}"
        ) from None


def _columns_of(spec: FeatureSpec, reading: Reading) -> Columns:
    names = spec.get_categorical_feature_names()
    has_roles = reading.label or reading.dense or reading.sparse or reading.bags
    if has_roles or set(reading.ignore) - set(names):
        raise UserError(
            f"{spec.base_directory}: its spec gives the columns their roles; only --ignore "
            "applies, to categorical ones"
        )
    sparse = tuple(name for name in names if name not in reading.ignore)
    conventions = _conventions_of(spec)
    try:
        return Columns(
            spec.channel_spec["label"][0],
            tuple(spec.get_numerical_feature_names()),
            sparse,
            (),
            dict.fromkeys(reading.ignore, "as asked"),
            conventions,
        )
    except ValueError:
        raise UserError(
            f"{spec.base_directory}: two features' names differ only in case or spacing; rename one"
        ) from None


@dataclass(frozen=True)
class _Reordered:
    """With these numerical features."""

    part: Part
    dense: list[int]

    def __len__(self) -> int:
        return len(self.part)

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, turn: Turn = (0, 1)
    ) -> Iterator[Batch]:
        for batch in self.part.batches(batch_size, epoch, skipped, turn):
            dense = batch.dense_features
            yield Batch(
                batch.sparse_features, batch.labels, None if dense is None else dense[:, self.dense]
            )
