"""Tests of which cells are rare, and the risk of disclosure."""
