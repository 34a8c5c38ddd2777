"""Input that is too large to read at once."""
