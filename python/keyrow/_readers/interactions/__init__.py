"""Lists of which user has which item, for retrieval."""
