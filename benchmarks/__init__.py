"""Benchmarks: speed, memory and accuracy, measured and never asserted."""
