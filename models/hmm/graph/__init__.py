"""The PyMC distributions that hidden Markov models are declared with."""
