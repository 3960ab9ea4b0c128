"""A retrieval model as it answers, from a run or from an export."""
