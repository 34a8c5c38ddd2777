"""Records as a sparse contingency table."""
