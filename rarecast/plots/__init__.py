"""The figures of the reports. Each function returns a Matplotlib figure, `width` inches wide.

A figure shows in a notebook as the value of a cell, and `figure.savefig` writes it. None is
registered with pyplot, so none needs closing.
"""

from rarecast.plots._draws import posterior, samplers
from rarecast.plots._evaluation import calibration, roc, savings
from rarecast.plots._monitoring import boundary, flags, timelines
from rarecast.plots._predictive import predictive
from rarecast.plots._tables import cells, keys, risk

__all__ = [
    "boundary",
    "calibration",
    "cells",
    "flags",
    "keys",
    "posterior",
    "predictive",
    "risk",
    "roc",
    "samplers",
    "savings",
    "timelines",
]
