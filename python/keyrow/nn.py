"""PyTorch modules over Keyrow tables."""

from keyrow._torch.nn.anchor import Anchor
from keyrow._torch.nn.collections import EmbeddingBagCollection, EmbeddingCollection
from keyrow._torch.nn.embedding import Embedding, EmbeddingBag
from keyrow._torch.nn.freezing import freeze
from keyrow._torch.nn.interaction import dot_interaction
from keyrow._torch.nn.module import keep_on_cpu

__all__ = [
    "Anchor",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "dot_interaction",
    "freeze",
    "keep_on_cpu",
]
