"""Registers the engine's ops with TensorFlow. `raw` has a function for each, as `tf.raw_ops` has
for TensorFlow's own."""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.framework import _pywrap_python_op_gen, op_def_registry

from keyrow._base import _core
from keyrow._tables.skipped_updates import warn_of_skipped_updates

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _register() -> Any:
    """What `tf.load_op_library` does once it has loaded a file. Ours is loaded already: the ops
    are part of `_core`, so that they and Python share one engine."""
    names = _core.register_tensorflow_ops(warn_of_skipped_updates)
    definitions = op_def_pb2.OpList(op=[op_def_registry.get(name) for name in names])
    module = ModuleType(f"{__name__}.raw")
    exec(_pywrap_python_op_gen.GetPythonWrappers(definitions.SerializeToString()), vars(module))
    vars(module)["_IS_TENSORFLOW_PLUGIN"] = True  # AutoGraph leaves it alone.
    return module


raw = _register()


def unconverted(function: _Function) -> _Function:
    """Keeps AutoGraph out of a function and all that it calls, which it would rewrite for nothing."""
    return cast(_Function, tf.autograph.experimental.do_not_convert(function))


def threads() -> int:
    """How many threads an op may use, or 0 to leave that to OpenMP's setting."""
    setting = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    configured: int = tf.config.threading.get_intra_op_parallelism_threads()
    return max(configured, 1) if configured else int(setting) if setting.isdecimal() else 0
