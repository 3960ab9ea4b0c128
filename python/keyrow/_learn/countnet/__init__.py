"""`countnet`, the native model, as the training loop sees it. The engine does all its work."""
