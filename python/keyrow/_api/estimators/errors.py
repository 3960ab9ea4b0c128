"""The estimators' errors, which name arguments where the command's name flags."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from keyrow._base.errors import UserError

_FLAG = re.compile(r"(?<![\w'/-])--([a-z]+(?:-[a-z]+)*)(:| X\b| (?=')| regression\b| dlrm\b)?")
_ARGUMENTS = {"label": "y", "weight": "sample_weight", "out": "path"}
_PHRASES = {"--task regression": "kr.Regressor", "--model dlrm": "model='dlrm'"}


class NotFittedError(ValueError, AttributeError):
    """It has the bases of scikit-learn's."""


def not_fitted(estimator: object) -> Exception:
    """Code that catches scikit-learn's own error has imported it, and so gets that."""
    kind = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
    error: Exception = kind(f"this {type(estimator).__name__} is not fitted yet; call fit first")
    return error


def with_arguments(message: str, **names: str) -> str:
    """`names` are the arguments that stand for some flags."""

    def argument(flag: re.Match[str]) -> str:
        name, rest = (_ARGUMENTS | names).get(flag[1], flag[1].replace("-", "_")), flag[2] or ""
        return _PHRASES.get(flag[0]) or name + (rest if rest == ":" else f"={rest.strip()}")

    return _FLAG.sub(argument, message)


@contextmanager
def naming_arguments(**names: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise ValueError(with_arguments(str(error), **names)) from None
