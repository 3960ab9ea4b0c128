"""What a network's output means, and the loss that it learns from."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

LABEL_SCALE = "label_scale"  # A regression's buffer: the labels' mean and standard deviation.

# With this factor a squared error bends as sharply as the log-loss does at most, so that the same
# learning rates are stable for both.
_SQUARED_ERROR_FACTOR = 1 / 8


class LogLoss:
    """The output is a logit."""

    def outputs(self, values: torch.Tensor) -> torch.Tensor:
        return values

    def loss_sum(
        self, values: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor | None
    ) -> torch.Tensor:
        return binary_cross_entropy_with_logits(values, labels, weights, reduction="sum")

    def reported(self, loss: float) -> float:
        return loss


class SquaredError:
    """The output is a standardized label, so that labels of any scale learn alike. The scale is a
    buffer of the network, and is saved and loaded with it."""

    def __init__(self, network: torch.nn.Module, mean: float, std: float) -> None:
        self._network = network
        network.register_buffer(LABEL_SCALE, torch.tensor([mean, std], dtype=torch.float64))

    def outputs(self, values: torch.Tensor) -> torch.Tensor:
        mean, std = self._scale()
        return (values.double() * std + mean).float()

    def loss_sum(
        self, values: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor | None
    ) -> torch.Tensor:
        mean, std = self._scale()
        errors = values - ((labels.double() - mean) / std).float()
        # In this order, a sample without weight cannot overflow, however far out its label is.
        squares = errors * (errors if weights is None else errors * weights)
        return squares.sum() * _SQUARED_ERROR_FACTOR

    def reported(self, loss: float) -> float:
        """The squared error in the labels' unit."""
        std = float(self._scale()[1])
        return loss / _SQUARED_ERROR_FACTOR * std**2

    def _scale(self) -> tuple[torch.Tensor, ...]:
        return self._network.get_buffer(LABEL_SCALE).unbind()
