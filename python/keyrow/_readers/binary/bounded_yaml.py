"""Reads YAML as `yaml.safe_load` does, within limits, and through libyaml where PyYAML has it."""

from typing import Any

import yaml

from keyrow._base.errors import UserError

MAX_BYTES = 16 << 20
_MAX_VALUES = 400_000  # A feature takes 8, and 9 more in each mapping.
_MAX_DEPTH = 64
_MAX_VALUE_LENGTH = 10_000
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


def read_yaml(text: str | bytes) -> Any:
    _check_size(text)
    try:
        return yaml.load(text, _LOADER)
    except (LookupError, AttributeError, OverflowError, TypeError):  # Such as for `!!bool 7`.
        raise yaml.YAMLError("a value does not fit its type") from None


def _check_size(text: str | bytes) -> None:
    """Checks the limits as if all aliases were expanded, without building the document."""
    values = length = 0
    # The anchor, the totals at the start and the greatest depth within, of each open collection.
    stack: list[tuple[str | None, int, int]] = []
    deepest = [0]
    sizes: dict[str | None, tuple[int, int, int]] = {}  # Values, length and depth, by anchor.
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.ScalarEvent):
            if len(event.value) > _MAX_VALUE_LENGTH:
                raise _past_limit(event, f"a value has more than {_MAX_VALUE_LENGTH:,} characters")
            sizes[event.anchor] = 1, len(event.value), 0
            values, length = values + 1, length + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append((event.anchor, values, length))
            deepest.append(len(stack))
            sizes[event.anchor] = 0, 0, _MAX_DEPTH + 1  # An alias within itself has no end.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, first_value, first_character), depth = stack.pop(), deepest.pop()
            sizes[anchor] = values - first_value, length - first_character, depth - len(stack)
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, yaml.AliasEvent):
            more_values, more_length, depth = sizes.get(event.anchor, (0, 0, 0))
            values, length = values + max(more_values, 1), length + more_length
            deepest[-1] = max(deepest[-1], len(stack) + depth)
        elif isinstance(event, yaml.DocumentStartEvent) and values:
            return  # Loading refuses a second document.
        if deepest[-1] > _MAX_DEPTH:
            raise _past_limit(event, f"it is nested more than {_MAX_DEPTH} deep")
        if values > _MAX_VALUES or length > MAX_BYTES:
            raise _past_limit(
                event, f"with its aliases written out, it is over {_MAX_VALUES:,} values or 16 MB"
            )


def _past_limit(event: Any, what: str) -> UserError:
    return UserError(f"line {event.start_mark.line + 1}: {what}, which is the limit")
