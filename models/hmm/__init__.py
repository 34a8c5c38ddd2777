"""Hidden Markov models of many entities over time."""
