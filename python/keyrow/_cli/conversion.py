"""`keyrow convert`: what it does."""

from pathlib import Path

from keyrow._base.errors import UserError, as_user_error
from keyrow._cli.progress import RowProgress, notice
from keyrow._learn.data import spec_among
from keyrow._readers.binary.csv_chunks import read_csv_mapping
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.binary.writer import check_replaceable, write_dataset
from keyrow._readers.commands import checked, open_with_columns, open_with_roles
from keyrow._readers.logs.columns import Columns
from keyrow._readers.options import Reading
from keyrow._readers.parts import split_log


def run_conversion(
    paths: list[Path], test: list[Path], reading: Reading, out: Path
) -> tuple[FeatureSpec, dict[str, int]]:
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
    with RowProgress("Writing", sum(map(len, parts.values()))) as bar:
        return write_dataset(out, reader.columns, mappings, bar.advance, metadata)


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
