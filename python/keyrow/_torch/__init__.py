"""The PyTorch front end, and the only importer of torch. Every way into it passes this file."""

import warnings

from keyrow._base.extras import MissingExtraError

_OLDEST_TORCH = "2.11"
_INSTALL = f"pip install 'torch>={_OLDEST_TORCH}'"

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":  # It is there, but broken.
        raise
    raise MissingExtraError(
        f"Keyrow's PyTorch models, modules and tables need torch, which is not installed. "
        f"Run {_INSTALL}, or pip install '.[torch]' in Keyrow's source folder.",
        name="torch",
    ) from None

# Without the extra, pip leaves whatever torch is there. A pre-release counts as its release.
if torch.__version__ < f"{_OLDEST_TORCH}.dev0":
    warnings.warn(
        f"Keyrow does not support torch {torch.__version__}. Run {_INSTALL}", stacklevel=2
    )
