"""Chooses each column's role, from its name and the first rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from pyarrow import compute

from keyrow import _core
from keyrow._columns import text_column
from keyrow._errors import UserError
from keyrow.data._logs import names as known
from keyrow.data._logs.block import LogFile
from keyrow.data._logs.columns import Columns, positions_in
from keyrow.data._logs.names import listed, plain, words_of
from keyrow.data._logs.parquet_file import ParquetFile

_SAMPLE_ROWS, _SAMPLE_CELLS = 10_000, 2_000_000
_DENSE, _SPARSE, _BAG = "dense", "sparse", "bag"  # Any other role is a reason to leave it out.


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ROW_NAMES = _set(
    "id idx index row rowid row_id row_number row_num uuid line_id record_id sample_id event_id "
    "request_id impression_id click_id"
)
_TIME_WORDS = _set("time timestamp ts date datetime hour day at epoch")
_ID_WORDS = _set(
    "id ids uid key code zip zipcode type category cat class group user item movie product sku "
    "campaign ad app site device ip os channel country city region brand gender"
)
_ID_OWNERS = _ID_WORDS | _set(
    "account article author book customer doc game page post query seller session shop song store "
    "tag track video visitor"
)
_NUMBER_WORDS = _set(
    "count counts cnt num n number total sum avg mean age price amount cost score rate ratio "
    "duration seconds minutes days length size weight height width depth views clicks dense int"
)
_DATE = r"^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)([ T,].*)?\s*$"


@dataclass(frozen=True)
class Wishes:
    """The roles that the user has named."""

    label: str | None
    dense: Sequence[str]
    sparse: Sequence[str]
    ignore: Sequence[str]
    labelled: bool

    def names(self) -> list[str]:
        return [*filter(None, [self.label]), *self.dense, *self.sparse, *self.ignore]


class _Sample:
    """The cells of one column that are not missing."""

    def __init__(self, cells: pa.Array, decimal: _core.Decimal) -> None:
        keys = np.empty((1, len(cells) + 1), np.int64)
        with_empty = pa.concat_arrays([cells, pa.array([b""], cells.type)])
        self.has_bags = bool(_core.read_ids([text_column(with_empty, decimal)], keys))
        present = keys[0, :-1] != keys[0, -1]
        self._cells, self._decimal = cells.filter(present), decimal
        self.size, self.distinct = int(present.sum()), len(np.unique(keys[0, :-1][present]))

    @cached_property
    def values(self) -> npt.NDArray[Any]:
        values = np.empty((self.size, 1))
        _core.read_numbers([text_column(self._cells, self._decimal)], False, values)
        return values[:, 0]

    def share(self, pattern: str) -> float:
        return float(compute.match_substring_regex(self._cells, pattern).true_count / self.size)


def infer_columns(files: Iterable[LogFile], wishes: Wishes) -> Columns:
    """`files` are not empty, and the first gives the names."""
    file, samples = _samples(files)
    named = positions_in(file, [name for name in wishes.names() if name not in wishes.ignore])
    if len(set(map(plain, wishes.names()))) < len(wishes.names()):
        raise UserError(f"a column is given two roles among {listed(wishes.names(), 45)}")
    all_names = set(map(plain, file.names))
    positions_in(file, [name for name in wishes.ignore if plain(name) not in all_names])
    label = file.names[named[0]] if wishes.label else _label_of(file, wishes)
    is_criteo = all_names.issuperset(map(plain, known.CRITEO_DENSE + known.CRITEO_SPARSE))
    given = {
        plain(name): role
        for role, own in (
            (_DENSE, wishes.dense),
            (_SPARSE, wishes.sparse),
            ("as asked", wishes.ignore),
        )
        for name in own
    }

    roles: dict[str, str] = {}
    for position, name in enumerate(file.names):
        if name == label:
            continue
        sample = samples.get(position)
        role = given.get(plain(name))
        if role is None and is_criteo and re.fullmatch(r"[ic]\d\d?", plain(name)):
            role = _DENSE if plain(name)[0] == "i" else _SPARSE
        role = role or ("nested" if sample is None else _role_of(name, sample))
        roles[name or f"column {position + 1}"] = (
            _BAG if role == _SPARSE and sample and sample.has_bags else role
        )

    def having(*wanted: str) -> list[str]:
        return [name for name, role in roles.items() if role in wanted]

    positions_in(
        file,
        [
            name
            for name in file.names
            if name == label or roles.get(name) in (_DENSE, _SPARSE, _BAG)
        ],
    )
    ignored = {name: role for name, role in roles.items() if role not in (_DENSE, _SPARSE, _BAG)}
    return Columns(
        label if wishes.labelled else None,
        tuple(having(_DENSE)),
        tuple(having(_SPARSE, _BAG)),
        tuple(having(_BAG)),
        ignored,
    )


def _samples(files: Iterable[LogFile]) -> tuple[LogFile, dict[int, _Sample]]:
    first, parts, rows = None, [], 0
    sizes: Counter[tuple[_core.Decimal, ...]] = Counter()
    for file in files:
        if first is None:
            first, most = file, min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(file.names))
            unique = (i for i, name in enumerate(file.names) if file.names.count(name) == 1)
            wanted = list(
                filter(file.is_readable, unique)
                if isinstance(file, ParquetFile)
                else range(len(file.names))
            )
        for block in file.blocks(wanted) if file.names == first.names else ():
            sizes[file.decimals] += len(block.lines)
            parts.append([cells.cast(pa.large_binary()).fill_null(b"") for cells in block.cells()])
            if (rows := rows + len(block.lines)) >= most or (
                block.broken and block.offset > 1 << 25
            ):
                break
        if rows >= most:
            break
    if first is None:
        raise ValueError("[ClickLog] there is no file")
    nothing = pa.array([], pa.large_binary())
    columns = (
        pa.concat_arrays([nothing, *(part[i] for part in parts)])[:most] for i in range(len(wanted))
    )
    decimals = max(sizes, key=sizes.__getitem__, default=first.decimals)
    return first, {
        position: _Sample(cells, decimals[position])
        for position, cells in zip(wanted, columns, strict=True)
    }


def _label_of(file: LogFile, wishes: Wishes) -> str | None:
    taken = set(map(plain, wishes.names()))
    usual = [name for name in file.names if plain(name) in known.LABELS - taken]
    found = (
        [name for name in usual if plain(name) == "label"]
        or [n for n in usual if plain(n) != "y"]
        or usual
    )
    if len(found) > 1 and wishes.labelled:
        raise UserError(
            f"{file.path}: any of {listed(found)} could be the label; name it with --label"
        )
    if not found and wishes.labelled:
        if file.names == known.CRITEO_DENSE + known.CRITEO_SPARSE:
            raise UserError(f"{file.path}: is a Criteo log of 39 columns, which has no labels")
        raise UserError(
            f"{file.path}: no column has a label's usual name; name one with --label. It has "
            f"{listed(file.names, 45)}."
        )
    return found[0] if found else None


def _role_of(name: str, sample: _Sample) -> str:
    words = words_of(name)
    if sample.size == 0:
        return "empty"
    if re.fullmatch(r"|unnamed:_\d+|_index_level_\d+_", plain(name)):
        return "no name"
    if plain(name) in known.OUTCOMES:
        return "another outcome"
    is_unique = sample.distinct >= 0.99 * sample.size and sample.size >= 5
    if "_".join(words) in _ROW_NAMES and is_unique:
        return "names the row"
    if sample.has_bags:
        return _SPARSE
    if sample.share(_DATE) > 0.9:
        return "timestamp"
    values = sample.values[np.isfinite(sample.values)]
    # A few bad cells are an error, and no reason to take numbers for ids.
    if np.isnan(sample.values).mean() > 0.02:
        return _SPARSE
    is_id = bool(words) and (
        words[-1] in _ID_WORDS
        or re.sub("ids?$", "", words[-1]) in _ID_OWNERS
        or bool(re.fullmatch(r"(c|cat_?|sparse_?)\d+(\.bin)?", plain(name)))
    )
    if is_id and _NUMBER_WORDS.isdisjoint(words[:1]):
        return _SPARSE
    if np.isinf(sample.values).any():
        return _DENSE  # Reading it names the ambiguity.
    steps = np.diff(values)
    is_epoch = any(
        scale <= values.min() and values.max() < 2.2 * scale for scale in (1e9, 1e12, 1e15, 1e18)
    )
    if (not _TIME_WORDS.isdisjoint(words) and values.min() >= 1e7) or (
        is_epoch and len(steps) > 20 and (steps >= 0).all()
    ):
        return "timestamp"
    if len(steps) > 20 and (steps == 1).all() and values[0].is_integer():
        return "numbers the rows"
    if sample.share(r"^\s*0\d") > 0 or np.abs(values).max() > 2**53:
        return _SPARSE
    if (values != np.round(values)).any() or re.fullmatch(
        r"(i|int_?|dense_?|num_?)\d+", plain(name)
    ):
        return _DENSE
    if not _NUMBER_WORDS.isdisjoint(words):
        return _DENSE
    # Counts crowd near zero and have a long tail. Ids are few, or spread out.
    crowds = values.min() <= 1 and np.median(values) <= values.max() / 10
    return _DENSE if sample.distinct > 20 and crowds else _SPARSE
