"""Tables as plain tensors, and lookups in operators that `torch.export` and ONNX know."""
