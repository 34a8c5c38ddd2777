"""Rows of many entities over time, from a frame to plain numbers."""
