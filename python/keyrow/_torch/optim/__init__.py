"""Optimizers for tables, and gradient clipping."""
