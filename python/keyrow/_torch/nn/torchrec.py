"""Reads TorchRec's table configs, without importing TorchRec."""

from typing import Any

import torch

from keyrow._tables.config import TableConfig
from keyrow._tables.initializers import Uniform

_DTYPES = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}
_UNSUPPORTED = ("need_pos", "num_embeddings_post_pruning", "virtual_table_eviction_policy")


def as_table_config(config: Any) -> TableConfig:
    if isinstance(config, TableConfig):
        return config
    if not (hasattr(config, "embedding_dim") and hasattr(config, "name")):
        raise TypeError(f"[table] a table is a kr.TableConfig or a TorchRec config, not {config!r}")
    for setting in _UNSUPPORTED:
        if getattr(config, setting, None):
            raise _refusal(config, f"{setting} is not supported")
    if getattr(config, "input_dim", None) not in (None, config.embedding_dim):
        raise _refusal(config, "an input_dim other than embedding_dim is not supported")
    data_type = _name_of(getattr(config, "data_type", "FP32"))
    if data_type not in _DTYPES:
        raise _refusal(config, f"data_type {data_type} must be FP32, FP16 or BF16")
    return TableConfig(
        config.name,
        config.embedding_dim,
        features=getattr(config, "feature_names", None) or None,
        pooling=_name_of(getattr(config, "pooling", "SUM")).lower(),
        dtype=_DTYPES[data_type],
        init=_initializer(config),
    )


def _initializer(config: Any) -> Uniform:
    function = getattr(config, "init_fn", None)
    if function is None:
        if hasattr(config, "get_weight_init_min"):
            return Uniform(config.get_weight_init_min(), config.get_weight_init_max())
        low, high = (getattr(config, f"weight_init_{end}", None) for end in ("min", "max"))
        return Uniform(Uniform.low if low is None else low, Uniform.high if high is None else high)
    if (
        getattr(function, "func", None) is not torch.nn.init.uniform_
        or function.args
        or set(function.keywords) != {"a", "b"}
    ):
        raise _refusal(
            config,
            "an init_fn fills a whole matrix, and rows are made one at a time; "
            "use kr.TableConfig with init=",
        )
    return Uniform(function.keywords["a"], function.keywords["b"])


def _name_of(member: Any) -> str:
    return str(getattr(member, "name", member)).upper()


def _refusal(config: Any, reason: str) -> ValueError:
    return ValueError(f"[table] {config.name!r}: {reason}")
