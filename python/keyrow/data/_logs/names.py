"""Columns' names: how they are compared, and which are well known."""

import re
from collections.abc import Sequence

from keyrow._escaping import shortened


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


CRITEO_DENSE = tuple(f"I{i}" for i in range(1, 14))
CRITEO_SPARSE = tuple(f"C{i}" for i in range(1, 27))

# These two are without separators, so that `isClick` and `is_click` are one name.
_OUTCOMES = _set(
    "click clicked clk isclick isclicked hasclick hasclicked liked islike isliked conversion "
    "converted isconversion isconverted isattributed purchased ispurchase ispurchased"
)
_LABELS = _OUTCOMES | _set("label labels target y")

_ROW_NAMES = _set(
    "id idx index row rowid row_id row_number row_num uuid line_id record_id sample_id event_id "
    "request_id impression_id click_id"
)
_TIME_WORDS = _set("time timestamp ts date datetime hour day at epoch dt")
_ID_WORDS = _set(
    "id ids uid key code zip zipcode type category cat class group user item movie product sku "
    "campaign ad app site device ip os channel country city region brand gender version"
)
_ID_OWNERS = _ID_WORDS | _set(
    "account article author book customer doc game page post query seller session shop song store "
    "tag track video visitor"
)
_NUMBER_WORDS = _set(
    "count counts cnt num n number total sum avg mean age price amount cost score rate ratio "
    "duration seconds minutes days length size weight height width depth views clicks dense int"
)
_LIST_WORDS = _set("history hist seq sequence list ids tags genres items keywords categories")
_GAPS, _WORD, _HUMP = map(re.compile, (r"[\s_-]+", r"[^\W_]+", r"(?<=[a-z])(?=[A-Z])"))


def plain(name: str) -> str:
    """Names that differ in letter case, or in spaces, hyphens and underscores, are the same."""
    return _GAPS.sub("_", name.strip()).casefold()


def words_of(name: str) -> list[str]:
    return _WORD.findall(_HUMP.sub(" ", name).casefold())


def natural_order(name: str) -> list[str]:
    """A key by which C2 comes before C10."""
    return [f"{part:0>20}" if part.isdigit() else part for part in re.split(r"(\d+)", plain(name))]


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = [shortened(name, 80) or "''" for name in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most} more" if len(names) > most else "")


def position_in(name: str) -> int | None:
    """From 0, if this is what a column without a header is called."""
    found = re.fullmatch(r"column([1-9]\d{0,4})", plain(name))
    return None if found is None else int(found[1]) - 1


def is_label(name: str) -> bool:
    return len(name) < 40 and "".join(_WORD.findall(name)).casefold() in _LABELS


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"|unnamed:_\d+|_index_level_\d+_", plain(name)))


def is_row_name(name: str) -> bool:
    return "_".join(words_of(name)) in _ROW_NAMES


def is_time(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(words_of(name))


def is_id(name: str) -> bool:
    words = words_of(name)
    if not words or words[0] in _NUMBER_WORDS:
        return False
    return (
        words[-1] in _ID_WORDS
        or re.sub("ids?$", "", words[-1]) in _ID_OWNERS
        or bool(re.fullmatch(r"(c|cat_?|sparse_?)\d+(\.bin)?", plain(name)))
    )


def is_number(name: str) -> bool:
    return not _NUMBER_WORDS.isdisjoint(words_of(name)) or bool(
        re.fullmatch(r"(i|int_?|dense_?|num_?)\d+", plain(name))
    )


def is_list(name: str) -> bool:
    return not _LIST_WORDS.isdisjoint(words_of(name)) and not is_number(name)
