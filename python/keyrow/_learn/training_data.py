"""Opens a job's data, and holds its test rows out."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base.errors import Notice, UserError
from keyrow._base.escaping import shortened
from keyrow._readers.binary.columns import check_plain_labels, columns_of, is_log_scaled
from keyrow._readers.binary.files import BinaryFiles, binary_splits
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.command_logs import (
    matches_saved_options,
    open_with_columns,
    open_with_roles,
    validated,
)
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.label_order import NumberOrder
from keyrow._readers.logs.names import natural_order, normalized
from keyrow._readers.logs.sources import paths_of, worded_for
from keyrow._readers.logs.summary import last_tally
from keyrow._readers.scoring_data import data_set_in, open_scoring
from keyrow._readers.splits import DataSplit, LogSplit, NoRows, split_log
from keyrow._runs.record import Record
from keyrow._runs.settings import Job, ModelName, Settings
from keyrow._tables.config import MAX_NAME_LENGTH

_RATE_ROWS = 1 << 20  # The leading rows from which a split-binary set's click rate is taken.


@dataclass(frozen=True)
class TrainingData:
    columns: Columns
    train: DataSplit
    test: DataSplit
    label_mean: float  # For a binary task, the click rate.
    label_std: float  # Only for a regression.
    has_both_labels: bool  # For a regression, whether any two differ.
    identity: dict[str, Any]  # A fingerprint of the training rows and their order.
    log_dense: bool  # Whether the numbers are scaled as those of a log are.
    sizes: list[int] | None  # The cardinalities of a split-binary data set.
    is_held_out: bool = False  # Whether the test rows were taken from the training data.
    weight_mean: float = 1  # Of the training rows.


def open_training(
    job: Job, settings: Settings, earlier: Record | None, resumes: bool, notice: Notice
) -> TrainingData:
    """`earlier` is the run to resume or to start from."""
    with worded_for(job.data):
        return _open_training(job, settings, earlier, resumes, notice)


def _open_training(
    job: Job, settings: Settings, earlier: Record | None, resumes: bool, notice: Notice
) -> TrainingData:
    if (spec := data_set_in(job.data)) is not None:
        if earlier is not None:
            check_plain_labels(job.data_name, job.read_options, earlier.columns.is_regression)
        data = _open_data_set(job, spec, settings, notice)
    else:
        data = _open_log(job, settings, earlier, resumes, notice)
    if not (data.columns.sparse or data.columns.dense):
        raise UserError(
            f"{job.data_name}: no column is a feature; name some with --sparse or --dense"
        )
    for name in (name for name in data.columns.sparse if len(name) > MAX_NAME_LENGTH):
        raise UserError(
            f"{job.data_name}: the name '{shortened(name)}' has more than 128 characters; "
            "shorten it"
        )
    if settings.no_test:
        data = replace(data, test=NoRows())
    elif paths_of(job.test):
        options = replace(job.read_options, weight=None)  # Test rows need no weights.
        test = open_scoring(job.test, data.columns, data.log_dense, options, True, notice, True)
        data = replace(data, test=test)
    identity = data.identity, _roles(data.columns)
    if earlier is not None and resumes and (earlier.data, _roles(earlier.columns)) != identity:
        raise _other_data(job)
    return data


def _open_log(
    job: Job, settings: Settings, earlier: Record | None, resumes: bool, notice: Notice
) -> TrainingData:
    may_interleave = True
    if earlier is not None and resumes:
        reader = open_with_columns(job.data, job.read_options, earlier.columns, notice)
        if not matches_saved_options(reader, job.read_options, earlier.columns):
            raise _other_data(job)
        notice(str(reader.columns))
        may_interleave = "interleaved" in earlier.data
    else:
        known = earlier.columns if earlier else None
        reader = open_with_roles(job.data, job.read_options, known, notice)
        # A model must not depend on the order of the files' columns.
        dense, sparse = (
            tuple(sorted(names, key=natural_order))
            for names in (reader.columns.dense, reader.columns.sparse)
        )
        conventions = reader.columns.conventions
        if earlier is None and settings.model is ModelName.COUNTNET:
            conventions = replace(conventions, missing_is_nan=True)
        reader.columns = replace(
            reader.columns, dense=dense, sparse=sparse, conventions=conventions
        )
        if job.report_leak is not None:
            for leak in reader.leaks:
                job.report_leak(leak)
            reader.leaks = ()
    # Where the roles come from an earlier run, no pass has looked at the ids yet.
    summary = validated(reader, notice, checks_ids=earlier is not None and not resumes).summary
    holds_out = not (paths_of(job.test) or settings.no_test)
    shuffle = settings.shuffle_buffer, settings.seed
    train, rest = split_log(reader, None if holds_out else reader, shuffle, may_interleave)
    identity: dict[str, Any] = {"train_rows": len(train), "checksum": summary.checksum}
    if train.is_interleaved:
        identity["interleaved"] = True
    if train.is_interleaved and reader.columns.is_regression:
        notice("The rows are sorted by label, so they are shuffled.")
    elif train.is_interleaved:
        notice("The rows are sorted by label, so the clicks are spread evenly among the others.")
    elif isinstance(summary.order, NumberOrder) and summary.order.drifts:
        notice(
            "The labels differ much from one part of the log to another. Unless its order is that "
            "of time, shuffle it."
        )
    labels, weight_mean = _label_statistics(train)
    return TrainingData(
        reader.columns, train, rest, *labels, identity, True, None, holds_out, weight_mean
    )


def _label_statistics(train: LogSplit) -> tuple[tuple[float, float, bool], float]:
    """The training labels' weighted mean, their standard deviation, and whether they differ; and
    the mean of the weights."""
    reader, rows = train.reader, len(train)
    summary, weight = reader.summary, reader.columns.conventions.weight
    if weight is None and not reader.columns.is_regression:
        if train.is_interleaved:
            clicks = rows * summary.clicks // summary.rows
            return ((clicks + 0.5) / (rows + 1), 1, 0 < clicks < rows), 1
        has_both = sum(row < rows for row in summary.first_rows.values()) == 2
        return (summary.click_rate(rows), 1, has_both), 1
    moments = train.moments(rows)
    if moments.weight == 0:
        raise reader.files.user_error(
            f"every training row has the weight 0 in {shortened(weight or '')}, so there is "
            "nothing to learn"
        )
    if reader.columns.is_regression:
        return (moments.mean, moments.std or 1, moments.squares > 0), moments.weight / rows
    # From the same rows as without weights, so that weights of 1 change no bit.
    leading = moments if train.is_interleaved else train.moments(last_tally(rows))
    rate = (leading if leading.weight else moments).click_rate
    return (rate, 1, moments.squares > 0), moments.weight / rows


def _open_data_set(job: Job, spec: FeatureSpec, settings: Settings, notice: Notice) -> TrainingData:
    columns = columns_of(spec, job.read_options)
    notice(str(columns))
    shuffles = settings.shuffle_buffer > 0
    train, rest = binary_splits(spec, True, list(columns.sparse), shuffles, settings.seed, True)
    labelled = BinaryFiles(spec, "train", False, [])
    takes_all = bool(paths_of(job.test)) or settings.no_test
    train = replace(train, rows=range(labelled.rows)) if takes_all else train
    if len(train) == 0 or not (takes_all or len(rest)):
        raise UserError(
            f"{job.data_name}: there are no {'test' if len(train) else 'training'} rows"
        )
    labels = labelled.read(train.rows[:_RATE_ROWS]).labels
    has_both = any(
        bool((labelled.read(train.rows[first : first + _RATE_ROWS]).labels != labels[0]).any())
        for first in range(0, len(train), _RATE_ROWS)
    )
    return TrainingData(
        columns,
        train,
        rest,
        _click_rate(labels),
        1,
        has_both,
        {"train_rows": len(train), "checksum": zlib.crc32(labels.tobytes())},
        is_log_scaled(spec),
        [int(spec.feature_spec[name]["cardinality"]) for name in columns.sparse],
        not takes_all and "test" not in spec.source_spec,
    )


def _click_rate(labels: npt.NDArray[np.float32]) -> float:
    """The same estimate as a log of these rows would give, so that both train to the same bits."""
    rows = last_tally(len(labels))
    return (float(labels[:rows].sum()) + 0.5) / (rows + 1)


def _roles(columns: Columns) -> list[list[str]]:
    names = [columns.label or ""], columns.dense, columns.sparse
    return [list(map(normalized, role)) for role in names]


def _other_data(job: Job) -> UserError:
    return UserError(
        f"--resume: the run in {job.out} was trained on other rows or columns. Name "
        "the same ones, with the same labels and weights, or go on with new data by "
        "--init-from and a new --out."
    )
