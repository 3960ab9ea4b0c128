"""`graphrank`, the retrieval model."""
