"""Actions of least expected cost, and what they earned."""
