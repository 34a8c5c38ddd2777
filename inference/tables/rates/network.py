"""What draws of a network say of the cells' rates.

A network has a probability for every branch of every context, far too many to keep. But given the
customers of each pair they are plain Dirichlet draws, so a large fit keeps the customers and draws
the probabilities when asked. A small one keeps the probabilities, and seats customers when asked.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import override

import numpy as np

from rarecast.inference.tables.rates.member import Member
from rarecast.inference.tables.samplers import network_gibbs
from rarecast.inference.tables.samplers.clump_steps import split_counts
from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.clumps.model import largest_exact
from rarecast.models.tables.data.cells import every_cell
from rarecast.models.tables.network.model import Network
from rarecast.models.tables.network.search import distinct
from rarecast.models.tables.variates import deal

# Of one layer: a pair's customers, its context's plus the concentration, and the concentration.
type _Seating = tuple[Floats, Floats, Floats]


class NetworkMember(Member):
    """A draw holds the concentrations, and either the customers or the probabilities."""

    averaged = 100
    sampler = network_gibbs.NetworkGibbs
    model: Network

    @override
    def occupied_rates(self, draw: int, rng: np.random.Generator) -> Floats:
        pairs = self.model.tree.pairs
        if self._keeps_customers:
            customers = self._customers[draw].astype(np.int64)
            probability = network_gibbs.draw_down(pairs, customers, self._concentration[draw], rng)
        else:
            probability = self._kept_probabilities[draw]
        return network_gibbs.cell_rates(pairs.leaf, probability, self.total[draw])

    @override
    def mean_rates(self, codes: Ints, draws: Ints, *, leave_one_out: bool = False) -> Floats:
        """With the probabilities summed out, given the customers.

        A row that is left out takes its customer from the deepest layer, and one from the layer
        above with the chance that it sat alone.
        """
        rates = np.tile(self.total[draws], (len(codes), 1))
        for path, even, layers in self._paths(codes, draws):
            means, gone = _beta_means(even, layers), np.ones(1)
            for depth in reversed(range(len(layers) if leave_one_out else 0)):
                (c, n, a), above = layers[depth], means[depth]
                removed = gone * (c > 0)
                layers[depth] = c - removed, n - removed, a
                gone = gone * a * above / (a * above + np.maximum(c - 1, 0))
            rates *= (_beta_means(even, layers) if leave_one_out else means)[-1][path]
        return np.ascontiguousarray(rates.T)

    @override
    def spread(self, codes: Ints, draws: Ints) -> Floats:
        ratio = np.ones((len(codes), len(draws)))
        for path, even, layers in self._paths(codes, draws):
            means, square = _beta_means(even, layers), even**2
            for (c, n, a), above in zip(layers, means, strict=False):
                square = (c * (c + 1) + (2 * c + 1) * a * above + a * a * square) / (n * (n + 1))
            ratio *= (square / means[-1] ** 2)[path]
        return (ratio.T - 1).clip(0, 1e200)

    def _paths(self, codes: Ints, draws: Ints) -> Iterator[tuple[Ints, Floats, list[_Seating]]]:
        """For each node: each cell's path of layers, and each path's prior mean and seating."""
        tree = self.model.tree
        for number, (target, _) in enumerate(tree.nodes):
            steps, width = list(tree.walk(number, codes)), target.even_split.shape[1]
            deepest = steps[-1][1].context * width + target.branch[codes[:, target.key]]
            leaves, path = distinct(deepest)
            (row, branch), layers = np.divmod(leaves, width), []
            for index, layer, known in reversed(steps):
                context = np.where(known < 0, -1, tree.pairs.first_context[index] + known)[row]
                pair = tree.find(index, known[row] * width + branch)
                a = self._concentration[draws, index]
                own, crowd = self._customers.T[pair][:, draws], self._crowds.T[context][:, draws]
                layers.append((own.astype(float), crowd + a, a))
                row = layer.above[row]
            yield path, target.even_split[row, branch, None], layers[::-1]

    def every_share(self, rng: np.random.Generator) -> Floats:
        """Every cell's share, (draws, cells), from the kept probabilities alone."""
        codes = every_cell(self.table.shape)
        counts = self.table.counts_at(codes)
        rates = self.total[:, None] * ~self.table.impossible(codes)
        for number, (target, _) in enumerate(self.model.nodes):
            *_, (_, layer, _) = self.model.tree.walk(number, codes)
            branch = target.branch[codes[:, target.key]]
            rates *= np.exp(self.values(layer.name)[:, layer.context, branch])
        drawn = np.array([self.intensities(d, counts, own, rng) for d, own in enumerate(rates)])
        return np.asarray(drawn / drawn.sum(1, keepdims=True))

    @override
    def draw_cells(self, draw: int, size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Split the rows node by node."""
        codes, counts = np.zeros((1, len(self.table.keys)), dtype=np.int64), np.array([size])
        seated = self._customers[[draw]], self._concentration[[draw]]
        for number, (target, _) in enumerate(self.model.nodes):
            *_, (layer, log_p) = network_gibbs.conditionals(self.model, number, codes, *seated, rng)
            cell, branch, counts = deal(counts, layer.context, np.exp(log_p[0]), rng)
            codes = codes.T.take(cell, axis=1).T
            bins = np.minimum(target.bins[codes[:, target.key]] + branch, target.size - 1)
            codes[:, target.key] = target.first_level[bins]
        possible = ~self.table.impossible(codes)
        return codes[possible], counts[possible]

    @cached_property
    def _keeps_customers(self) -> bool:
        return "seating" in self.idata

    @cached_property
    def _concentration(self) -> Floats:
        if not self.model.nodes:
            return np.empty((self.count, 0))
        return np.asarray(np.exp(self.values("log_concentration")))

    @cached_property
    def _kept_probabilities(self) -> Floats:
        """The probability of each pair of the tree, in the form that `draw_down` gives."""
        tree, codes = self.model.tree, every_cell(self.table.shape)
        probability = np.tile(np.append(np.empty(len(tree.rows)), tree.pairs.even), (self.count, 1))
        for number in range(len(tree.nodes)):
            for index, layer, known in tree.walk(number, codes):
                log_p = self.values(layer.name)
                pair = tree.find(index, known[:, None] * log_p.shape[2] + range(log_p.shape[2]))
                probability[:, pair[pair >= 0]] = np.exp(log_p[:, pair >= 0])
        return probability

    @cached_property
    def _customers(self) -> Ints:
        """Shape (draws, pairs), as kept or drawn given the probabilities. A last pair has none."""
        if self._keeps_customers:
            return network_gibbs.with_lone_rows(self.model, self.values("customers", "seating"))
        pairs, rng, seated = self.model.tree.pairs, np.random.default_rng(0), []
        for draw, probability in enumerate(self._kept_probabilities):
            counts = self.table.counts
            if (sizes := self.clump_sizes(draw, largest_exact(counts))) is not None:
                counts = split_counts(sizes, counts, self.occupied_rates(draw, rng), rng)
            learning = self._concentration[draw], np.zeros(len(pairs.depth)), (0.0, 1.0), 0.0
            seated.append(network_gibbs.seat_up(pairs, counts, probability, learning, rng))
        return np.pad(seated, ((0, 0), (0, 1)))

    @cached_property
    def _crowds(self) -> Ints:
        """The customers of each context, and likewise none in a last one."""
        first = np.flatnonzero(np.diff(self.model.tree.pairs.context, prepend=-1, append=-1))
        return np.add.reduceat(self._customers, first, axis=1, dtype=self._customers.dtype)


def _beta_means(even: Floats, layers: list[_Seating]) -> list[Floats]:
    """A probability's prior mean, then its mean at each layer. Given the one above, it is Beta."""
    means = [even]
    for c, n, a in layers:
        means.append((c + a * means[-1]) / n)
    return means
