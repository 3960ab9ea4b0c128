"""Modules over tables."""
