"""Named tables and arrays, to and from disk."""
