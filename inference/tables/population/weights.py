"""Survey weights, as the number of unsampled members that each sampled one stands for.

A record of weight w was sampled at the rate 1 / w. If a cell's records arrive at the rate mu, its
unsampled members therefore arrive at the rate mu (E[w | cell] - 1), whatever else the weights vary
with. The one record of a unique cell says little about that mean, unless the keys fix the weight.
So the mean is estimated from all records, by a regression of the weight on the keys.

The regression is a product of factors, added a term at a time. A term's factors are shrunk towards
1 as random effects (Buhlmann's credibility), and it enters only if it raises the marginal
likelihood. The cells themselves are tried last, so they keep what the keys did not explain.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.data.resolution import Term, position_in, resolutions, size_of
from rarecast.models.tables.data.table import Table

# The variance within a group over that between groups, which acts as a prior number of records.
_SHRINKAGE = np.geomspace(1e-3, 1e4, 22)[:, None]
_LEAST_GAIN = 3.0
_MOST_STEPS, _MOST_GROUPS = 30, 100_000
_ROUNDING = 1e-10
# Records that share both cell and weight with another, before that is taken as a rule.
_REPEATS_THAT_CONVINCE = 10


class _Regression(NamedTuple):
    """The mean weight of any cell is `scale` times its factors, and `occupied` has the others'."""

    scale: float
    factors: list[tuple[Term, Floats]]
    occupied: Floats


_FITTED: WeakKeyDictionary[Table, _Regression] = WeakKeyDictionary()


def unsampled_ratio(table: Table, population: float, codes: Ints) -> Floats:
    """For each of these cells, the members of the population left out per record sampled."""
    if table.weights is None or not weights_vary(table):
        return np.full(len(codes), (population - table.sample_size) / table.sample_size)
    if table not in _FITTED:
        _FITTED[table] = _regress(table, table.weights)
    scale, factors, occupied = _FITTED[table]
    weight = np.full(len(codes), scale)
    for term, factor in factors:
        weight *= factor[position_in(term, codes)]
    position = table.find(codes)
    weight = np.where(position < 0, weight, occupied[position])
    return np.asarray(np.maximum(weight * (population / table.weights.sum()) - 1, 0))


def weights_vary(table: Table) -> bool:
    """Whether the table has weights whose means differ between its cells."""
    if table.weights is None:
        return False
    means = table.weights / table.counts
    return bool(np.ptp(means) > _ROUNDING * means.max())


def _regress(table: Table, weights: Floats) -> _Regression:
    counts, squares = table.counts, table.weight_squares
    scale, own = weights.sum() / table.sample_size, weights / counts
    if squares is None:
        # Format 1 kept no squares, and took each cell at its own mean weight.
        return _Regression(scale, [], own)

    parts = [part for ladder in resolutions(table) for part in ladder]
    terms: list[Term] = [(part,) for part in parts]
    fitted, factors = np.full(len(counts), scale), list[tuple[Term, Floats]]()
    while terms and len(factors) < _MOST_STEPS:
        errors = _Errors(counts, weights / fitted, squares / fitted**2)
        term = max(terms, key=lambda term: errors.explained(position_in(term, table.codes))[0])
        groups = position_in(term, table.codes)
        gain, factor = errors.explained(groups, size_of(term))
        if gain < _LEAST_GAIN:
            break
        factor *= weights.sum() / (counts @ (fitted * factor[groups]))
        fitted *= factor[groups]
        factors.append((term, factor))
        wider = [(*term, part) for part in parts if all(part.key != p.key for p in term)]
        terms += [t for t in wider if size_of(t) <= _MOST_GROUPS and set(t) not in map(set, terms)]

    repeats = table.sample_size - len(counts)
    if repeats >= min(_REPEATS_THAT_CONVINCE, table.sample_size // 10) and np.allclose(
        squares, weights * own, rtol=_ROUNDING, atol=0
    ):
        return _Regression(scale, factors, own)
    errors = _Errors(counts, weights / fitted, squares / fitted**2)
    gain, factor = errors.explained(np.arange(len(counts)))
    return _Regression(scale, factors, fitted * factor if gain >= _LEAST_GAIN else fitted)


class _Errors:
    """The records' weights over their fitted means, less 1, from their sums in each cell."""

    def __init__(self, counts: Ints, sums: Floats, squares: Floats) -> None:
        self._counts, self._sums, self._records = counts, sums - counts, float(counts.sum())
        # Rounding is counted as noise, so that an exact fit leaves nothing more to explain.
        self._squares = (squares - 2 * sums + counts).sum() + _ROUNDING * self._records
        alone = self._sums[counts == 1]
        fourth = (alone**4).sum() / max(len(alone), 1)
        self._excess_kurtosis = max(fourth / (self._squares / self._records) ** 2 - 3, 0)

    def explained(self, groups: Ints, size: int = 0) -> tuple[float, Floats]:
        """The log Bayes factor of random effects for these groups of cells, and their factors."""
        records, sums = (np.bincount(groups, x, size) for x in (self._counts, self._sums))
        n, s = records[records > 0], sums[records > 0]
        left = 1 - (s**2 / (n + _SHRINKAGE)).sum(1) / self._squares
        gains = -self._records / 2 * np.log(left) - np.log1p(n / _SHRINKAGE).sum(1) / 2
        # A few extreme weights in small groups would pass for effects, as would a few chance ties.
        gain = gains.max() / (1 + self._excess_kurtosis * np.mean(1 / n) / 2)
        factors = 1 + sums / (records + _SHRINKAGE[gains.argmax()])
        return min(gain, (self._records - len(n)) / 2), factors
