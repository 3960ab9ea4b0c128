"""PyTorch modules over Keyrow tables."""

from keyrow.nn._collections import EmbeddingBagCollection, EmbeddingCollection
from keyrow.nn._interaction import dot_interaction
from keyrow.nn._module import keep_on_cpu
from keyrow.nn._single import Embedding, EmbeddingBag

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "dot_interaction",
    "keep_on_cpu",
]
