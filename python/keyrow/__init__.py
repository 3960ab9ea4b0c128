"""Embedding tables for recommenders that take raw 64-bit ids and grow as keys arrive."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

__version__ = "0.1.0"

# Names are imported on first use, so that the command line starts without torch.
_HOMES = {
    "Batch": "data",
    "Constant": "_initializers",
    "JaggedTensor": "_jagged",
    "KeyedJaggedTensor": "_keyed_jagged",
    "KeyedTensor": "_keyed",
    "LoadResult": "_checkpoint.calls",
    "Normal": "_initializers",
    "Table": "_table",
    "TableConfig": "_config",
    "TruncatedNormal": "_initializers",
    "Uniform": "_initializers",
    "clip_grad_norm_": "_clipping",
    "gather": "_gather",
    "hash_keys": "_text",
    "load": "_checkpoint.calls",
    "save": "_checkpoint.calls",
    "synchronize": "_devices",
}
_SUBPACKAGES = ("data", "distributed", "models", "nn", "optim")

__all__ = [
    "Batch",
    "Constant",
    "JaggedTensor",
    "KeyedJaggedTensor",
    "KeyedTensor",
    "LoadResult",
    "Normal",
    "Table",
    "TableConfig",
    "TruncatedNormal",
    "Uniform",
    "clip_grad_norm_",
    "data",
    "distributed",
    "gather",
    "hash_keys",
    "load",
    "models",
    "nn",
    "optim",
    "save",
    "synchronize",
]

if _TYPE_CHECKING:
    from keyrow import data, distributed, models, nn, optim
    from keyrow._checkpoint.calls import LoadResult, load, save
    from keyrow._clipping import clip_grad_norm_
    from keyrow._config import TableConfig
    from keyrow._devices import synchronize
    from keyrow._gather import gather
    from keyrow._initializers import Constant, Normal, TruncatedNormal, Uniform
    from keyrow._jagged import JaggedTensor
    from keyrow._keyed import KeyedTensor
    from keyrow._keyed_jagged import KeyedJaggedTensor
    from keyrow._table import Table
    from keyrow._text import hash_keys
    from keyrow.data import Batch
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'keyrow' has no attribute {name!r}")
        # Torch comes first, so that the engine binds to its copy of OpenMP and shares its threads.
        _import_module("torch")
        if name in _SUBPACKAGES:
            return _import_module(f"keyrow.{name}")
        value = globals()[name] = getattr(_import_module(f"keyrow.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
