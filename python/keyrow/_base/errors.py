"""Errors and notices that are written for a user."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from keyrow._base.escaping import escaped

_MAX_CHARACTERS = 1500

Notice = Callable[[str], None]  # Tells the user of something that is not an error.


class UserError(ValueError):
    """A mistake in a file or a flag. The message names the place and the remedy."""

    def __init__(self, message: str) -> None:
        if len(message) > _MAX_CHARACTERS:  # The place is at its start, and the remedy at its end.
            message = f"{message[: _MAX_CHARACTERS // 2]} ... {message[-_MAX_CHARACTERS // 2 :]}"
        super().__init__(escaped(message))


@contextmanager
def as_user_error() -> Iterator[None]:
    """For calls whose refusals are about the user's files."""
    try:
        yield
    except ValueError as error:
        raise UserError(re.sub(r"^\[(load|save|read|shard|CountNet)\] ", "", str(error))) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise UserError(f"{place}{error.strerror or error}") from None
