"""Rows that come in clumps which share a cell: a daily flight, a repeated order.

A row has Poisson(y) twins in the sample, and log y is normal, on a grid of nodes. But a share of
the rows, exp(`log_solitary`), are in remnants: clumps cut short at a uniform point, like a flight
that is withdrawn in the middle of a month. Their y is anything from 0 to the mean. With

    v[j] = E[Poisson(j - 1; y)]     the chance that a row's clump has j rows in the sample,
    rho  = sum of v[j] / j          the number of clumps per row,

a cell of rate mu holds Poisson(mu v[j] / j) clumps of size j. Its count f then has probability
exp(-rho mu) q(f), where q(0) = 1 and q(f) = (mu / f) sum_j v[j] q(f - j) (Panjer's recursion).
Everything is on the scale of the sample, so a fit serves any population size.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, pdtrc

from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.tables.variates import INNER, LEAN

PARAMETERS = ("log_twins", "log_twin_spread", "log_solitary")
# The priors are uniform between these, except that the second is normal below its upper bound.
# Half of the first's range means no clumps to speak of, as in most surveys of people. The second
# expects whole clumps to be of like sizes, since the remnants supply the small ones.
LOWER = np.array([-20.7, -np.inf, -6.9])
UPPER = np.array([6.9, 1.3, -0.7])
SPREAD_MEAN, SPREAD_SD = -0.5, 0.5

# The fractions of the mean that remnants keep, over their probabilities. The rest keep nothing.
_EDGES = np.geomspace(1e-3, 1, 11)
REMNANTS = np.array([(_EDGES[1:] + _EDGES[:-1]) / 2, np.diff(_EDGES)])

NODES = np.linspace(-4, 4, 65)
NODE_WEIGHTS = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()

# The recursion is quadratic in f. Above this count, q is that of the negative binomial with the
# same mean and the same number of clumps.
MAX_EXACT_COUNT = 128
NEWTON_STEPS = 5
_MOST_DRAWN_IN_A_CELL = 64


class ClumpSizes(NamedTuple):
    """What follows from one value of the three parameters.

    Attributes
    ----------
    solitary
        The probability that y = 0.
    twins, weight
        The other values of y, and their probabilities.
    v, rho
        As in the module's description.
    bell
        q(f) is the sum over t of `bell[f, t]` mu^t, and each term is the part with t clumps.
    dispersion
        Variance over mean, less one, of the negative binomial.
    """

    solitary: float
    twins: Floats
    weight: Floats
    v: Floats
    rho: float
    bell: Floats
    dispersion: float


def largest_exact(counts: Ints) -> int:
    """How far the recursion must reach for these counts."""
    return int(counts[counts <= MAX_EXACT_COUNT].max(initial=1))


def clump_sizes(parameters: Floats, largest: int, remnants: Floats) -> ClumpSizes:
    """The sizes at `parameters`, in the order of `PARAMETERS`, for counts up to `largest`."""
    nodes, v, bell = room_for_sizes(largest, remnants)
    solitary, rho, dispersion = fill_sizes(parameters, remnants, nodes, v, bell)
    return ClumpSizes(solitary, nodes[0], nodes[1], v, rho, bell, dispersion)


def room_for_sizes(largest: int, remnants: Floats) -> tuple[Floats, Floats, Floats]:
    """The `nodes`, `v` and `bell` that `fill_sizes` writes to."""
    nodes = np.empty((3, len(NODES) + remnants.shape[1]))
    return nodes, np.empty(largest + 1), np.zeros((largest + 1, largest + 1))


@kernel(**LEAN, fastmath={"contract", "reassoc"})
def fill_sizes(
    parameters: Floats, remnants: Floats, nodes: Floats, v: Floats, bell: Floats
) -> tuple[float, float, float]:
    """The arrays of `clump_sizes` in place, and its `solitary`, `rho` and `dispersion`."""
    typical, spread = math.exp(parameters[0]), math.exp(parameters[1])
    solitary = share = math.exp(parameters[2])
    twins, weight, poisson, rho = nodes[0], nodes[1], nodes[2], 0.0
    for node in range(len(twins)):
        if node < len(NODES):
            y = typical * math.exp(spread * (NODES[node] - spread / 2))
            weight[node] = (1 - share) * NODE_WEIGHTS[node]
        else:
            y = typical * remnants[0, node - len(NODES)]
            weight[node] = share * remnants[1, node - len(NODES)]
            solitary -= weight[node]
        twins[node], poisson[node] = y, weight[node] * math.exp(-y)
        rho -= weight[node] * math.expm1(-y) / y
    rho += solitary

    v[0], bell[0, 0] = 0.0, 1.0
    for f in range(1, len(v)):
        chance, step = solitary if f == 1 else 0.0, 1 / f
        for node in range(len(twins)):
            chance += poisson[node]
            poisson[node] *= twins[node] * step
        v[f], row = chance, bell[f, 1:]
        for t in range(f):
            row[t] = 0.0
        for j in range(1, f + 1):
            part, rest = v[j] * step, bell[f - j]
            for t in range(f - j + 1):
                row[t] += part * rest[t]

    # A negative binomial has log(1 + d) / d clumps per row. Solve for u = log(1 + d).
    target = max(-math.log(rho), 1e-9)
    u = 2 * target
    for _ in range(NEWTON_STEPS):
        u -= (math.log(math.expm1(u) / u) - target) / (-1 / math.expm1(-u) - 1 / u)
    return solitary, rho, math.expm1(u)


@kernel(**INNER)
def log_rising(a: float, n: float) -> float:
    """The log of a (a + 1) ... (a + n - 1)."""
    if n <= 8:
        product = 1.0
        for i in range(int(n)):
            product *= a + i
        return math.log(product)
    if a > 1e5:
        # Stirling's series, since a difference of two huge log-gammas has no digits left.
        return (a - 0.5) * math.log1p(n / a) + n * (math.log(a + n) - 1) - n / (12 * a * (a + n))
    return math.lgamma(a + n) - math.lgamma(a)


@kernel(**INNER)
def q(bell: Floats, count: int, rate: float) -> float:
    """q(count), for a count that the recursion reaches."""
    total = 0.0
    for t in range(count, -1, -1):
        total = total * rate + bell[count, t]
    return total


@kernel(**LEAN)
def sum_log_q(bell: Floats, dispersion: float, counts: Ints, rates: Floats, scale: float) -> float:
    """The sum of log q over cells whose rates are `scale * rates`."""
    total, log_odds = 0.0, -math.log1p(1 / dispersion)
    for cell in range(len(counts)):
        f, rate = counts[cell], scale * rates[cell]
        if f <= MAX_EXACT_COUNT:
            total += math.log(q(bell, f, rate))
        else:
            total += log_rising(rate / dispersion, float(f)) - math.lgamma(f + 1.0) + f * log_odds
    return total


@kernel(**LEAN)
def to_next_row_rates(
    parameters: Floats,
    remnants: Floats,
    nodes: Floats,
    v: Floats,
    bell: Floats,
    counts: Ints,
    rates: Floats,
) -> None:
    """Replace each rate by that at which further rows join the cell: (f + 1) q(f + 1) / q(f).

    `parameters` and `rates` have a row for each draw.
    """
    for draw in range(len(parameters)):
        dispersion = fill_sizes(parameters[draw], remnants, nodes, v, bell)[2]
        for cell in range(len(counts)):
            f, rate = counts[cell], rates[draw, cell]
            ratio = q(bell, f + 1, rate) / q(bell, f, rate) if f < MAX_EXACT_COUNT else np.nan
            beyond = (rate + f * dispersion) / (1 + dispersion)
            rates[draw, cell] = (f + 1) * ratio if math.isfinite(ratio) else beyond


class Arrivals:
    """The clumps that reach a new sample, or that missed the sample and reach the rest.

    Parameters
    ----------
    unsampled
        For the rest of the population, its members per sampled record.

    Attributes
    ----------
    per_rate
        The mean number of such clumps in a cell of rate 1.
    """

    def __init__(self, sizes: ClumpSizes, unsampled: float | None = None) -> None:
        ratio = unsampled or 1.0
        self._means = ratio * sizes.twins
        clumps = sizes.weight / sizes.twins * (np.exp(-sizes.twins) if unsampled else 1.0)
        self._several = clumps * pdtrc(1, self._means)
        self.per_rate = float(ratio * sizes.solitary - clumps @ np.expm1(-self._means))
        self._further = float(clumps @ (self._means + np.expm1(-self._means)))

    def rows_in(self, clumps: Ints, rng: np.random.Generator) -> Ints:
        """Draw the number of rows in cells that hold these numbers of clumps."""
        whole = self._several.sum()
        several = rng.binomial(clumps, min(whole / self.per_rate, 1.0))
        if not several.any():
            return clumps
        drawn = np.minimum(several, _MOST_DRAWN_IN_A_CELL)
        means = rng.choice(self._means, drawn.sum(), p=self._several / whole)
        # The second row of a clump comes at a gamma time, and the rest are Poisson after it.
        second = gammaincinv(2, rng.random(len(means)) * pdtrc(1, means))
        further = 1 + rng.poisson((means - second).clip(0))
        sums = np.bincount(np.arange(len(clumps)).repeat(drawn), further, len(clumps))
        # In a crowded cell, the clumps that were drawn stand for all, in mean and in variance.
        mean = self._further / whole
        sums = several * mean + np.sqrt(several / drawn.clip(1)) * (sums - drawn * mean)
        return np.asarray(clumps + np.maximum(np.rint(sums), several), dtype=np.int64)
