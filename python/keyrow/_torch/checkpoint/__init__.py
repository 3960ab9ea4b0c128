"""`kr.save` and `kr.load`: modules and optimizers as named tables and tensors."""
