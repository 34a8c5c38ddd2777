"""Format 2 of the fit of a table, which is format 1 with any of three additions.

- The table's array "weight_squares", under weights that vary.
- The particular "alpha" of the family "own", whose draws then end with the empty cells' share.
- The particular "remnants" of a model with clumps: the fractions that are kept, and their chances.
"""

import math
from dataclasses import replace

import numpy as np
import xarray as xr

from rarecast.inference.formats import tables_v1
from rarecast.inference.formats.storage import Contents
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.own_model import OwnFit
from rarecast.inference.tables.population.weights import weights_vary
from rarecast.inference.tables.rates.fit import RateFit


def write(fit: TableFit) -> Contents:
    """In format 1, where that holds the whole fit."""
    contents, added = tables_v1.write(fit), dict[str, object]()
    if squared := weights_vary(fit.table) and fit.table.weight_squares is not None:
        contents.arrays["table"]["weight_squares"] = xr.Variable("cell", fit.table.weight_squares)
    if isinstance(fit, OwnFit) and fit.family == "own" and fit.alpha < math.inf:
        added["alpha"] = fit.alpha
    if isinstance(fit, RateFit) and (model := fit.members[0].model).clumps and model.remnants.size:
        added["remnants"] = model.remnants.tolist()
    contents.description["model"]["particulars"] |= added
    return replace(contents, version=2) if added or squared else contents


def read(contents: Contents) -> TableFit:
    """The inverse of `write`."""
    fit, particulars = tables_v1.read(contents), contents.description["model"]["particulars"]
    if (squares := contents.arrays["table"].get("weight_squares")) is not None:
        fit = replace(fit, table=replace(fit.table, weight_squares=np.asarray(squares)))
    if isinstance(fit, RateFit) and "remnants" in particulars:
        for member in fit.members:
            member.model.remnants = np.array(particulars["remnants"])
    if isinstance(fit, OwnFit) and "alpha" in particulars:
        return replace(fit, alpha=particulars["alpha"])
    return fit
