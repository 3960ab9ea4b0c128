"""Private: oneDNN's float32 matrix product on ordinary tensors.

Buys: speed where MKL takes a generic kernel; see `training/linear.py`. The supported way to oneDNN,
`to_mkldnn()`, copies each operand and the result, and takes 1.2 to 1.5 times as long.
Assumes: the signature of `mkldnn._linear_pointwise`. Without the operator, torch's layer is used.
Test: `test_large_products_and_their_derivatives_are_torchs`.
"""

import torch

HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_linear(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    """`input @ weight.T + bias`, without autograd."""
    # For any other strides, oneDNN has only a very slow kernel.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
    return result
