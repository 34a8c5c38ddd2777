"""Posterior draws from a model: samplers, fits, diagnostics and saving."""
