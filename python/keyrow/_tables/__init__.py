"""Configs, initializers, text to keys, and tables on NumPy arrays."""
