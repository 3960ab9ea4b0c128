"""From torch's devices to the engine's."""

import warnings
from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

import torch

from keyrow._base import _core
from keyrow._base.public import public
from keyrow._torch.eager import eager

Device = torch.device | str | int | None
CPU = torch.device("cpu")

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@public("keyrow")
@eager
def synchronize() -> None:
    """Waits for Keyrow's work on all GPUs, and raises the error of any bad input that it met."""
    _core.synchronize()


def resolve(device: Device) -> torch.device:
    """The CPU, or a GPU with its index. `None` and `meta` mean the CPU."""
    wanted = CPU if device is None else torch.device(device)
    if wanted.type in ("cpu", "meta"):
        return CPU
    if wanted.type != "cuda":
        raise ValueError(f"[device] {wanted} is neither the CPU nor a CUDA GPU")
    if wanted.index is None:
        wanted = torch.device("cuda", torch.cuda.current_device() if _has_gpu() else 0)
    native(wanted)
    return wanted


@cache
def native(device: torch.device) -> _core.Device:
    """Raises, naming what is missing, unless the engine can work on this device."""
    if device.type != "cuda":
        return _core.Device()
    gpu = _core.Device.cuda(device.index)
    gpu.validate()
    if not _has_gpu():
        raise RuntimeError(
            f"[device] {device} cannot be used: this torch has no CUDA, or sees no GPU"
        )
    warnings.warn(
        "Keyrow's CUDA back end has not yet run on a GPU. Before you rely on it, test it on yours "
        "with scripts/gpu-check.sh of Keyrow's sources",
        stacklevel=1,
    )
    torch.cuda.init()
    _core.follow_streams(torch.Tensor.__dlpack_c_exchange_api__, device.index)
    return gpu


@cache
def is_usable(device: torch.device) -> bool:
    try:
        native(device)
    except RuntimeError:
        return False
    return True


def with_torchs_spare_memory(
    function: Callable[_Arguments, _Result],
) -> Callable[_Arguments, _Result]:
    """Tries once more after emptying torch's cache of GPU memory: a refusal changed nothing."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        try:
            return function(*arguments, **keywords)
        except MemoryError:
            if not torch.cuda.is_initialized():
                raise
        torch.cuda.empty_cache()
        return function(*arguments, **keywords)

    return call


def _has_gpu() -> bool:
    return torch.cuda.is_available()
