"""Exported models and tables, mapped from disk. It imports no framework."""

__all__: list[str] = []
