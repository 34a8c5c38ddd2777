"""The clump layer's part of a Gibbs sweep, which is the same over any model of the rates.

Given the rates, the three parameters move by Metropolis with the clumps summed out. Each count is
then split into a number of clumps. Those numbers are Poisson(rho * rate), so the model underneath
is updated just as it would be with no clumps.
"""

import math

import numpy as np

from rarecast.inference.tables.samplers.random_steps import count_tables
from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.tables import variates
from rarecast.models.tables.clumps import model as clumps
from rarecast.models.tables.clumps.model import LOWER, MAX_EXACT_COUNT, UPPER, ClumpSizes
from rarecast.models.tables.variates import INNER, LEAN, Stream, stream_of

_REMEMBERED = 30
# About this many multiplications a sweep go to proposals.
_EFFORT = 40_000
_FEWEST_PROPOSALS, _FEWEST_IF_EVIDENT, _MOST_PROPOSALS = 2, 6, 9
_EVIDENT_LOG_TWINS = -3.5


class ClumpSteps:
    """One chain's clump parameters, and the sizes of clumps that they imply.

    `evident` says whether the data showed clumps in the latest sweeps of tuning. Their parameters
    then trade against the rates, so they take more proposals and settle more slowly.
    """

    def __init__(self, counts: Ints, remnants: Floats, rng: np.random.Generator) -> None:
        self._counts, self._remnants, self._rng = counts, remnants, rng
        self._shared = np.flatnonzero(counts > 1)
        self._shared_counts = counts[self._shared]
        self._largest = clumps.largest_exact(counts)
        effort = self._shared_counts.clip(max=MAX_EXACT_COUNT).sum() + self._largest**3 // 30
        self._affordable = int(_EFFORT // (effort + 1))
        splitting = 2e-7 * len(self._shared) + 2e-6 * np.count_nonzero(counts > MAX_EXACT_COUNT)
        self.cost = float(1e-4 + splitting + 1e-10 * self._largest**3)  # as `RateSampler.cost`
        self._past = rng.uniform([-6, -1, LOWER[2]], [0, 0, UPPER[2]], (_REMEMBERED, 3))
        self._sweeps, self._slope, self.evident = 0, 0.0, False
        self.parameters = self._past[0].copy()
        self.sizes = clumps.clump_sizes(self.parameters, self._largest, remnants)

    def step(
        self, rates: Floats, scale_prior: tuple[float, float], tuning: bool
    ) -> tuple[Ints, float]:
        """Move the parameters. Returns each cell's clumps, and a number to scale all rates by."""
        old, rates, rng = self.sizes, rates[self._shared], self._rng
        fewest = _FEWEST_IF_EVIDENT if self.evident else _FEWEST_PROPOSALS
        _move(
            self.parameters,
            (self._past, self._slope),
            min(max(self._affordable, fewest), _MOST_PROPOSALS),
            self._sweeps,
            (self._remnants, np.empty((3, len(old.twins))), old.v, old.bell, np.empty(3)),
            (len(self._counts) - len(rates), self._shared_counts, rates, old.rho),
            scale_prior,
            stream_of(rng),
        )
        self.sizes = clumps.clump_sizes(self.parameters, self._largest, self._remnants)
        if tuning:
            self._past[:-1], self._past[-1] = self._past[1:].copy(), self.parameters
            self._slope = 1 - self.sizes.rho
            self.evident = bool(self._past[-10:, 0].min() > _EVIDENT_LOG_TWINS)
        self._sweeps += 1
        split, scale = np.ones_like(self._counts), old.rho / self.sizes.rho
        split[self._shared] = split_counts(self.sizes, self._shared_counts, scale * rates, rng)
        return split, scale


@kernel(**LEAN)
def _move(
    parameters: Floats,
    tuned: tuple[Floats, float],
    proposals: int,
    sweep: int,
    room: tuple[Floats, Floats, Floats, Floats, Floats],
    cells: tuple[int, Ints, Floats, float],
    scale_prior: tuple[float, float],
    stream: Stream,
) -> None:
    """Metropolis on `parameters`, in place.

    Every third proposal redraws one parameter from its prior, which is near the posterior where
    there are no clumps. The others are steps of a random size: mostly along the difference of two
    states met in tuning (ter Braak and Vrugt's differential evolution), or else in one parameter.

    The data fix the rate of clumps, rho * rate, far better than either part. So the rates are
    scaled along with each proposal to hold it still, and exp(-rho * sum of rates) drops out.

    They also fix rho, which leaves a narrow ridge: the log of the twins rises by about 1 - rho for
    each unit of the spread's square. Proposals are sheared by that `slope`, which keeps volumes.
    """
    past, slope = tuned
    (remnants, nodes, v, bell, proposed), (uniques, counts, rates, rho) = room, cells
    current = -np.inf
    for attempt in range(proposals + 1):
        turn = sweep * proposals + attempt
        one = int(variates.uniform(stream) * len(past))
        other = int(variates.uniform(stream) * len(past))
        size, along = variates.uniform(stream), variates.uniform(stream) < 0.7
        squares = math.exp(2 * past[one, 1]) - math.exp(2 * past[other, 1])
        for i in range(3):
            x = parameters[i]
            if attempt and turn % 3 and along:
                x += 1.5 * size * (past[one, i] - past[other, i] - (i == 0) * slope * squares)
            elif attempt and turn % 3 and i == one % 3:
                x += (10.0, 1.0, 5.0)[i] * size * size * size * variates.normal(stream)
            elif attempt and not turn % 3 and i == turn // 3 % 3 == 1:
                x = clumps.SPREAD_MEAN + clumps.SPREAD_SD * variates.normal(stream)
            elif attempt and not turn % 3 and i == turn // 3 % 3:
                x = LOWER[i] + size * (UPPER[i] - LOWER[i])
            proposed[i] = x
        proposed[0] += slope * (math.exp(2 * proposed[1]) - math.exp(2 * parameters[1]))
        inside = True
        for i in range(3):
            inside = inside and LOWER[i] < proposed[i] < UPPER[i]
        if not inside:
            continue
        _, own_rho, dispersion = clumps.fill_sizes(proposed, remnants, nodes, v, bell)
        scale = rho / own_rho
        density = scale_prior[0] * math.log(scale) - scale_prior[1] * scale
        density += uniques * math.log(scale * v[1])
        density += clumps.sum_log_q(bell, dispersion, counts, rates, scale)
        before, after = parameters[1] - clumps.SPREAD_MEAN, proposed[1] - clumps.SPREAD_MEAN
        log_prior = (before * before - after * after) / (2 * clumps.SPREAD_SD * clumps.SPREAD_SD)
        log_ratio = density - current + (log_prior if turn % 3 else 0.0)
        if math.isfinite(density) and log_ratio > -variates.exponential(stream):
            current = density
            for i in range(3):
                parameters[i] = proposed[i]


def split_counts(sizes: ClumpSizes, counts: Ints, rates: Floats, rng: np.random.Generator) -> Ints:
    """Draw the number of clumps in cells of these counts and rates."""
    split = np.empty_like(counts)
    _split(sizes.bell, sizes.dispersion, counts, rates, split, stream_of(rng))
    return split


@kernel(**LEAN)
def _split(
    bell: Floats, dispersion: float, counts: Ints, rates: Floats, split: Ints, stream: Stream
) -> None:
    for cell in range(len(counts)):
        if counts[cell] > MAX_EXACT_COUNT:
            split[cell] = count_tables(counts[cell], rates[cell] / dispersion, stream)
        else:
            split[cell] = count_clumps(bell, counts[cell], rates[cell], stream)


@kernel(**INNER)
def count_clumps(bell: Floats, count: int, rate: float, stream: Stream) -> int:
    """The number of clumps among `count` rows: t, with probability bell[count, t] rate^t / q."""
    left, power = variates.uniform(stream) * clumps.q(bell, count, rate), 1.0
    for t in range(1, count):
        power *= rate
        left -= bell[count, t] * power
        if left < 0:
            return t
    return count
