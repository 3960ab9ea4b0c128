"""Errors and notices that are written for a user."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from keyrow._base.escaping import escaped
from keyrow._base.public import public

_MAX_CHARACTERS = 1500
_FILE_OPERATIONS = (
    "load|save|read|shard|CountNet|GraphRank|Interactions|Ranker|Recommender|export|Scorer|score|"
    "Model"
)

Notice = Callable[[str], None]  # Tells the user of something that is not an error.


class UserError(ValueError):
    """A mistake in a file or a flag. The message names the place and the remedy."""

    def __init__(self, message: str) -> None:
        if len(message) > _MAX_CHARACTERS:  # The place is at its start, and the remedy at its end.
            message = f"{message[: _MAX_CHARACTERS // 2]} ... {message[-_MAX_CHARACTERS // 2 :]}"
        super().__init__(escaped(message))


@public("keyrow.serving")
class InputError(UserError):
    """A mistake in what a served model was asked to score. `field` names the column and `record`
    is the index of the record, where the mistake has one."""

    def __init__(self, message: str, field: str | None = None, record: int | None = None) -> None:
        super().__init__(message)
        self.field, self.record = field, record


@contextmanager
def as_user_error() -> Iterator[None]:
    """For calls whose refusals are about the user's files."""
    try:
        yield
    except ValueError as error:
        raise UserError(re.sub(rf"^\[({_FILE_OPERATIONS})\] ", "", str(error))) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise UserError(f"{place}{error.strerror or error}") from None
