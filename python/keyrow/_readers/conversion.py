"""Converts click logs, or the csv chunks of a feature spec, to a split-binary data set."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from keyrow._base.errors import Notice, UserError, as_user_error
from keyrow._readers.binary.columns import check_plain_labels
from keyrow._readers.binary.csv_chunks import read_csv_mapping
from keyrow._readers.binary.spec import FeatureSpec, find_feature_spec
from keyrow._readers.binary.writer import check_replaceable, write_dataset
from keyrow._readers.command_logs import open_with_columns, open_with_roles, validated
from keyrow._readers.logs.columns import Columns
from keyrow._readers.options import ReadOptions
from keyrow._readers.splits import split_log

# Takes the total number of rows, and yields a callback for each number of rows written.
Progress = Callable[[int], AbstractContextManager[Callable[[int], None]]]


def convert(
    paths: list[Path],
    test: list[Path],
    read_options: ReadOptions,
    out: Path,
    notice: Notice,
    progress: Progress,
) -> tuple[FeatureSpec, dict[str, int]]:
    """Returns the new data set's spec, and the rows of each of its mappings."""
    check_plain_labels(out, read_options)
    with as_user_error():
        check_replaceable(out)
    if (spec := find_feature_spec(paths)) is not None:
        if test or read_options != ReadOptions():
            raise UserError(
                f"{paths[0]}: a spec describes its own files, and takes no flag but --out"
            )
        return _from_spec(spec, out)
    reader = validated(open_with_roles(paths, read_options, None, notice), notice)
    other = None
    if test:
        other = validated(open_with_columns(test, read_options, reader.columns, notice), notice)
    splits = dict(zip(("train", "test"), split_log(reader, other, (0, 0)), strict=True))
    mappings = {name: split.in_order() for name, split in splits.items()}
    metadata = {"log_dense": True, "conventions": reader.columns.conventions.to_json()}
    with progress(sum(map(len, splits.values()))) as advance:
        return write_dataset(out, reader.columns, mappings, advance, metadata)


def _from_spec(spec: FeatureSpec, out: Path) -> tuple[FeatureSpec, dict[str, int]]:
    names = spec.get_categorical_feature_names()
    with as_user_error():
        columns = Columns(
            spec.channel_spec["label"][0], tuple(spec.get_numerical_feature_names()), tuple(names)
        )
    declared = {name: spec.feature_spec[name]["cardinality"] for name in names}
    sizes = {name: int(size) for name, size in declared.items() if size != "auto"}
    mappings = {mapping: read_csv_mapping(spec, mapping) for mapping in spec.source_spec}
    metadata = spec.metadata if isinstance(spec.metadata, dict) else {"original": spec.metadata}
    return write_dataset(out, columns, mappings, lambda _: None, metadata, sizes)
