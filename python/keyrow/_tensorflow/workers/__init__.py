"""Tables whose rows are split between the workers of a `TF_CONFIG` cluster."""
