"""The clump layer's part of a Gibbs sweep, which is the same over any model of the rates.

Given the rates, the three parameters move by Metropolis with the clumps summed out. Each count is
then split into a number of clumps. Those numbers are Poisson(rho * rate), so the model underneath
is updated just as it would be with no clumps.
"""

import math

import numpy as np

from rarecast.inference.tables.samplers.random_steps import accepts, count_tables
from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.tables.clumps.model import (
    LOWER,
    MAX_EXACT_COUNT,
    SPREAD_SD,
    UPPER,
    ClumpSizes,
    clump_sizes,
    largest_exact,
    q,
    sum_log_q,
)

_REMEMBERED = 200
# About this many multiplications a sweep go to proposals.
_EFFORT = 40_000
_FEWEST_PROPOSALS, _MOST_PROPOSALS = 2, 8


class ClumpSteps:
    """One chain's clump parameters, and the sizes of clumps that they imply."""

    def __init__(self, counts: Ints, rng: np.random.Generator) -> None:
        self._counts, self._rng = counts, rng
        self._shared = np.flatnonzero(counts > 1)
        self._shared_counts = counts[self._shared]
        self._largest = largest_exact(counts)
        cost = self._shared_counts.clip(max=MAX_EXACT_COUNT).sum() + self._largest**3 // 30
        self._proposals = int(np.clip(_EFFORT // (cost + 1), _FEWEST_PROPOSALS, _MOST_PROPOSALS))
        self._past = rng.uniform([-6, -0.5, LOWER[2]], [0, 0.5, UPPER[2]], (_REMEMBERED, 3))
        self._sweeps = 0
        self.parameters = self._past[0].copy()
        self.sizes = clump_sizes(self.parameters, self._largest)

    def step(
        self, rates: Floats, scale_prior: tuple[float, float], tuning: bool
    ) -> tuple[Ints, float]:
        """Move the parameters. Returns each cell's clumps, and a number to scale all rates by."""
        uniques = len(self._counts) - len(self._shared)
        self.sizes, scale, shared_clumps = _step(
            self.parameters,
            self.sizes,
            self._past,
            self._proposals,
            (uniques, self._shared_counts, rates[self._shared]),
            scale_prior,
            self._rng,
        )
        if tuning:
            self._past[self._sweeps % _REMEMBERED] = self.parameters
            self._sweeps += 1
        clumps = np.ones_like(self._counts)
        clumps[self._shared] = shared_clumps
        return clumps, scale


@kernel()
def _step(
    parameters: Floats,
    sizes: ClumpSizes,
    past: Floats,
    proposals: int,
    cells: tuple[int, Ints, Floats],
    scale_prior: tuple[float, float],
    rng: np.random.Generator,
) -> tuple[ClumpSizes, float, Ints]:
    """Metropolis on `parameters`, in place, then a split of the counts above 1.

    The data fix the rate of clumps, rho * rate, far better than either part. So the rates are
    scaled along with each proposal to hold it still, and exp(-rho * sum of rates) drops out.
    """
    uniques, counts, rates = cells
    rho, largest, current = sizes.rho, len(sizes.v) - 1, -np.inf
    for attempt in range(proposals + 1):
        proposed = _propose(parameters, past, rng) if attempt else parameters
        if not _allowed(proposed):
            continue
        candidate = clump_sizes(proposed, largest) if attempt else sizes
        scale = rho / candidate.rho
        density = (
            -0.5 * (proposed[1] / SPREAD_SD) ** 2
            + scale_prior[0] * math.log(scale)
            - scale_prior[1] * scale
            + uniques * math.log(scale * candidate.v[1])
            + sum_log_q(candidate, counts, rates, scale)
        )
        if math.isfinite(density) and accepts(density - current, rng):
            sizes, current = candidate, density
            for i in range(3):
                parameters[i] = proposed[i]

    scale = rho / sizes.rho
    return sizes, scale, split_counts(sizes, counts, rates, scale, rng)


@kernel()
def split_counts(
    sizes: ClumpSizes, counts: Ints, rates: Floats, scale: float, rng: np.random.Generator
) -> Ints:
    """Draw the number of clumps in cells whose rates are `scale * rates`."""
    clumps, bell = np.empty(len(counts), dtype=np.int64), sizes.bell
    for cell in range(len(counts)):
        rate = scale * rates[cell]
        if counts[cell] > MAX_EXACT_COUNT:
            clumps[cell] = count_tables(counts[cell], rate / sizes.dispersion, rng)
        else:
            clumps[cell] = count_clumps(bell, counts[cell], rate, rng.random())
    return clumps


@kernel()
def _propose(parameters: Floats, past: Floats, rng: np.random.Generator) -> Floats:
    """A symmetric step, of a size chosen at random.

    Mostly it is along the difference of two states met in tuning, which follows the posterior's
    shape (ter Braak and Vrugt's differential evolution). Otherwise one parameter moves.
    """
    proposed, size = parameters.copy(), rng.random()
    if rng.random() < 0.6:
        one, other = int(rng.random() * len(past)), int(rng.random() * len(past))
        for i in range(3):
            proposed[i] += 1.2 * size * (past[one, i] - past[other, i])
    else:
        i = int(rng.random() * 3)
        proposed[i] += (10.0, 1.0, 5.0)[i] * size**3 * rng.standard_normal()
    return proposed


@kernel()
def _allowed(parameters: Floats) -> bool:
    inside = True
    for i in range(3):
        inside &= LOWER[i] < parameters[i] < UPPER[i]
    return inside


@kernel()
def count_clumps(bell: Floats, count: int, rate: float, uniform: float) -> int:
    """The number of clumps among `count` rows: t, with probability bell[count, t] rate^t / q."""
    left, power = uniform * q(bell, count, rate), 1.0
    for t in range(1, count):
        power *= rate
        left -= bell[count, t] * power
        if left < 0:
            return t
    return count
