"""Fits of table models, and the population counts that they imply."""
