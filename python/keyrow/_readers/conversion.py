"""Converts click logs, or the csv chunks of a feature spec, to a split-binary data set."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from keyrow._base.errors import Notice, UserError, as_user_error
from keyrow._readers.binary.csv_chunks import read_csv_mapping
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.binary.writer import check_replaceable, write_dataset
from keyrow._readers.log_sources import checked, open_with_columns, open_with_roles
from keyrow._readers.logs.columns import Columns
from keyrow._readers.options import Reading
from keyrow._readers.parts import split_log
from keyrow._readers.sources import spec_among

# Given the number of rows to write, yields a function that is told of those that have been.
Progress = Callable[[int], AbstractContextManager[Callable[[int], None]]]


def convert(
    paths: list[Path],
    test: list[Path],
    reading: Reading,
    out: Path,
    notice: Notice,
    progress: Progress,
) -> tuple[FeatureSpec, dict[str, int]]:
    """Returns the new data set's spec, and the rows of each of its mappings."""
    with as_user_error():
        check_replaceable(out)
    if (spec := spec_among(paths)) is not None:
        if test or reading != Reading():
            raise UserError(
                f"{paths[0]}: a spec describes its own files, and takes no flag but --out"
            )
        return _from_spec(spec, out)
    reader = checked(open_with_roles(paths, reading, None, notice), notice)
    other = None
    if test:
        other = checked(open_with_columns(test, reading, reader.columns, notice), notice)
    parts = dict(zip(("train", "test"), split_log(reader, other, (0, 0)), strict=True))
    mappings = {name: part.in_order() for name, part in parts.items()}
    metadata = {"log_dense": True, "conventions": reader.columns.conventions.to_json()}
    with progress(sum(map(len, parts.values()))) as advance:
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
