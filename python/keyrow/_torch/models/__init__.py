"""DLRM, DCN and DeepFM."""
