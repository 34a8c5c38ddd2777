"""The hand-written samplers of hidden Markov models."""
