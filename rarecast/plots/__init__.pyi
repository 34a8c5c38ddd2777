from .checks import predictive
from .draws import posterior, samplers
from .effects import effects
from .evaluation import calibration, roc, savings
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
