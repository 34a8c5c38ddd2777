"""A Gibbs sampler for `Network`, in the Chinese restaurant form of Teh et al. (2006).

A context is a restaurant, and its rows are customers. Customers of one branch share tables, and
each table is one customer of the restaurant above, which has a parent fewer. A sweep goes up and
then down the layers of every node:

up
    With the layer's own probabilities summed out, move its concentration a by Metropolis. Then
    seat its customers, and send the tables up.
down
    Draw each context's probabilities from Dirichlet(a * those above + customers).

Only branches that hold rows are drawn one by one. The others of a context are drawn as one, since
a sum of Dirichlet components is a Dirichlet component. So the cost follows the occupied cells.
"""

import math

import numpy as np

from rarecast.inference.tables.samplers.random_steps import adapted, count_tables
from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.tables.clumps.model import log_rising
from rarecast.models.tables.network.model import Network
from rarecast.models.tables.network.tree import Pairs
from rarecast.models.tables.variates import (
    INNER,
    LEAN,
    Stream,
    exponential,
    gamma,
    normal,
    stream_of,
)


class NetworkGibbs:
    """One chain, as a `RateSampler`."""

    def __init__(self, model: Network, rng: np.random.Generator) -> None:
        self._model, self._pairs, self._rng = model, model.tree.pairs, rng
        layers = len(self._pairs.depth)
        self._concentration = np.exp(rng.normal(model.log_concentration[0], 1, layers))
        self._steps = np.full(layers, 0.5)
        self._customers = model.tree.rows
        self._probability = draw_down(self._pairs, self._customers, self._concentration, rng)
        self.total = float(model.table.sample_size)
        self.rates = cell_rates(self._pairs.leaf, self._probability, self.total)

    def sweep(self, counts: Ints, exposure: float, gain: float) -> None:
        """Update every parameter, given that `counts` are Poisson(`exposure` * rates)."""
        model, pairs, rng = self._model, self._pairs, self._rng
        learning = self._concentration, self._steps, model.log_concentration, gain
        self._customers = seat_up(pairs, counts, self._probability, learning, rng)
        self._probability = draw_down(pairs, self._customers, self._concentration, rng)
        self.total = rng.standard_gamma(1 + counts.sum()) / (1 / model.expected_size + exposure)
        self.rates = cell_rates(pairs.leaf, self._probability, self.total)

    def scale_prior(self) -> tuple[float, float]:
        """(a, b) such that multiplying all rates by u multiplies the prior by u^a exp(-b u)."""
        return 1.0, self.total / self._model.expected_size

    def scale(self, u: float) -> None:
        """Multiply all rates by u."""
        self.rates, self.total = u * self.rates, u * self.total

    def state(self) -> dict[str, Floats | Ints]:
        """The concentrations, and the customers of each pair that has more than one row.

        The probabilities can be drawn again from these, which are far fewer.
        """
        customers = self._customers[self._model.tree.shared]
        return {
            "log_concentration": np.log(self._concentration),
            "customers": customers.astype(np.min_scalar_type(self._model.table.sample_size)),
        }


def seat_up(
    pairs: Pairs,
    counts: Ints,
    probability: Floats,
    learning: tuple[Floats, Floats, tuple[float, float], float],
    rng: np.random.Generator,
) -> Ints:
    """Each pair's customers.

    `learning` has the concentrations, their steps, their prior and the gain of tuning. The
    concentrations move in place, unless their steps are 0.
    """
    customers = np.zeros(len(probability), dtype=np.int64)
    crowd = np.zeros(pairs.first_context[-1], dtype=np.int64)
    _seat(pairs, counts, probability, *learning, customers, crowd, stream_of(rng))
    return customers[: len(pairs.context)]


@kernel(**LEAN)
def _seat(
    pairs: Pairs,
    counts: Ints,
    probability: Floats,
    concentration: Floats,
    steps: Floats,
    prior: tuple[float, float],
    gain: float,
    customers: Ints,
    crowd: Ints,
    stream: Stream,
) -> None:
    for node in range(len(pairs.leaf)):
        for cell in range(len(counts)):
            customers[pairs.leaf[node, cell]] += counts[cell]

    context, above = pairs.context, pairs.above
    for layer in range(len(concentration) - 1, -1, -1):
        own = range(pairs.first_pair[layer], pairs.first_pair[layer + 1])
        a = concentration[layer]
        move = steps[layer] * normal(stream)
        b = a * math.exp(move)

        # The Dirichlet-multinomial likelihood at b, over that at a.
        log_ratio = -move * (math.log(a) + move / 2 - prior[0]) / (prior[1] * prior[1])
        for pair in own:
            crowd[context[pair]] += customers[pair]
            mean = probability[above[pair]]
            log_ratio += _log_rising_ratio(b * mean, a * mean, move, customers[pair])
        for restaurant in range(pairs.first_context[layer], pairs.first_context[layer + 1]):
            log_ratio -= _log_rising_ratio(b, a, move, crowd[restaurant])
        moved = log_ratio > -exponential(stream)
        concentration[layer] = a = b if moved else a
        steps[layer] = adapted(steps[layer], moved, gain)

        for pair in own:
            tables = 1
            if customers[pair] > 1 and pairs.depth[layer] > 0:
                tables = count_tables(customers[pair], a * probability[above[pair]], stream)
            customers[above[pair]] += tables


@kernel(**INNER)
def _log_rising_ratio(b: float, a: float, log_b_over_a: float, n: int) -> float:
    """The log of b (b + 1) ... (b + n - 1) over the same of a."""
    if n == 1:
        return log_b_over_a
    if n > 16:
        return log_rising(b, float(n)) - log_rising(a, float(n))
    top = bottom = 1.0
    for i in range(1, n):
        top, bottom = top * (b + i), bottom * (a + i)
    return log_b_over_a + math.log(top / bottom)


def draw_down(
    pairs: Pairs, customers: Ints, concentration: Floats, rng: np.random.Generator
) -> Floats:
    """Each pair's probability within its context, followed by `pairs.even`."""
    probability = np.concatenate([np.empty(len(pairs.context)), pairs.even])
    whole, unseen = np.zeros(pairs.first_context[-1]), np.ones(pairs.first_context[-1])
    _draw(pairs, customers, concentration, probability, whole, unseen, stream_of(rng))
    return probability


@kernel(**LEAN)
def _draw(
    pairs: Pairs,
    customers: Ints,
    concentration: Floats,
    probability: Floats,
    whole: Floats,
    unseen: Floats,
    stream: Stream,
) -> None:
    context, above = pairs.context, pairs.above
    for layer in range(len(concentration)):
        a = concentration[layer]
        own = range(pairs.first_pair[layer], pairs.first_pair[layer + 1])
        for pair in own:
            mean = probability[above[pair]]
            probability[pair] = gamma(stream, a * mean + customers[pair])
            whole[context[pair]] += probability[pair]
            unseen[context[pair]] -= mean
        for restaurant in range(pairs.first_context[layer], pairs.first_context[layer + 1]):
            if unseen[restaurant] > 1e-14:
                whole[restaurant] += gamma(stream, a * unseen[restaurant])
        for pair in own:
            probability[pair] /= whole[context[pair]]


def cell_rates(leaf: Ints, probability: Floats, total: float) -> Floats:
    """The chain rule."""
    return np.asarray(total * probability.take(leaf).prod(axis=0))
