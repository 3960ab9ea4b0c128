class UserError(ValueError):
    """A mistake in the user's files or flags. Its message says where, and what to do."""
