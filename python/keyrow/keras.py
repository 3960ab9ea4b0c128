"""Keras layers over Keyrow tables, and their optimizers."""

from keyrow._tensorflow.keras.checkpoint import load, save
from keyrow._tensorflow.keras.columns import ColumnEmbeddings
from keyrow._tensorflow.keras.combined import Combined
from keyrow._tensorflow.keras.frozen_model import freeze
from keyrow._tensorflow.keras.layers import Embedding, EmbeddingBag
from keyrow._tensorflow.keras.rules import FTRL, SGD, Adagrad, Adam, AdamW, RowwiseAdagrad
from keyrow._tensorflow.lookup import hash_keys

__all__ = [
    "FTRL",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "ColumnEmbeddings",
    "Combined",
    "Embedding",
    "EmbeddingBag",
    "RowwiseAdagrad",
    "freeze",
    "hash_keys",
    "load",
    "save",
]
