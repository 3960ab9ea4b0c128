"""Batches of training data."""

from keyrow.data._batch import Batch

__all__ = ["Batch"]
