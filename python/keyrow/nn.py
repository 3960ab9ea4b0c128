"""PyTorch modules over Keyrow tables."""

from keyrow._torch.nn.collections import EmbeddingBagCollection, EmbeddingCollection
from keyrow._torch.nn.interaction import dot_interaction
from keyrow._torch.nn.module import keep_on_cpu
from keyrow._torch.nn.single import Embedding, EmbeddingBag

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "dot_interaction",
    "keep_on_cpu",
]
