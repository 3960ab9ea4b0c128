"""Keyrow tables in TensorFlow graphs, under the names of RecSDK's `mxrec`."""

__all__: list[str] = []
