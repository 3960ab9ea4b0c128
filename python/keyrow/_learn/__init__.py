"""The training loop of all models: hold-out, tests, saves, signals and resuming."""
