"""The beta-binomial distribution of a cell's remainder, summed term by term however wide it is."""

import numpy as np

from rarecast.inference.tables.population.remainder import describe
from rarecast.models.arrays import Floats, Ints, kernel

_REACH = 32  # standard deviations: the tail is at worst exponential
_RESOLUTION = 1024  # terms are pooled only where a block spans under 1/1024 of the scale


@kernel()
def summarise(counts: Ints, trials: Floats, a: Floats, b: Floats, threshold: float) -> Floats:
    """`remainder.describe` for each F = count + BetaBinomial(trials, a, b): shape (9, cells)."""
    summaries = np.empty((len(counts), 9))
    for cell in range(len(counts)):
        values, mass, widths = _terms(trials[cell], a[cell], b[cell])
        describe(counts[cell], values, mass, widths, threshold, summaries[cell])
        mean, sd = _moments(trials[cell], a[cell], b[cell])
        summaries[cell, 0], summaries[cell, 1] = counts[cell] + mean, sd
    return summaries.T


@kernel()
def _moments(trials: float, a: float, b: float) -> tuple[float, float]:
    both = a + b
    mean = trials * (a / both)
    return mean, np.sqrt(mean * (b / both) * ((both + trials) / (both + 1)))


@kernel()
def _terms(trials: float, a: float, b: float) -> tuple[Floats, Floats, Floats]:
    """Blocks of values that cover the range: their centres, unnormalised masses, and widths.

    Each term follows from the last by their ratio, so no gamma function of a huge number is
    needed. Blocks are single values unless the range is thousands wide.
    """
    if b == 0:
        return np.full(1, trials), np.ones(1), np.ones(1)
    # A shape below 1 shrinks the standard deviation, but not the reach of the tail.
    centre, scale = _moments(trials, max(a, 1.0), max(b, 1.0))
    first = max(np.floor(centre - _REACH * (scale + 1)), 0.0)
    last = min(np.ceil(centre + _REACH * (scale + 1)), trials)
    room = int(min(last - first + 1, 4 * _REACH * _RESOLUTION + 80 * _RESOLUTION))
    values, mass, widths = np.empty(room), np.empty(room), np.empty(room)
    values[0], mass[0], widths[0] = first, 1.0, 1.0
    value, term, start, used = first, 1.0, first + 1, 1
    while start <= last:
        width = 1 + 2 * np.floor(min(start, trials - start, scale) / (2 * _RESOLUTION))
        following = start + (width - 1) / 2
        k = (value + following - 1) / 2
        ratio = (trials - k) / (k + 1) * ((k + a) / ((trials - k - 1) + b))
        term *= ratio if following - value == 1 else ratio ** (following - value)
        if term > 1e100:
            mass[:used] /= term
            term = 1.0
        values[used], mass[used], widths[used] = following, term * width, width
        value, start, used = following, start + width, used + 1
    return values[:used], mass[:used], widths[:used]
