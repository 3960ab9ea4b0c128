"""A linear layer whose float32 products on the CPU come from oneDNN.

Torch gives them to MKL, which on AMD processors takes a generic kernel of less than half the speed.
On Intel's, MKL is the faster.
"""

from pathlib import Path
from typing import Any

import torch

from keyrow._torch.eager import is_plain_eager

_LEAST_PRODUCTS = 2**21  # Of a call that repays the longer way.
_PROCESSORS = Path("/proc/cpuinfo")
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


def use_onednn_on_amd(model: torch.nn.Module) -> None:
    """Only the command does this, since quantizers and tracers know only torch's own layer."""
    if not _HAS_ONEDNN or "AuthenticAMD" not in _PROCESSORS.read_text():
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.__class__ = Linear


class Linear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight = self.weight
        if (
            is_plain_eager(input, weight)
            and input.is_cpu
            and weight.is_cpu
            and input.dtype is weight.dtype is torch.float32
            and input.shape[1:] == weight.shape[1:]
            and len(input) * weight.numel() >= _LEAST_PRODUCTS
            and not torch.is_autocast_enabled("cpu")
        ):
            result: torch.Tensor = _Product.apply(input, weight, self.bias)
            return result
        return super().forward(input)


class _Product(torch.autograd.Function):
    """`left @ right.T + bias`"""

    @staticmethod
    def forward(
        ctx: Any, left: torch.Tensor, right: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        ctx.save_for_backward(left, right)
        # For any other strides, oneDNN has only a very slow kernel.
        right = right if right.T.is_contiguous() else right.contiguous()
        result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (left, right), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _Product.apply(gradient, right.T, None) if wanted[0] else None,
            _Product.apply(gradient.T, left.T, None) if wanted[1] else None,
            gradient.sum(0) if wanted[2] else None,
        )
