"""Choosing an emission family from the data."""

import numpy as np
import pandas as pd

from rarecast.models.arrays import Floats, Ints
from rarecast.models.frames import numbers
from rarecast.models.hmm.emissions.base import is_count

_OVERDISPERSED = 1.5  # variance over mean, between neighbouring rows
_HEAVY_TAILED = 6.0  # kurtosis, which is 3 for a normal
_SMALL_COUNT = 20
_MOSTLY = 0.9


def choose_family(
    values: pd.Series, order: Ints, entity_index: Ints, has_trials: bool
) -> tuple[str, str]:
    """A family's name, and the reason for it. `order` sorts the rows by entity and time."""
    present = values.dropna()
    if values.dtype.kind == "b" or isinstance(values.dtype, pd.CategoricalDtype):
        return "categorical", "the values are categories"
    # A few words among numbers are mistakes, which `numbers` goes on to name.
    if pd.to_numeric(present, errors="coerce").notna().mean() < _MOSTLY:
        return "categorical", "the values are text"
    x = numbers(values.to_frame(), values.name)[order]
    if has_trials:
        return "binomial", "the values are counted out of trials"
    seen = ~np.isnan(x)
    x, entity_index = x[seen], entity_index[order][seen]
    # Neighbouring rows mostly share a state and a level, so they show the noise within a state.
    neighbours = entity_index[1:] == entity_index[:-1]
    earlier, later = x[:-1][neighbours], x[1:][neighbours]
    if (x < 0).any():
        change = later - earlier
        if (change**4).sum() * len(change) > _HEAVY_TAILED * (change**2).sum() ** 2:
            return "student_t", "the values take either sign and have heavy tails"
        return "normal", "the values take either sign"
    if x.max() == 1 and is_count(x).all():
        return "categorical", "the values are 0 or 1"
    if is_count(x).all() and not _are_rounded_amounts(x):
        active = earlier + later > 0
        dispersion = (later - earlier)[active] ** 2 / (later + earlier)[active]
        if dispersion.sum() > _OVERDISPERSED * len(dispersion):
            return "negative_binomial", "the values are counts that vary more than Poisson ones"
        return "poisson", "the values are counts"
    if (x == 0).any():
        return "hurdle_gamma", "the values are amounts, and some are zero"
    return "gamma", "the values are positive amounts"


def _are_rounded_amounts(x: Floats) -> bool:
    """Whether whole numbers are really amounts, as seconds or cents are.

    Counts that reach down to zero pass through the small numbers on the way, and amounts skip them.
    """
    positive = x[x > 0]
    if not positive.size:
        return False
    in_coarser_units = np.gcd.reduce(np.minimum(positive, 2**53).astype(np.int64)) > 1
    large = np.median(positive) > _SMALL_COUNT
    skip_small = (x == 0).sum() > 10 * max((x == 1).sum(), 1)
    return bool(large and (skip_small or (in_coarser_units and positive.size > _SMALL_COUNT)))
