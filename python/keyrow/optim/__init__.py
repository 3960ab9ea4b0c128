"""Optimizers for tables, and one that joins them with PyTorch's."""

from keyrow.optim._combined import Combined
from keyrow.optim._rules import FTRL, SGD, Adagrad, Adam, AdamW, AdamWOptimizer, RowwiseAdagrad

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
