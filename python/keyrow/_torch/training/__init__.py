"""The PyTorch models as the training loop sees them."""
