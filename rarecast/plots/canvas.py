"""Moved to `chart`."""

from rarecast.plots.chart import expect

__all__ = ["expect"]
