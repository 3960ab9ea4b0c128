"""Embedding tables for recommenders that take raw 64-bit ids and grow as keys arrive."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from keyrow._base import extras as _extras
from keyrow._base.version import __version__ as __version__

_import_module("keyrow._api.old_pickles").register_old_modules()

# Names are imported on first use, so that only those that need torch import it.
_HOMES = {
    "Batch": "_torch.data.batch",
    "Classifier": "_api.estimators.classifier",
    "Constant": "_tables.initializers",
    "JaggedTensor": "_torch.jagged.jagged_tensor",
    "KeyedJaggedTensor": "_torch.jagged.keyed_jagged_tensor",
    "KeyedTensor": "_torch.jagged.keyed_tensor",
    "LoadResult": "_checkpoint.loading",
    "Normal": "_tables.initializers",
    "Recommender": "_api.estimators.recommender",
    "Regressor": "_api.estimators.regressor",
    "Table": "_torch.table",
    "TableConfig": "_tables.config",
    "TruncatedNormal": "_tables.initializers",
    "Uniform": "_tables.initializers",
    "clip_grad_norm_": "_torch.optim.clipping",
    "count_parameters": "_torch.nn.counting",
    "export": "_api.export",
    "gather": "_torch.gather",
    "hash_keys": "_torch.keys",
    "load": "_torch.checkpoint.calls",
    "open_run": "_api.estimators.opening",
    "save": "_torch.checkpoint.calls",
    "synchronize": "_torch.devices",
}
_SUBPACKAGES = ("arrays", "data", "distributed", "models", "nn", "optim", "serving")

__all__ = [
    "Batch",
    "Classifier",
    "Constant",
    "JaggedTensor",
    "KeyedJaggedTensor",
    "KeyedTensor",
    "LoadResult",
    "Normal",
    "Recommender",
    "Regressor",
    "Table",
    "TableConfig",
    "TruncatedNormal",
    "Uniform",
    "arrays",
    "clip_grad_norm_",
    "count_parameters",
    "data",
    "distributed",
    "export",
    "gather",
    "hash_keys",
    "load",
    "models",
    "nn",
    "open_run",
    "optim",
    "save",
    "serving",
    "synchronize",
]

if _TYPE_CHECKING:
    from keyrow import arrays, data, distributed, models, nn, optim, serving
    from keyrow._api.estimators.classifier import Classifier
    from keyrow._api.estimators.opening import open_run
    from keyrow._api.estimators.recommender import Recommender
    from keyrow._api.estimators.regressor import Regressor
    from keyrow._api.export import export
    from keyrow._checkpoint.loading import LoadResult
    from keyrow._tables.config import TableConfig
    from keyrow._tables.initializers import Constant, Normal, TruncatedNormal, Uniform
    from keyrow._torch.checkpoint.calls import load, save
    from keyrow._torch.data.batch import Batch
    from keyrow._torch.devices import synchronize
    from keyrow._torch.gather import gather
    from keyrow._torch.jagged.jagged_tensor import JaggedTensor
    from keyrow._torch.jagged.keyed_jagged_tensor import KeyedJaggedTensor
    from keyrow._torch.jagged.keyed_tensor import KeyedTensor
    from keyrow._torch.keys import hash_keys
    from keyrow._torch.nn.counting import count_parameters
    from keyrow._torch.optim.clipping import clip_grad_norm_
    from keyrow._torch.table import Table
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'keyrow' has no attribute {name!r}")
        try:
            if name in _SUBPACKAGES:
                return _import_module(f"keyrow.{name}")
            value = globals()[name] = getattr(_import_module(f"keyrow.{_HOMES[name]}"), name)
        except _extras.MissingExtraError as error:
            return _extras.unavailable(name, error)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
