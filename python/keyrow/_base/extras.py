"""What a user gets for a part of Keyrow whose extra is not installed."""

from typing import Any, NoReturn


class MissingExtraError(ModuleNotFoundError):
    """Its message says what to install."""


def unavailable(name: str, error: MissingExtraError) -> type:
    """Takes the place of a name that `error` keeps from being imported. Calling it, or asking it
    for a public attribute, raises that error.

    The name itself must not raise it: `hasattr`, `help` and tab completion expect only an
    AttributeError, and no exception can be both that and an ImportError.
    """

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise MissingExtraError(str(error), name=error.name) from None

    class Unavailable(type):
        def __getattr__(cls, attribute: str) -> NoReturn:
            if attribute.startswith("_"):
                raise AttributeError(attribute)
            refuse()

    return Unavailable(name, (), {"__doc__": str(error), "__module__": "keyrow", "__new__": refuse})
