"""The few calls that choose a front end when they run."""
