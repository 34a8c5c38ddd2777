"""Making a file safe to release, by blanking and coarsening its keys."""
