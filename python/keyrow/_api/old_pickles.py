"""Opens the pickles of the first release, which name classes by the private modules that it had.

To find a class, `pickle` imports its module, and so `keyrow` first. That puts a stand-in for each
old module into `sys.modules`. An import hook would not do: none is asked about `keyrow.nn._single`,
since `keyrow.nn` is not a package. A stand-in imports nothing until it is asked for a name.
"""

import sys
from functools import partial, reduce
from types import ModuleType
from typing import Any

# For each old module of `keyrow`, the public paths of what it defined.
_PUBLIC = {
    "_checkpoint.calls": "LoadResult load save",
    "_clipping": "clip_grad_norm_",
    "_config": "TableConfig",
    "_devices": "synchronize",
    "_gather": "gather",
    "_initializers": "Constant Normal TruncatedNormal Uniform",
    "_jagged": "JaggedTensor",
    "_keyed": "KeyedTensor",
    "_keyed_jagged": "KeyedJaggedTensor",
    "_table": "Table",
    "_text": "hash_keys",
    "data._batch": "Batch",
    "data._binary": "",
    "data._binary.spec": "data.FeatureSpec",
    "data._collator": "data.PairwiseDataCollatorWithPadding",
    "data._factory": "data.create_dataset_factory",
    "data._loaders": "data.make_loaders",
    "data._logs": "",
    "data._logs.columns": "data.Columns",
    "data._prefetch": "data.prefetch",
    "data._random": "data.RandomRecDataset",
    "distributed._placement": "distributed.device_mapping",
    "distributed._shard": "distributed.shard",
    "models._dcn": "models.DCN",
    "models._deepfm": "models.DeepFM",
    "models._dlrm": "models.DLRM",
    "nn._collections": "nn.EmbeddingBagCollection nn.EmbeddingCollection",
    "nn._interaction": "nn.dot_interaction",
    "nn._module": "nn.keep_on_cpu",
    "nn._single": "nn.Embedding nn.EmbeddingBag",
    "optim._combined": "optim.Combined",
    "optim._rules": "optim.SGD optim.Adagrad optim.RowwiseAdagrad optim.Adam optim.AdamW "
    "optim.AdamWOptimizer optim.FTRL",
}

# Private names that are inside pickles of public objects, and what now takes their place.
_PRIVATE = {
    "distributed._by_tables": {"Columns": f"{__name__}:_Unused"},
    "distributed._module": {"ModuleShards": f"{__name__}:_ShardSettings"},
    "distributed._ranks": {"_find": f"{__name__}:_communicator_handle"},
    "optim._anchor": {
        "anchor_of": "keyrow.nn:Anchor.of",
        "_Norm": "torch:Tensor",  # An anchor's `grad`.
        "_Reading": f"{__name__}:_Unused",
    },
    "optim._combined": {"_JointState": "collections:ChainMap"},
}

# A loader's pickle holds the inner state of a reader. It is only for a worker of the same program.
_LOADERS = {
    "data._binary.dataset": "ParametricDataset",
    "data._factory": "BatchOrder Batches DatasetFactory _PrefetchingLoader _as_tensors",
    "data._loaders": "Loader",
    "data._logs.click_log": "ClickLog",
    "data._prefetch": "Prefetcher",
    "data._sequences": "MultiModalDataLoader PromptDataLoader _ResumableOrder",
}


def register_old_modules() -> None:
    for old in {*_PUBLIC, *_PRIVATE, *_LOADERS}:
        module = sys.modules[f"keyrow.{old}"] = ModuleType(f"keyrow.{old}")
        vars(module)["__getattr__"] = partial(_find, old)


def _find(old: str, name: str) -> object:
    for path in _PUBLIC.get(old, "").split():
        if path.rpartition(".")[2] == name:
            return reduce(getattr, path.split("."), sys.modules["keyrow"])
    if name in _PRIVATE.get(old, ()):
        from pkgutil import resolve_name

        return resolve_name(_PRIVATE[old][name])
    if name in _LOADERS.get(old, "").split():
        raise ValueError(
            f"[load] a pickled {name} opens only in the Keyrow that made it. Make the loader again"
        )
    raise AttributeError(f"module 'keyrow.{old}' has no attribute {name!r}")


class _Unused:
    """Takes the state of a cache that is now worked out again."""


class _ShardSettings:
    """What a sharded module's pickle now holds in place of its `ModuleShards`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.path, self.is_global, self.scale = state["_path"], state["is_global"], state["_scale"]


def _communicator_handle(serial: int, rank: int, size: int) -> tuple[int, int, int]:
    return serial, rank, size
