"""The command line's errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """A mistake in a file or a flag. The message names the place and the remedy."""


@contextmanager
def as_user_error() -> Iterator[None]:
    """For calls whose refusals are about the user's files."""
    try:
        yield
    except ValueError as error:
        raise UserError(re.sub(r"^\[(load|save|read|shard)\] ", "", str(error))) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise UserError(f"{place}{error.strerror or error}") from None
