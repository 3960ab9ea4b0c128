"""Keyrow tables in TensorFlow graphs, under the names of RecSDK's `mxrec`."""

from keyrow._tensorflow.lookup import hash_keys
from keyrow._tensorflow.recsdk.dense import all_reduce
from keyrow._tensorflow.recsdk.embedding import (
    embedding_lookup,
    get_embedding_table,
    get_existing_tables,
    get_init_hashtable_op,
    get_sparse_embedding,
)
from keyrow._tensorflow.recsdk.optimizer import AdamWOptimizer
from keyrow._tensorflow.recsdk.saver import EmbeddingTableSaver
from keyrow._tensorflow.recsdk.settings import init

__all__ = [
    "AdamWOptimizer",
    "EmbeddingTableSaver",
    "all_reduce",
    "embedding_lookup",
    "get_embedding_table",
    "get_existing_tables",
    "get_init_hashtable_op",
    "get_sparse_embedding",
    "hash_keys",
    "init",
]
