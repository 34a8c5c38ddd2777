"""What draws of a network say of the cells' rates.

A network has a probability for every branch of every context, far too many to keep. But given the
customers of each pair they are plain Dirichlet draws, so a large fit keeps the customers and draws
the probabilities when asked. A small one keeps the probabilities, and seats customers when asked.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import xarray as xr

from rarecast.inference.samplers.chains import as_tree
from rarecast.inference.tables.rates.member import Member
from rarecast.inference.tables.samplers import network_gibbs
from rarecast.inference.tables.samplers.clump_steps import split_counts
from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.tables.clumps.model import largest_exact
from rarecast.models.tables.loglinear.design import every_cell
from rarecast.models.tables.network.model import Network
from rarecast.models.tables.network.tree import (
    SMALLEST_CONCENTRATION,
    Layer,
    Pairs,
    dims_of,
    draw_log_dirichlet,
    drawn_whole,
    layers_of,
)

_MOST_BRANCHES_AT_ONCE = 5_000_000


class NetworkMember(Member):
    """A draw holds the concentrations, and either the customers or the probabilities."""

    model: Network
    _averaged = 100
    sampler = network_gibbs.NetworkGibbs

    @staticmethod
    def sweep_cost(model: Network) -> float:
        """Roughly the seconds that a sweep takes. It is reckoned so that a seed repeats a run."""
        return 5e-8 * float(model.tree.rows.clip(max=6).sum())

    @staticmethod
    def values_per_draw(model: Network, *, whole: bool) -> int:
        """The numbers that a draw keeps. Customers are small, and count for half."""
        if whole and drawn_whole(model.table):
            return 3 * int(np.prod(model.table.shape))
        return len(model.tree.shared) // 2

    @staticmethod
    def gather(
        model: Network, draws: dict[str, Floats], rng: np.random.Generator, *, whole: bool
    ) -> xr.DataTree:
        """The chains' states. With `whole`, a small table's are those of `model.pymc_model`."""
        customers = draws.pop("customers")
        shape, dims = customers.shape[:2], {"log_concentration": ("layer",)}
        concentration = np.exp(draws["log_concentration"]).reshape(shape[0] * shape[1], -1)
        draws = {name: values for name, values in draws.items() if values.size}
        coords = {"layer": model.layer_names()}
        if not (whole and drawn_whole(model.table)) and model.nodes:
            idata = as_tree(draws, dims=dims, coords=coords)
            seating = xr.DataArray(customers, dims=("chain", "draw", "pair"))
            if seating.size:
                seating.encoding = {"zlib": True, "complevel": 1}
            idata["seating"] = xr.Dataset({"customers": seating})
            return idata

        seated = _with_lone_rows(model, customers.reshape(len(concentration), -1))
        codes, whole_dims = every_cell(model.table.shape), {}
        for number in range(len(model.nodes)):
            for layer, log_p in _conditionals(model, number, codes, seated, concentration, rng):
                draws[f"log_p_{layer.name}"] = log_p.reshape(*shape, *log_p.shape[1:])
                whole_dims[f"log_p_{layer.name}"] = dims_of(layer)
        return as_tree(draws, dims={**dims, **whole_dims}, coords=coords)

    def occupied_rates(self, draw: int, rng: np.random.Generator) -> Floats:
        """The chain rule, on probabilities that were kept or are drawn now."""
        pairs = self.model.tree.pairs
        if self._keeps_customers:
            customers = self._customers(draw)
            probability = network_gibbs.draw_down(pairs, customers, self._concentration[draw], rng)
        else:
            probability = self._kept_probabilities[draw]
        return network_gibbs.cell_rates(pairs.leaf, probability, self.total[draw])

    def moments(self, codes: Ints, draws: Ints, *, leave_one_out: bool) -> tuple[Floats, Floats]:
        """With the probabilities summed out, given the customers."""
        tree = self.model.tree
        paths, both = tree.paths(codes), np.empty((2, len(draws), len(codes)))
        for i, draw in enumerate(draws):
            seated = self._customers(draw), self._concentration[draw]
            both[:, i] = _moments(tree.pairs, *paths, *seated, leave_one_out)
        return both[0] * self.total[draws, None], both[1]

    def draw_cells(self, draw: int, size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Split the rows node by node."""
        codes, counts = np.zeros((1, len(self.table.keys)), dtype=np.int64), np.array([size])
        seated = self._customers(draw)[None], self._concentration[draw][None]
        for number, (target, _) in enumerate(self.model.nodes):
            step, parts = _MOST_BRANCHES_AT_ONCE // target.even_split.shape[1] + 1, []
            for first in range(0, len(counts), step):
                some = codes[first : first + step]
                *_, (layer, log_p) = _conditionals(self.model, number, some, *seated, rng)
                p = np.exp(log_p[0, layer.context])
                split = rng.multinomial(counts[first : first + step], p / p.sum(1, keepdims=True))
                cell, branch = np.nonzero(split)
                some = some[cell]
                bins = (target.bins[some[:, target.key]] + branch).clip(max=target.size - 1)
                some[:, target.key] = target.first_level[bins]
                parts.append((some, split[cell, branch]))
            codes, counts = map(np.concatenate, zip(*parts, strict=True))
        possible = ~self.table.impossible(codes)
        return codes[possible], counts[possible]

    def _customers(self, draw: int) -> Ints:
        if self._keeps_customers:
            return _with_lone_rows(self.model, self._kept_customers[draw])
        return np.asarray(self._seated[draw])

    @cached_property
    def _keeps_customers(self) -> bool:
        return "seating" in self.idata

    @cached_property
    def _concentration(self) -> Floats:
        if not self.model.nodes:
            return np.empty((self.count, 0))
        return np.asarray(np.exp(self.values("log_concentration")))

    @cached_property
    def _kept_customers(self) -> Ints:
        return np.asarray(self.values("customers", "seating"))

    @cached_property
    def _kept_probabilities(self) -> Floats:
        """The probability of each pair of the tree, in the form that `draw_down` gives."""
        tree, table = self.model.tree, self.table
        pairs, codes = tree.paths(table.codes)[1].T, every_cell(table.shape)
        occupied = np.ravel_multi_index(tuple(table.codes.T), table.shape)
        probability = np.tile(np.append(np.empty(len(tree.rows)), tree.pairs.even), (self.count, 1))
        columns = iter(pairs)
        for number, node in enumerate(tree.nodes):
            branch = node.target.branch[table.codes[:, node.target.key]]
            for layer in layers_of(node, number, codes):
                pair, cell = np.unique(next(columns), return_index=True)
                log_p = self.values(f"log_p_{layer.name}")
                probability[:, pair] = np.exp(log_p[:, layer.context[occupied[cell]], branch[cell]])
        return probability

    @cached_property
    def _seated(self) -> list[Ints]:
        """Customers for each draw, drawn given its probabilities."""
        pairs, rng, seated = self.model.tree.pairs, np.random.default_rng(0), []
        no_learning = np.zeros(len(pairs.depth)), (0.0, 1.0), 0.0
        for draw, probability in enumerate(self._kept_probabilities):
            counts = self.table.counts
            if (law := self.law(draw, largest_exact(counts))) is not None:
                counts = split_counts(law, counts, self.occupied_rates(draw, rng), 1.0, rng)
            a = self._concentration[draw]
            seated.append(network_gibbs.seat_up(pairs, counts, probability, a, *no_learning, rng))
        return seated


def _with_lone_rows(model: Network, shared: Floats | Ints) -> Ints:
    """The customers of all pairs, from those of the pairs with more than one row."""
    customers = np.ones((*shared.shape[:-1], len(model.tree.rows)), dtype=np.int64)
    customers[..., model.tree.shared] = shared
    return customers


def _conditionals(
    model: Network,
    number: int,
    codes: Ints,
    customers: Ints,
    concentration: Floats,
    rng: np.random.Generator,
) -> Iterator[tuple[Layer, Floats]]:
    """Draw one node's log probabilities, (draws, contexts, branches), in these cells' contexts."""
    tree, node = model.tree, model.nodes[number]
    p, width = node.target.even_split[None], node.target.even_split.shape[1]
    layers = zip(layers_of(node, number, codes), tree.walk(number, codes), strict=True)
    for layer, (index, context) in layers:
        pair = tree.find(index, context[layer.example, None] * width + np.arange(width))
        prior = concentration[:, index, None, None] * p[:, layer.above] + SMALLEST_CONCENTRATION
        log_p = draw_log_dirichlet(prior + np.where(pair < 0, 0, customers[:, pair]), rng)
        p = np.exp(log_p)
        yield layer, log_p


@kernel()
def _moments(
    tree: Pairs,
    contexts: Ints,
    pairs: Ints,
    even: Floats,
    customers: Ints,
    concentration: Floats,
    leave_one_out: bool,
) -> tuple[Floats, Floats]:
    """Each cell's mean probability, and its variance over that mean squared.

    Given the one above, a pair's probability is Beta, with mean (c + a above) / (n + a) for c of
    the context's n customers. A row that is left out takes its customer from the deepest layer,
    and one from the layer above with the chance that it sat alone.
    """
    depth, layers = tree.depth, len(concentration)
    # The extra entry, at index -1, stands for a context that the tree lacks.
    crowd = np.zeros(tree.first_context[-1] + 1)
    for pair, context in enumerate(tree.context):
        crowd[context] += customers[pair]

    means, spreads = np.ones(len(pairs)), np.zeros(len(pairs))
    own, prior, removed = np.empty(layers), np.empty(layers), np.empty(layers)
    for cell in range(len(pairs)):
        for layer in range(layers):
            own[layer] = customers[pairs[cell, layer]] if pairs[cell, layer] >= 0 else 0
            removed[layer] = 0.0
        for attempt in range(1 + leave_one_out):
            if attempt:
                gone = 1.0
                for layer in range(layers - 1, -1, -1):
                    removed[layer] = gone if own[layer] else 0.0
                    alone = prior[layer] / (prior[layer] + max(own[layer] - 1, 0.0))
                    gone = gone * alone if depth[layer] else 1.0
            product = ratio = mean = square = 1.0
            for layer in range(layers):
                if depth[layer] == 0:
                    mean, square = even[cell, layer], even[cell, layer] ** 2
                a, c = concentration[layer], own[layer] - removed[layer]
                n = crowd[contexts[cell, layer]] - removed[layer] + a
                prior[layer] = a * mean
                square = (c * (c + 1) + (2 * c + 1) * a * mean + a * a * square) / (n * (n + 1))
                mean = (c + a * mean) / n
                if layer == layers - 1 or depth[layer + 1] == 0:
                    product, ratio = product * mean, ratio * square / mean**2
            means[cell], spreads[cell] = product, min(max(ratio - 1, 0.0), 1e200)
    return means, spreads
