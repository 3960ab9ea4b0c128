"""Data sets, loaders and collators."""
