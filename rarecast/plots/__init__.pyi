from .checks import predictive
from .draws import posterior, samplers
from .evaluation import calibration, roc, savings
from .interactions import effects
from .monitoring import boundary, flags, timelines
from .tables import cells, keys, protection, risk

__all__ = [
    "boundary",
    "calibration",
    "cells",
    "effects",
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
