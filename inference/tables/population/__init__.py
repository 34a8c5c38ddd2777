"""The distribution of each cell's count in the population."""
