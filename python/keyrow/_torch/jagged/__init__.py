"""Bags of unequal length and pooled outputs, with TorchRec's interface."""
