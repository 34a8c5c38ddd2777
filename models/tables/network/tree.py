"""The contexts that a network meets in a set of cells, indexed for its kernels.

A layer is one node with its first d parents. A context is one combination of those parents and of
the target's coarser bin. A pair is a context together with a branch, the target's own bin. Each
pair's prior mean is the probability of the pair above it, which has one parent fewer.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.network.search import Node

# Every Dirichlet parameter is at least this, so that its logs stay finite.
SMALLEST_CONCENTRATION = 1e-10
# Up to this many cells, a fit's draws hold every conditional probability.
MAX_CELLS_DRAWN_WHOLE = 1_000


class Pairs(NamedTuple):
    """The tree as arrays. Pairs and contexts are numbered layer by layer.

    Attributes
    ----------
    first_pair, first_context
        Where each layer starts, and where the last ends.
    depth
        Each layer's number of parents.
    context
        Each pair's context.
    above
        The pair above each pair. At depth 0 it is `len(context)` plus a position in `even`.
    even
        The prior means at depth 0.
    leaf
        Each cell's deepest pair at each node, shape (cells, nodes).
    """

    first_pair: Ints
    first_context: Ints
    depth: Ints
    context: Ints
    above: Ints
    even: Floats
    leaf: NDArray[np.int32]


class ContextTree:
    """The pairs that some cells pass through.

    Attributes
    ----------
    pairs
        The tree.
    rows
        The number of rows in each pair.
    shared
        The pairs that have more than one row.
    """

    def __init__(self, nodes: Sequence[Node], codes: Ints, counts: Ints) -> None:
        self.nodes = nodes
        self._contexts: list[Ints] = []
        self._pairs: list[Ints] = []
        none = np.empty(0, dtype=np.int64)
        context_of, above, rows = [none], [none], [none]
        first_pair, first_context, depths, even = [0], [0], [], [np.empty(0)]
        leaf = np.empty((len(codes), len(nodes)), dtype=np.int32)
        for n, node in enumerate(nodes):
            level, split = codes[:, node.target.key], node.target.even_split
            context, branch = node.target.trunk[level], node.target.branch[level]
            # Marked as negative until the number of pairs is known.
            pair = -1 - (sum(map(len, even)) + context * split.shape[1] + branch)
            even.append(split.ravel())
            for depth, (size, bins) in enumerate(_steps(node, codes)):
                contexts, context = np.unique(context * size + bins, return_inverse=True)
                pairs, example, own = np.unique(
                    context * split.shape[1] + branch, return_index=True, return_inverse=True
                )
                self._contexts.append(contexts)
                self._pairs.append(pairs)
                context_of.append(first_context[-1] + context[example])
                above.append(pair[example])
                rows.append(np.bincount(own, counts).astype(np.int64))
                depths.append(depth)
                pair = first_pair[-1] + own
                first_pair.append(first_pair[-1] + len(pairs))
                first_context.append(first_context[-1] + len(contexts))
            leaf[:, n] = pair
        upward = np.concatenate(above)
        self.pairs = Pairs(
            np.array(first_pair),
            np.array(first_context),
            np.array(depths, dtype=np.int64),
            np.concatenate(context_of),
            np.where(upward < 0, first_pair[-1] - 1 - upward, upward),
            np.concatenate(even),
            leaf,
        )
        self.rows = np.concatenate(rows)
        self.shared = np.flatnonzero(self.rows > 1)

    def paths(self, codes: Ints) -> tuple[Ints, Ints, Floats]:
        """The context and the pair of any cells at each layer, or -1 where the tree has none.

        Also the prior mean of each at depth 0. All three have shape (cells, layers).
        """
        shape = len(codes), len(self._pairs)
        contexts, pairs = np.empty(shape, dtype=np.int64), np.empty(shape, dtype=np.int64)
        even = np.empty(shape)
        for number, node in enumerate(self.nodes):
            level, split = codes[:, node.target.key], node.target.even_split
            branch = node.target.branch[level]
            for layer, context in self.walk(number, codes):
                first = self.pairs.first_context[layer]
                contexts[:, layer] = np.where(context < 0, -1, first + context)
                pairs[:, layer] = self.find(layer, context * split.shape[1] + branch)
                even[:, layer] = split[node.target.trunk[level], branch]
        return contexts, pairs, even

    def walk(self, number: int, codes: Ints) -> Iterator[tuple[int, Ints]]:
        """Each layer of one node, and the position within it of each cell's context, or -1."""
        node = self.nodes[number]
        first = sum(len(earlier.parents) + 1 for earlier in self.nodes[:number])
        context = node.target.trunk[codes[:, node.target.key]]
        for layer, (size, bins) in enumerate(_steps(node, codes), first):
            context = _find(self._contexts[layer], context * size + bins)
            yield layer, context

    def find(self, layer: int, places: Ints) -> Ints:
        """The pairs at these flat positions of a layer's (context, branch) grid, or -1."""
        pair = _find(self._pairs[layer], places)
        return np.where(pair < 0, -1, self.pairs.first_pair[layer] + pair)


class Layer(NamedTuple):
    """One layer, with a row for every context that some cells meet and a column for every branch.

    Attributes
    ----------
    name
        Its node and depth, as "2_1".
    context
        Each cell's row.
    example
        One cell of each row.
    above
        For each row, a row of the layer above, or at depth 0 of the target's `even_split`.
    """

    name: str
    context: Ints
    example: Ints
    above: Ints


def layers_of(node: Node, number: int, codes: Ints) -> Iterator[Layer]:
    """The layers of the node with this number, over some cells."""
    above = node.target.trunk[codes[:, node.target.key]]
    for depth, (size, bins) in enumerate(_steps(node, codes)):
        _, example, context = np.unique(above * size + bins, return_index=True, return_inverse=True)
        yield Layer(f"{number}_{depth}", context, example, above[example])
        above = context


def dims_of(layer: Layer) -> tuple[str, str]:
    """The dims of a layer's variable, whose name is "log_p_" and then the layer's."""
    return f"context_{layer.name}", f"branch_{layer.name.split('_')[0]}"


def draw_log_dirichlet(shape: Floats, rng: np.random.Generator) -> Floats:
    """Along the last axis. Gamma(a) = Gamma(a + 1) U^(1/a) keeps a tiny a in logs."""
    logs = np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape
    return np.asarray(log_softmax(logs, axis=-1))


def drawn_whole(table: Table) -> bool:
    """Whether the table is small enough for draws to hold every conditional probability."""
    return math.prod(table.shape) <= MAX_CELLS_DRAWN_WHOLE


def _steps(node: Node, codes: Ints) -> Iterator[tuple[int, Ints | int]]:
    """What each depth adds to the context: a number of bins, and each cell's bin."""
    yield 1, 0
    for parent in node.parents:
        yield parent.size, parent.bins[codes[:, parent.key]]


def _find(ordered: Ints, wanted: Ints) -> Ints:
    position = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    return np.where(ordered[position] == wanted, position, -1)
