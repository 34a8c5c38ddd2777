"""The figures of the reports. Each function returns a Matplotlib figure, `width` inches wide.

A figure shows in a notebook as the value of a cell, and `figure.savefig` writes it. None is
registered with pyplot, so none needs closing.
"""

from rarecast.plots.checks import predictive
from rarecast.plots.draws import posterior, samplers
from rarecast.plots.evaluation import calibration, roc, savings
from rarecast.plots.monitoring import boundary, flags, timelines
from rarecast.plots.tables import cells, keys, protection, risk

__all__ = [
    "boundary",
    "calibration",
    "cells",
    "flags",
    "keys",
    "posterior",
    "predictive",
    "protection",
    "risk",
    "roc",
    "samplers",
    "savings",
    "timelines",
]
