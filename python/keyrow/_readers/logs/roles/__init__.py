"""Infers each column's role: label, numbers, ids, bags of ids, or left out."""
