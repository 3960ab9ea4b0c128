"""What every layer needs: the engine's module, errors, escaping, files and threads."""
