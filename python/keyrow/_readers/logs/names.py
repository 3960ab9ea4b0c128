"""Compares column names, and recognizes well-known ones."""

import re
from collections.abc import Sequence
from functools import lru_cache

from keyrow._base.escaping import shortened


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


CRITEO_DENSE = tuple(f"I{i}" for i in range(1, 14))
CRITEO_SPARSE = tuple(f"C{i}" for i in range(1, 27))

# These are without separators, so that `isClick` and `is_click` are one name.
_LABELS = _set(
    "label labels target y click clicked clk isclick isclicked hasclick liked islike conversion "
    "converted isattributed purchased"
)
_NUMERIC_LABELS = _set("label labels target y rating")
_OTHER_OUTCOME = re.compile(
    r"(is|has|did|was)?(click(ed)?|liked?|conver(sion|ted)|purchased?|buy|bought|order(ed)?|"
    r"addtocart|cart|follow|comment|forward|hate|shared?|longview|finish(ed)?|install(ed)?)|"
    r"(label|target|y)(\d+|true)|label.+|.+label"
)

_ROW_NAMES = _set(
    "id idx index row rowid row_id row_number row_num uuid line_id record_id sample_id event_id "
    "request_id impression_id click_id"
)
_TIME_WORDS = _set("time timestamp ts date datetime hour day at epoch dt created updated")
_KEY_WORDS = _set("id ids uid key sku")
_ENTITIES = _set(
    "user item movie product campaign ad app site device ip account article author book customer "
    "doc game page post query seller session shop song store tag track video visitor"
)
_CODE_WORDS = _set("code zip zipcode version no")
_KIND_WORDS = _set("type category cat class group os channel country city region brand gender")
_NUMBER_WORDS = _set(
    "count counts cnt num n number total sum avg mean age price amount cost score rate ratio "
    "duration seconds minutes days length size weight height width depth views clicks dense int "
    "bytes dwell elapsed latency ms ns"
)
_PREPOSITIONS = _set("by per on to for in")
_LIST_WORDS = _set("history hist seq sequence list ids tags genres items keywords categories")
_GAPS, _WORD, _HUMP = map(re.compile, (r"[\s_-]+", r"[^\W_]+", r"(?<=[a-z])(?=[A-Z])"))


@lru_cache(maxsize=1 << 15)
def normalized(name: str) -> str:
    """The form in which names are compared: case, spaces, hyphens and underscores do not matter."""
    return _GAPS.sub("_", name.strip()).casefold()


def words_of(name: str) -> list[str]:
    return _WORD.findall(_HUMP.sub(" ", name).casefold())


def natural_order(name: str) -> list[str]:
    """A sort key by which C2 comes before C10."""
    return [
        f"{part:0>20}" if part.isdigit() else part for part in re.split(r"(\d+)", normalized(name))
    ]


def format_names(names: Sequence[str], limit: int = 12) -> str:
    shown = [shortened(name, 80) or "''" for name in names[:limit]]
    return ", ".join(shown) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def position_in(name: str) -> int | None:
    """The column's index, if `name` is a headerless file's default name, such as `column3`."""
    found = re.fullmatch(r"column([1-9]\d{0,4})", normalized(name))
    return None if found is None else int(found[1]) - 1


def is_label(name: str) -> bool:
    return len(name) < 40 and "".join(_WORD.findall(name)).casefold() in _LABELS


def is_numeric_label(name: str) -> bool:
    """Whether it is usual for a regression's label. A `price` or `score` is as often a feature."""
    return normalized(name) in _NUMERIC_LABELS


def may_be_outcome(name: str) -> bool:
    """Whether the name suggests another label. The caller checks that the cells are labels."""
    return len(name) < 40 and bool(
        _OTHER_OUTCOME.fullmatch("".join(words_of(name))) or normalized(name) == "y"
    )


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"|unnamed:_\d+|_index_level_\d+_", normalized(name)))


def is_row_name(name: str) -> bool:
    return "_".join(words_of(name)) in _ROW_NAMES


def is_time(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(words_of(name))


def is_key(name: str) -> bool:
    """Whether it names an entity's id, as `user`, `item_id` and `adid` do, but not
    `clicks_per_user`."""
    last = _subject(name)
    owner = re.sub("ids?$", "", last)
    return last in _KEY_WORDS or owner in _ENTITIES or (owner != last and owner in _KIND_WORDS)


def is_code(name: str) -> bool:
    """Whether it names a code, whose values are ids even if they look like 250.83 or 11.2."""
    last = _subject(name)
    return last in _CODE_WORDS or last in _KEY_WORDS or (last.endswith("id") and is_key(name))


def is_id(name: str) -> bool:
    """Whether it names any categorical feature, including one such as `event_type`."""
    is_numbered = re.fullmatch(r"(c|cat_?|sparse_?)\d+(\.bin)?", normalized(name))
    return bool(is_numbered) or _subject(name) in _KIND_WORDS | _CODE_WORDS or is_key(name)


def _subject(name: str) -> str:
    """The last word, unless the name is that of a measure."""
    words = words_of(name)
    if not words or words[0] in _NUMBER_WORDS:
        return ""
    is_measure = not _PREPOSITIONS.isdisjoint(words[1:-1]) and words[-1] not in _KEY_WORDS
    return "" if is_measure else words[-1]


def is_number(name: str) -> bool:
    return not _NUMBER_WORDS.isdisjoint(words_of(name)) or bool(
        re.fullmatch(r"(i|int_?|dense_?|num_?)\d+", normalized(name))
    )


def is_list(name: str) -> bool:
    return not _LIST_WORDS.isdisjoint(words_of(name)) and not is_number(name)
