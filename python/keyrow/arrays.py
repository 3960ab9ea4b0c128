"""Tables and checkpoints on NumPy arrays. They need no framework."""

from keyrow._checkpoint.array_calls import Checkpoint, load, save
from keyrow._tables.array_table import Table
from keyrow._tables.keys import hash_keys

__all__ = ["Checkpoint", "Table", "hash_keys", "load", "save"]
