"""The name by which the first release's pickles of optimizers refer to their tables."""

from keyrow.nn._anchor import anchor_of

__all__ = ["anchor_of"]
