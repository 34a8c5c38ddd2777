"""Models of a sparse contingency table."""
