"""The hand-written samplers of table models."""
