"""Sums over a file's records of what the population says of each, with their intervals."""

from typing import NamedTuple, Self

import numpy as np

from rarecast.inference.tables.margins.counts import Counts
from rarecast.inference.tables.margins.population import Population
from rarecast.models.arrays import Floats, Ints


class Estimate(NamedTuple):
    """A posterior mean, and the ends of an equal-tailed 95% interval."""

    mean: float
    lower: float
    upper: float

    def __str__(self) -> str:
        return f"{self.mean:,.1f} (95% interval {self.lower:,.1f} to {self.upper:,.1f})"


class Totals(NamedTuple):
    """A file's population uniques, expected matches, and records whose F is below a threshold.

    `means` has shape (3,) and `draws` (3, draws). `p_unique` has a value for each pattern,
    and `p_rare` and `records` for each that could be rare.
    """

    means: Floats
    draws: Floats
    p_unique: Floats
    p_rare: Floats = np.empty(0)
    records: Ints = np.empty(0, np.int64)

    @classmethod
    def of(cls, population: Population, patterns: Ints, records: Ints, threshold: float) -> Self:
        """Of a file that has so many `records` with each pattern."""
        rng, parts, start = population.generator(), [], 0
        for block in population.counts(patterns):
            few = np.flatnonzero(block.sampled < max(threshold, 2))
            some, own = Counts(*(part[few] for part in block)), records[start + few]
            sizes, alone = some.simulate(rng), some.sampled == 1
            p_unique, p_rare = block.p_below(2), some.p_below(threshold)
            matches = Counts(*(part[alone] for part in some)).match_risk()
            means = [p_unique.sum(), matches.sum(), own @ p_rare]
            draws = [(sizes == 1).sum(0), (1 / sizes[alone]).sum(0), own @ (sizes < threshold)]
            parts.append((means, draws, p_unique, p_rare, own))
            start += len(block.sampled)
        columns = list(zip(*parts, strict=True))
        return cls(*(np.sum(c, axis=0) for c in columns[:2]), *map(np.concatenate, columns[2:]))

    def estimate(self, which: int) -> Estimate:
        """One of the three. For a count that is mostly 0, the interval stretches to the mean."""
        mean = float(self.means[which])
        lower, upper = np.quantile(self.draws[which], [0.025, 0.975], method="inverted_cdf")
        return Estimate(mean, float(min(lower, mean)), float(max(upper, mean)))
