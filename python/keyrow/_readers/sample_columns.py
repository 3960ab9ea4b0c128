"""What scoring needs to know of its samples beyond their features: the line that each came from,
its group, and the cells to write beside its score."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from pyarrow import compute

from keyrow._base import _core
from keyrow._base.arrow import cells_of
from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._readers.binary.files import BinaryFiles, BinarySplit
from keyrow._readers.binary.spec import FeatureSpec, find_feature_spec
from keyrow._readers.logs.names import format_names, normalized
from keyrow._readers.logs.raw_cells import as_text
from keyrow._readers.logs.raw_columns import RawColumns
from keyrow._readers.scoring_data import scored_mapping
from keyrow._readers.splits import DataSplit, LogSplit

_BINARY_BATCH = 1 << 16


def gaps_of(split: DataSplit) -> npt.NDArray[np.int64]:
    """For each skipped line, the number of samples before it."""
    return split.reader.summary.gaps() if isinstance(split, LogSplit) else np.empty(0, np.int64)


def valid_lines(split: DataSplit) -> npt.NDArray[np.bool_]:
    """For each line of data, whether it is a sample or was skipped."""
    return np.insert(np.ones(len(split), np.bool_), gaps_of(split), False)


def kept_columns(paths: list[Path], split: DataSplit, names: Sequence[str]) -> RawColumns:
    if not isinstance(split, LogSplit):
        raise UserError(
            f"--keep: {paths[0]} is a split-binary data set, which has keys and scaled numbers in "
            "place of the cells. Score the logs that it was made from, or leave --keep out."
        )
    return RawColumns(split.reader.files, names)


def groups_of(paths: list[Path], split: DataSplit, name: str) -> npt.NDArray[np.intp]:
    """Each sample's group, counted from 0. It is -1 where the column's cell is empty or missing."""
    if isinstance(split, LogSplit):
        keys, has_group = _keys_in_log(split, name)
    else:
        spec = find_feature_spec(paths)
        assert spec is not None
        keys = np.concatenate(list(_values_in_data_set(spec, name)))
        has_group = np.ones(len(keys), np.bool_)
    groups = np.full(len(keys), -1, np.intp)
    groups[has_group] = compute.dictionary_encode(keys[has_group]).indices.to_numpy()
    return groups


def _keys_in_log(split: LogSplit, name: str) -> tuple[npt.NDArray[Any], npt.NDArray[np.bool_]]:
    marks = pa.array(["", *split.reader.columns.conventions.missing], pa.large_string())
    keys, is_missing = [], []
    for batch in RawColumns(split.reader.files, [name]).batches():
        column = batch.column(0)
        if pa.types.is_floating(column.type):
            column = pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)  # NaN.
        text = compute.ascii_trim_whitespace(as_text(column).fill_null(""))
        keys.append(np.empty(len(text), np.int64))
        _core.read_keys(cells_of(text), keys[-1])
        is_missing.append(compute.is_in(text, marks).to_numpy(zero_copy_only=False))
    is_sample = valid_lines(split)
    if sum(map(len, keys)) != len(is_sample):
        raise split.reader.files.user_error("changed while being read; use a finished copy")
    return np.concatenate(keys)[is_sample], ~np.concatenate(is_missing)[is_sample]


def _values_in_data_set(spec: FeatureSpec, name: str) -> Iterator[npt.NDArray[Any]]:
    ids, numbers = spec.get_categorical_feature_names(), spec.get_numerical_feature_names()
    found = next((n for n in (*ids, *numbers) if normalized(n) == normalized(name)), None)
    if found is None:
        raise UserError(
            f"{spec.base_directory}: has no feature '{shortened(name)}'. "
            f"It has {format_names([*numbers, *ids], 45)}."
        )
    files = BinaryFiles(spec, scored_mapping(spec), found in numbers, [found] * (found in ids))
    for batch in BinarySplit(files, range(files.rows)).batches(_BINARY_BATCH):
        yield batch.keys if batch.dense is None else batch.dense[:, numbers.index(found)].copy()
