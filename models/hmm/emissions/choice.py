"""Choosing an emission family by how well it fits the noise between neighbouring rows.

Neighbouring rows mostly share a state and a level, so they show the noise within a state.
"""

import warnings

import numpy as np
import pandas as pd

from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import bad_row
from rarecast.models.frames import numbers
from rarecast.models.hmm.emissions.base import is_count
from rarecast.models.hmm.emissions.counts import NegativeBinomial
from rarecast.models.hmm.maths import NUMPY

_UNDERDISPERSED, _OVERDISPERSED = 0.4, 1.5  # variance over mean, which is 1 for a Poisson
_HEAVY_TAILED = 6.0  # kurtosis, which is 3 for a normal
_NARROW = 0.01  # the range between the quartiles, over the median
_STRAY = 0.01  # a share of negative values
_SMALL_COUNT, _ENOUGH_ROWS = 20, 20
_MOSTLY = 0.9


def choose_family(
    values: pd.Series, order: Ints, entity_index: Ints, has_trials: bool, has_exposure: bool
) -> tuple[str, str]:
    """A family's name, and the reason for it. `order` sorts the rows by entity and time."""
    if values.dtype.kind == "b" or isinstance(values.dtype, pd.CategoricalDtype):
        return "categorical", "the values are categories"
    # A few words among numbers are mistakes, which `numbers` goes on to name.
    if pd.to_numeric(values.dropna(), errors="coerce").notna().mean() < _MOSTLY:
        return "categorical", "the values are text"
    name = str(values.name)
    given = numbers(values.to_frame(name), name)
    if has_trials:
        return "binomial", "the values are counted out of trials"
    order = order[~np.isnan(given[order])]
    x, entity_index = given[order], entity_index[order]
    neighbours = entity_index[1:] == entity_index[:-1]
    change, total = np.diff(x)[neighbours], (x[1:] + x[:-1])[neighbours]
    heavy = (change**4).sum() * len(change) > _HEAVY_TAILED * (change**2).sum() ** 2
    if (x < 0).any():
        _question_strays(name, given)
        if heavy:
            return "student_t", "the values take either sign and have heavy tails"
        return "normal", "the values take either sign"
    if x.max() == 1 and is_count(x).all():
        return "categorical", "the values are 0 or 1"
    low, middle, high = np.quantile(x, [0.25, 0.5, 0.75])
    measured = not has_exposure and len(change) >= _ENOUGH_ROWS and low < high
    if measured and high - low < _NARROW * middle:
        return "normal", f"the values vary by less than {_NARROW:.0%} of their size"
    if is_count(x).all() and not _are_rounded_amounts(x):
        ratios = change[total > 0] ** 2 / total[total > 0]
        dispersion = ratios.mean() if ratios.size else 1.0
        fact = f"whole numbers whose variance between neighbouring rows is {dispersion:.2g} times"
        # The upper quartile, which is 1.32 for a Poisson, is not raised by jumps between states.
        if measured and low >= 10 and np.quantile(ratios, 0.75) < 1.32 * _UNDERDISPERSED:
            return "normal", f"the values are {fact} their mean, and mostly too steady for counts"
        if dispersion > _OVERDISPERSED:
            return "negative_binomial", f"the values are {fact} their mean, where a Poisson's is 1"
        return "poisson", f"the values are {fact} their mean, which suits Poisson counts"
    if (x == 0).any():
        return "hurdle_gamma", "the values are amounts, and some are zero"
    if measured and high - low < middle / 4 and varies_in_spread(x, entity_index):
        return "normal", "the values keep their level, and pass between calm and volatile spells"
    return "gamma", "the values are positive amounts"


def varies_in_spread(x: Floats, entity_index: Ints) -> bool:
    """Whether values, in order of entity and time, have spells of wider spread but no new level.

    A state shows as a correlation between nearby rows. A shift of level makes that of the distances
    from the median at most about twice that of the values themselves.
    """
    entity_index, x = entity_index[~np.isnan(x)], x[~np.isnan(x)]
    x = x - pd.Series(x).groupby(entity_index).transform("median").to_numpy()
    persistence, pairs = np.zeros(2), 0
    scores = np.stack([x, np.abs(x)])
    scores -= scores.mean(axis=1, keepdims=True)
    scores /= scores.std(axis=1, keepdims=True).clip(1e-300)
    for lag in (1, 2, 3):
        same = entity_index[lag:] == entity_index[:-lag]
        persistence += (scores[:, lag:] * scores[:, :-lag]) @ same
        pairs += int(same.sum())
    level, spread = persistence
    return bool(spread > max(3.5 * np.sqrt(pairs), 2.5 * level))


def _question_strays(name: str, x: Floats) -> None:
    """Refuse a few negative values among counts, and warn of a few among other numbers."""
    negative, rest = x < 0, x[x >= 0]
    if len(rest) < _ENOUGH_ROWS or negative.sum() > max(_STRAY * len(rest), 1) or not rest.any():
        return
    row, mean, variance = int(negative.argmax()), rest.mean(), max(rest.var(), 1e-12)
    found = f"{x[row]:g} is negative, as only {negative.sum():,} of {len(x):,} values are"
    # Under a normal that fitted the other values, even this many would be no surprise.
    surprising = (mean - np.nanmin(x)) ** 2 / variance > 2 * np.log(len(rest)) + 4
    if is_count(rest).all():
        shape = {"shape": np.float64(mean**2 / max(variance - mean, 1e-4 * mean))}
        as_counts = NegativeBinomial().log_density(NUMPY, rest, np.log(mean), shape).mean()
        if as_counts > -np.log(2 * np.pi * np.e * variance) / 2 - 0.01:
            raise bad_row(
                name,
                row,
                f"{found}, and the others fit counts. If it is a mistake or a code for a missing "
                "value, leave it empty. If it is real, name the emission, such as 'normal'.",
            )
    if surprising or np.median(rest) < 0.8 * mean:
        warnings.warn(
            f"Column {name!r}, row {row + 1}: {found}. That rules out the emissions for counts and "
            "amounts. If it is a mistake, leave it empty.",
            stacklevel=2,
        )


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
