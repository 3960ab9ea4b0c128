"""A linear layer whose float32 products on the CPU come from oneDNN.

Torch gives them to MKL, which on AMD processors takes a generic kernel of less than half the speed.
On Intel's, MKL is the faster.
"""

from pathlib import Path
from typing import Any

import torch

from keyrow._torch.eager import is_plain_eager
from keyrow._torch.internals.onednn import HAS_ONEDNN, onednn_linear

_MIN_MULTIPLICATIONS = 2**21  # In a smaller product, the overhead outweighs the faster kernel.
_PROCESSORS = Path("/proc/cpuinfo")


def use_onednn_on_amd(model: torch.nn.Module) -> None:
    """Replaces the model's linear layers. Only the command does this, since quantizers and tracers
    know only torch's own layer."""
    if not HAS_ONEDNN or "AuthenticAMD" not in _PROCESSORS.read_text():
        return
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer) is torch.nn.Linear:
                parent.register_module(name, OneDnnLinear(layer))


class OneDnnLinear(torch.nn.Module):
    """Takes the place of `layer`, with the same parameters under the same names."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight = self.weight
        if (
            is_plain_eager(input, weight)
            and input.is_cpu
            and weight.is_cpu
            and input.dtype is weight.dtype is torch.float32
            and input.shape[1:] == weight.shape[1:]
            and len(input) * weight.numel() >= _MIN_MULTIPLICATIONS
            and not torch.is_autocast_enabled("cpu")
        ):
            result: torch.Tensor = _Product.apply(input, weight, self.bias)
            return result
        return torch.nn.functional.linear(input, weight, self.bias)


class _Product(torch.autograd.Function):
    """`left @ right.T + bias`"""

    @staticmethod
    def forward(
        ctx: Any, left: torch.Tensor, right: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        ctx.save_for_backward(left, right)
        return onednn_linear(left, right, bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (left, right), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _Product.apply(gradient, right.T, None) if wanted[0] else None,
            _Product.apply(gradient.T, left.T, None) if wanted[1] else None,
            gradient.sum(0) if wanted[2] else None,
        )
