"""Fits of hidden Markov models, and the beliefs that they give."""
