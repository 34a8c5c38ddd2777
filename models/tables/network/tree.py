"""The contexts that a network meets in a set of cells, indexed for its kernels.

A layer is one node with its first d parents. A context is one combination of those parents and of
the target's coarser bin. A pair is a context together with a branch, the target's own bin. Each
pair's prior mean is the probability of the pair above it, which has one parent fewer.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.network.search import Node, distinct

# Every Dirichlet parameter is at least this, so that its logs stay finite.
SMALLEST_CONCENTRATION = 1e-10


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
        Each cell's deepest pair at each node, shape (nodes, cells).
    """

    first_pair: Ints
    first_context: Ints
    depth: Ints
    context: Ints
    above: Ints
    even: Floats
    leaf: Ints


class Layer(NamedTuple):
    """One layer, with a row for every context that some cells meet and a column for every branch.

    Attributes
    ----------
    name, dims
        Of its variable, such as "log_p_2_1" for the third node given its first parent.
    context
        Each cell's row.
    above
        For each row, a row of the layer above, or at depth 0 of the target's `even_split`.
    bins, size
        Each row's bin of the parent that this layer adds, and that parent's number of bins.
    """

    name: str
    dims: tuple[str, str]
    context: Ints
    above: Ints
    bins: Ints
    size: int


def layers_of(node: Node, number: int, codes: Ints) -> Iterator[Layer]:
    """The layers of the node with this number, over some cells."""
    context = node.target.trunk[codes[:, node.target.key]]
    for depth, parent in enumerate((None, *node.parents)):
        size, bins = (parent.size, parent.bins[codes[:, parent.key]]) if parent else (1, 0)
        rows, context = distinct(context * size + bins)
        dims = f"context_{number}_{depth}", f"branch_{number}"
        yield Layer(f"log_p_{number}_{depth}", dims, context, *np.divmod(rows, size), size)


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
        first_pair, first_context, even = [0], [0], [np.empty(0)]
        leaf = np.empty((len(nodes), len(codes)), dtype=np.int64)
        for number, node in enumerate(nodes):
            level, split = codes[:, node.target.key], node.target.even_split
            width, branch = split.shape[1], node.target.branch[level]
            # Marked as negative until the number of pairs is known.
            pair = -1 - (sum(map(len, even)) + node.target.trunk[level] * width + branch)
            even.append(split.ravel())
            for layer in layers_of(node, number, codes):
                pairs, own = distinct(layer.context * width + branch)
                self._contexts.append(layer.above * layer.size + layer.bins)
                self._pairs.append(pairs)
                context_of.append(first_context[-1] + pairs // width)
                above.append(np.empty_like(pairs))
                above[-1][own], pair = pair, first_pair[-1] + own
                rows.append(np.bincount(own, counts).astype(np.int64))
                first_pair.append(first_pair[-1] + len(pairs))
                first_context.append(first_context[-1] + len(layer.above))
            leaf[number] = pair
        upward = np.concatenate(above)
        self.pairs = Pairs(
            np.array(first_pair),
            np.array(first_context),
            np.array([d for node in nodes for d in range(len(node.parents) + 1)], dtype=np.int64),
            np.concatenate(context_of),
            np.where(upward < 0, first_pair[-1] - 1 - upward, upward),
            np.concatenate(even),
            leaf,
        )
        self.rows = np.concatenate(rows)
        self.shared = np.flatnonzero(self.rows > 1)

    def walk(self, number: int, codes: Ints) -> Iterator[tuple[int, Layer, Ints]]:
        """One node's layers over any cells, with each row's position in the tree's layer, or -1."""
        node = self.nodes[number]
        first = sum(len(earlier.parents) + 1 for earlier in self.nodes[:number])
        known = np.arange(len(node.target.even_split))
        for index, layer in enumerate(layers_of(node, number, codes), first):
            known = _find(self._contexts[index], known[layer.above] * layer.size + layer.bins)
            yield index, layer, known

    def find(self, index: int, places: Ints) -> Ints:
        """The pairs at these flat positions of a layer's (context, branch) grid, or -1."""
        return _find(self._pairs[index], places, self.pairs.first_pair[index])


def _find(ordered: Ints, wanted: Ints, first: int = 0) -> Ints:
    position = np.minimum(ordered.searchsorted(wanted), len(ordered) - 1)
    return np.where(ordered[position] == wanted, first + position, -1)
