"""`keyrow convert`: what it does."""

from pathlib import Path

from keyrow._cli.progress import RowProgress, notice
from keyrow._errors import UserError, as_user_error
from keyrow._train.data import choose_columns, counted, spec_among
from keyrow._train.settings import Reading
from keyrow.data import ClickLog, Columns, FeatureSpec
from keyrow.data._binary.csv_chunks import read_csv_mapping
from keyrow.data._binary.writer import check_replaceable, write_dataset
from keyrow.data._parts import held_out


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
    reader = counted(choose_columns(paths, reading, None, notice, in_order=False), notice)
    total = reader.summary.rows
    if test:
        options = {
            "skip_bad_lines": reading.skip_bad_lines,
            "separator": reading.separator,
            "decimal": reading.decimal,
        }
        other = counted(ClickLog(test, 1, columns=reader.columns, **options)._reader, notice)  # type: ignore[arg-type]
        mappings = {"train": reader.rows(0, total), "test": other.rows(0, other.summary.rows)}
        total += other.summary.rows
    else:
        parts = zip(("train", "test"), held_out(total, paths[0]), strict=True)
        mappings = {name: reader.rows(rows.start, rows.stop) for name, rows in parts}
    with RowProgress("Writing", total) as bar:
        return write_dataset(out, reader.columns, mappings, bar.advance, {"log_dense": True})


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
