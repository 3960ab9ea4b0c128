"""Optimizers for tables, and one that joins them with PyTorch's."""

from keyrow._torch.optim.combined import Combined
from keyrow._torch.optim.rules import (
    FTRL,
    SGD,
    Adagrad,
    Adam,
    AdamW,
    AdamWOptimizer,
    RowwiseAdagrad,
)

__all__ = [
    "FTRL",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "AdamWOptimizer",
    "Combined",
    "RowwiseAdagrad",
]
