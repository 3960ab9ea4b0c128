"""Reads a feature spec's csv chunks, each of which holds some columns of the same rows."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from keyrow._base import _core
from keyrow._base.errors import UserError
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.logs.bad_lines import LineValidator
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.formats.delimited.dialect import Dialect
from keyrow._readers.logs.formats.delimited.text_file import TextFile
from keyrow._readers.logs.formats.text_stream import TextStream
from keyrow._readers.logs.hints import Hints
from keyrow._readers.logs.parsing import Parser
from keyrow._readers.logs.rows import Rows, in_groups, join
from keyrow._readers.options import ReadOptions

_GROUP_ROWS = 16_384


def read_csv_mapping(spec: FeatureSpec, mapping: str) -> Iterator[Rows]:
    """The rows of one mapping. Numbers are not scaled, and ids must lie below their cardinality."""
    numerical, categorical = (
        spec.get_numerical_feature_names(),
        spec.get_categorical_feature_names(),
    )
    label = spec.channel_spec["label"][0]
    chunks = [chunk for chunk in spec._chunks(mapping) if chunk["features"]]
    if any(chunk["type"] != "csv" for chunk in chunks):
        raise UserError(
            f"{spec.base_directory}: {mapping!r} has split_binary chunks, which need no conversion"
        )
    roles = [
        Columns(
            label if label in chunk["features"] else None,
            tuple(name for name in chunk["features"] if name in numerical),
            tuple(name for name in chunk["features"] if name in categorical),
        )
        for chunk in chunks
    ]
    streams = [
        in_groups(_chunk_rows(spec, *pair), _GROUP_ROWS) for pair in zip(chunks, roles, strict=True)
    ]
    for groups in zip_longest(*streams, fillvalue=[]):
        sizes = [sum(map(len, group)) for group in groups]
        if min(sizes) != max(sizes):
            short, long = (
                spec.base_directory / chunks[sizes.index(f(sizes))]["files"][-1] for f in (min, max)
            )
            raise UserError(f"{short}: has fewer rows than {long}")
        columns: dict[str, Any] = {}
        for chunk_roles, rows in zip(roles, map(join, groups), strict=True):
            columns |= dict(zip(chunk_roles.dense, rows.dense.T, strict=True)) | dict(
                zip(chunk_roles.sparse, rows.keys, strict=True)
            )
            columns |= {} if chunk_roles.label is None else {label: rows.labels}
        dense = np.array([columns[name] for name in numerical], np.float32).reshape(
            len(numerical), sizes[0]
        )
        keys = np.array([columns[name] for name in categorical], np.int64).reshape(
            len(categorical), sizes[0]
        )
        yield Rows(columns[label], dense.T, keys, {})


def _chunk_rows(spec: FeatureSpec, chunk: dict[str, Any], columns: Columns) -> Iterator[Rows]:
    dialect = Dialect(
        ",",
        _core.Quoting.STRICT,
        (_core.Decimal.POINT,) * len(chunk["features"]),
        tuple(chunk["features"]),
    )
    validator = LineValidator(columns.label is not None, skips=None)
    for path in chunk["files"]:
        file = TextFile(TextStream.of(spec.base_directory / path, Hints(ReadOptions())), dialect)
        parser = Parser(file, columns, logarithm=False)
        for parsed in map(parser.parse, file.blocks(parser.positions)):
            rows = validator.validate(0, parsed).rows
            for feature, name in enumerate(columns.sparse):
                size = spec.feature_spec[name]["cardinality"]
                end = 2**40 if size == "auto" else int(size)
                for row in np.flatnonzero(rows.keys[feature].view(np.uint64) >= end)[:1]:
                    cell = parsed.describe(row, parser.first_id + feature)
                    raise UserError(f"{cell} is not an index from 0 to {end - 1}")
            yield rows
