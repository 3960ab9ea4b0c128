"""Tables over several ranks."""
