"""The hierarchical log-linear model."""
