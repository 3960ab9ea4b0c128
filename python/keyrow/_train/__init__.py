"""The model, loop and metrics behind `keyrow train`."""
