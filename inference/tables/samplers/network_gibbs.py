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
from collections.abc import Iterator
from typing import override

import numpy as np
import xarray as xr

from rarecast.inference.samplers.chains import as_tree
from rarecast.inference.tables.samplers.random_steps import adapted, count_tables
from rarecast.inference.tables.samplers.rate_sampler import RateSampler
from rarecast.models.arrays import Array, Floats, Ints, kernel
from rarecast.models.tables import variates
from rarecast.models.tables.clumps.model import log_rising
from rarecast.models.tables.data.cells import every_cell
from rarecast.models.tables.network.model import Network
from rarecast.models.tables.network.tree import SMALLEST_CONCENTRATION, Layer, Pairs
from rarecast.models.tables.variates import INNER, LEAN, Stream, stream_of

# Up to this many cells, a fit's draws hold every conditional probability.
MAX_CELLS_DRAWN_WHOLE = 1_000


class NetworkGibbs(RateSampler):
    """One chain of a network."""

    def __init__(self, model: Network, rng: np.random.Generator) -> None:
        self._model, self._pairs, self._rng = model, model.tree.pairs, rng
        layers, self._cells = len(self._pairs.depth), math.prod(model.table.shape)
        self.cost = 5e-8 * float(model.tree.rows.clip(max=6).sum())
        self._concentration = np.exp(rng.normal(model.log_concentration[0], 1, layers))
        self._steps = np.full(layers, 0.5)
        self._customers = model.tree.rows
        self._probability = draw_down(self._pairs, self._customers, self._concentration, rng)
        self.total = float(model.table.sample_size)
        self.rates = cell_rates(self._pairs.leaf, self._probability, self.total)

    @override
    def sweep(self, counts: Ints, exposure: float, gain: float) -> None:
        model, pairs, rng = self._model, self._pairs, self._rng
        learning = self._concentration, self._steps, model.log_concentration, gain
        self._customers = seat_up(pairs, counts, self._probability, learning, rng)
        self._probability = draw_down(pairs, self._customers, self._concentration, rng)
        self.total = rng.standard_gamma(1 + counts.sum()) / (1 / model.expected_size + exposure)
        self.rates = cell_rates(pairs.leaf, self._probability, self.total)

    @override
    def scale_prior(self) -> tuple[float, float]:
        return 1.0, self.total / self._model.expected_size

    @override
    def state(self) -> dict[str, Array]:
        """The concentrations, and the customers of each pair that has more than one row.

        The probabilities can be drawn again from these, which are far fewer.
        """
        customers = self._customers[self._model.tree.shared]
        return {
            "log_concentration": np.log(self._concentration),
            "customers": customers.astype(np.min_scalar_type(self._model.table.sample_size)),
        }

    @override
    def values_per_draw(self, whole: bool) -> int:
        if whole and self._cells <= MAX_CELLS_DRAWN_WHOLE:
            return 3 * self._cells
        return len(self._model.tree.shared) // 2  # customers are small numbers, and count for half

    @override
    def gather(self, draws: dict[str, Array], whole: bool, rng: np.random.Generator) -> xr.DataTree:
        model, customers = self._model, draws.pop("customers")
        if not model.nodes:
            del draws["log_concentration"]
            return as_tree(draws, dims={}, coords={})
        dims: dict[str, tuple[str, ...]] = {"log_concentration": ("layer",)}
        if not whole or self._cells > MAX_CELLS_DRAWN_WHOLE:
            seating = xr.DataArray(customers, dims=("chain", "draw", "pair"))
            seating.encoding = {"zlib": True, "complevel": 1} if seating.size else {}
            idata = as_tree(draws, dims=dims, coords=model.coords())
            idata["seating"] = xr.Dataset({"customers": seating})
            return idata
        concentration = np.exp(np.concatenate(draws["log_concentration"]))
        seated = with_lone_rows(model, np.concatenate(customers))
        codes = every_cell(model.table.shape)
        for number in range(len(model.nodes)):
            for layer, log_p in conditionals(model, number, codes, seated, concentration, rng):
                draws[layer.name] = log_p.reshape(*customers.shape[:2], *log_p.shape[1:])
                dims[layer.name] = layer.dims
        return as_tree(draws, dims=dims, coords=model.coords())


def with_lone_rows(model: Network, shared: Array) -> Ints:
    """The customers of all pairs, from those of the pairs with more than one row."""
    customers = np.ones((len(shared), len(model.tree.rows) + 1), dtype=shared.dtype)
    customers[:, model.tree.shared], customers[:, -1] = shared, 0
    return customers


def conditionals(
    model: Network,
    number: int,
    codes: Ints,
    customers: Ints,
    concentration: Floats,
    rng: np.random.Generator,
) -> Iterator[tuple[Layer, Floats]]:
    """Draw one node's log probabilities, (draws, contexts, branches), in these cells' contexts."""
    p = model.nodes[number].target.even_split[None]
    for index, layer, known in model.tree.walk(number, codes):
        pair = model.tree.find(index, known[:, None] * p.shape[2] + np.arange(p.shape[2]))
        prior = concentration[:, index, None, None] * p[:, layer.above] + SMALLEST_CONCENTRATION
        log_p = variates.draw_log_dirichlet(prior + customers[:, pair], rng)
        p = np.exp(log_p)
        yield layer, log_p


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
        move = steps[layer] * variates.normal(stream)
        b = a * math.exp(move)

        # The Dirichlet-multinomial likelihood at b, over that at a.
        log_ratio = -move * (math.log(a) + move / 2 - prior[0]) / (prior[1] * prior[1])
        for pair in own:
            crowd[context[pair]] += customers[pair]
            mean = probability[above[pair]]
            log_ratio += _log_rising_ratio(b * mean, a * mean, move, customers[pair])
        for restaurant in range(pairs.first_context[layer], pairs.first_context[layer + 1]):
            log_ratio -= _log_rising_ratio(b, a, move, crowd[restaurant])
        moved = log_ratio > -variates.exponential(stream)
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
            probability[pair] = variates.gamma(stream, a * mean + customers[pair])
            whole[context[pair]] += probability[pair]
            unseen[context[pair]] -= mean
        for restaurant in range(pairs.first_context[layer], pairs.first_context[layer + 1]):
            if unseen[restaurant] > 1e-14:
                whole[restaurant] += variates.gamma(stream, a * unseen[restaurant])
        for pair in own:
            probability[pair] /= whole[context[pair]]


def cell_rates(leaf: Ints, probability: Floats, total: float) -> Floats:
    """The chain rule."""
    return np.asarray(total * probability.take(leaf).prod(axis=0))
