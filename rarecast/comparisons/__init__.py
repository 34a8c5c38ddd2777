"""Samplers and priors compared by their draws, and by the decisions that they lead to."""
