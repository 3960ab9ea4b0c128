"""Opens what a command names: click logs, or a split-binary data set."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._errors import UserError
from keyrow._train.settings import Reading
from keyrow.data import Batch, ClickLog, Columns, FeatureSpec
from keyrow.data._binary.files import BinaryFiles, BinaryPart
from keyrow.data._binary.spec import is_spec
from keyrow.data._epochs import Turn
from keyrow.data._loaders import binary_parts
from keyrow.data._logs.names import listed, natural_order, plain
from keyrow.data._logs.reader import Reader, next_tally
from keyrow.data._parts import LogPart, Part, held_out

Notice = Callable[[str], None]

_RATE_ROWS = 1 << 20  # Of a binary data set's labels, for its click rate.


@dataclass(frozen=True)
class TrainingData:
    columns: Columns
    train: Part
    test: Part
    click_rate: float
    checksum: int
    log_dense: bool  # Whether the numbers are scaled as those of a log are.
    sizes: list[int] | None  # The cardinalities of a split-binary data set.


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
    earlier: Columns | None,
    shuffle: tuple[int, int],
    notice: Notice,
) -> TrainingData:
    """Columns that a run had `earlier` keep their roles. `shuffle` is the buffer and the seed."""
    train: Part
    rest: Part
    if (spec := spec_among(paths)) is not None:
        columns = _columns_of(spec, reading)
        notice(str(columns))
        stored, rest = binary_parts(
            spec, True, list(columns.sparse), shuffle[0] > 0, shuffle[1], True
        )
        labelled = BinaryFiles(spec, "train", False, [])
        stored = replace(stored, rows=range(labelled.rows)) if test else stored
        if len(stored) == 0 or not (test or len(rest)):
            raise UserError(
                f"{paths[0]}: there are no {'test' if len(stored) else 'training'} rows"
            )
        labels = labelled.read(stored.rows[:_RATE_ROWS]).labels.numpy()
        train, rate, checksum = stored, _click_rate(labels), zlib.crc32(labels.tobytes())
    else:
        reader = choose_columns(paths, reading, earlier, notice, in_order=True)
        columns, summary = reader.columns, counted(reader, notice).summary
        rows, others = (range(summary.rows), None) if test else held_out(summary.rows, paths[0])
        train, rest = LogPart(reader, rows, *shuffle), LogPart(reader, others)
        rate, checksum = summary.click_rate(len(rows)), summary.checksum
    if not columns.sparse:
        raise UserError(f"{paths[0]}: no column holds ids; name some with --sparse")
    for name in (name for name in columns.sparse if len(name) > 128):
        raise UserError(
            f"{paths[0]}: the name {name[:40]!r}... has more than 128 characters; shorten it"
        )
    log_dense = spec is None or _is_scaled(spec)
    return TrainingData(
        columns,
        train,
        open_scoring(test, columns, log_dense, reading, True, notice) if test else rest,
        rate,
        checksum,
        log_dense,
        None
        if spec is None
        else [int(spec.feature_spec[name]["cardinality"]) for name in columns.sparse],
    )


def open_scoring(
    paths: list[Path],
    columns: Columns,
    log_dense: bool,
    reading: Reading,
    labelled: bool,
    notice: Notice,
) -> Part:
    """All rows, in order, with a model's columns. Of a data set, its test rows if it has some."""
    if (spec := spec_among(paths)) is None:
        log = ClickLog(
            paths, 1, columns=columns, labelled=labelled, log_dense=log_dense, **_options(reading)
        )
        if columns.dense and not log_dense:
            notice("Numbers are read as they are, like those that the model was trained on.")
        return LogPart(counted(log._reader, notice), None)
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


def choose_columns(
    paths: list[Path], reading: Reading, earlier: Columns | None, notice: Notice, in_order: bool
) -> Reader:
    """With `in_order`, a model does not depend on the order of the files' columns."""
    wishes: dict[str, Any] = {
        "label": reading.label,
        "dense": reading.dense,
        "sparse": reading.sparse,
        "ignore": reading.ignore,
    }
    if earlier is not None:
        _, file = next(
            ClickLog(paths, 1, columns=earlier, **_options(reading))._reader.files.starting_at()
        )
        free = set(map(plain, file.names)) - set(
            map(plain, [reading.label or "", *reading.dense, *reading.sparse, *reading.ignore])
        )
        if reading.label is None and plain(earlier.label or "") in free:
            wishes["label"] = earlier.label
        asked = [name for name, why in earlier.ignored.items() if why == "as asked"]
        for role, names in (
            ("dense", earlier.dense),
            ("sparse", earlier.sparse),
            ("ignore", asked),
        ):
            wishes[role] = [*wishes[role], *(name for name in names if plain(name) in free)]
    reader = ClickLog(paths, 1, **wishes, **_options(reading))._reader
    notice(str(reader.columns))
    if in_order:
        dense, sparse = (
            tuple(sorted(names, key=natural_order))
            for names in (reader.columns.dense, reader.columns.sparse)
        )
        reader.columns = replace(reader.columns, dense=dense, sparse=sparse)
    return reader


def counted(reader: Reader, notice: Notice) -> Reader:
    if reader.summary.rows and (skipped := reader.judge.skipped):
        notice(
            f"Skipped {skipped:,} bad line{'s' * (skipped > 1)}. The first: "
            f"{reader.judge.first_skipped}."
        )
    return reader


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


def _options(reading: Reading) -> dict[str, Any]:
    return {
        "skip_bad_lines": reading.skip_bad_lines,
        "separator": reading.separator,
        "decimal": reading.decimal,
    }


def _columns_of(spec: FeatureSpec, reading: Reading) -> Columns:
    names = spec.get_categorical_feature_names()
    if reading.label or reading.dense or reading.sparse or set(reading.ignore) - set(names):
        raise UserError(
            f"{spec.base_directory}: its spec gives the columns their roles; only --ignore "
            "applies, to categorical ones"
        )
    sparse = tuple(name for name in names if name not in reading.ignore)
    try:
        return Columns(
            spec.channel_spec["label"][0],
            tuple(spec.get_numerical_feature_names()),
            sparse,
            (),
            dict.fromkeys(reading.ignore, "as asked"),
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
