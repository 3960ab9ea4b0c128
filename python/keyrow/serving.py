"""Exported models and tables, mapped from disk. It imports no framework."""

from keyrow._base.errors import InputError
from keyrow._serve.model import Column, Model
from keyrow._serve.tables import ExportedTable, Tables

__all__ = ["Column", "ExportedTable", "InputError", "Model", "Tables"]
