"""Keras layers over Keyrow tables, and their optimizers."""

__all__: list[str] = []
