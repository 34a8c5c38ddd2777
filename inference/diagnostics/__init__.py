"""Convergence, and comparisons of samplers and models."""
