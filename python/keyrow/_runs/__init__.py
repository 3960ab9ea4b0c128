"""A run's directory: its settings, its metrics and its picture."""
