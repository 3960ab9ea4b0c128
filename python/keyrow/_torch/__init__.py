"""The PyTorch front end, and the only importer of torch."""
