"""NVIDIA DLRM's split-binary data sets."""
