"""Probabilities and draws in, actions and tests out."""
