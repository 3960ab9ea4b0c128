"""Click logs, in any of the formats in `formats/`."""
