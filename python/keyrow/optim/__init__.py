"""Optimizers for tables, and one that joins them with PyTorch's."""

from keyrow.optim._combined import Combined
from keyrow.optim._rules import SGD, AdamW, RowwiseAdagrad

__all__ = ["SGD", "AdamW", "Combined", "RowwiseAdagrad"]
