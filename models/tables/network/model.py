"""The network model: the chain rule, with each conditional shrunk towards a simpler one."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Self, override

import numpy as np

from rarecast.models.errors import InputError, choose
from rarecast.models.frames import names
from rarecast.models.tables.data.resolution import resolutions
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.model import Prior, RateModel, log_normal_prior
from rarecast.models.tables.network.search import Node, learn_structure
from rarecast.models.tables.network.tree import ContextTree

if TYPE_CHECKING:
    import pymc as pm


class Network(RateModel):
    """Each key is predicted from a few earlier ones, its parents, taken one at a time.

    ::

        log a[key, d] ~ Normal(1, 2)
        p(key | d parents) ~ Dirichlet(a[key, d] * p(key | the first d - 1 of them))
        total ~ Exponential(mean n)
        rate[cell] = total * product over keys of p(key | all its parents)
        counts[cell] ~ Poisson(rate[cell]), or a Poisson number of clumps

    An ordinal key is predicted in steps, from coarse bins to its levels. Fitting touches the
    occupied cells only, so the table may be of any size. `Stack` pools several networks.

    Parameters
    ----------
    table
        The counts.
    parents
        The structure, such as ``{"marital": ["sex"], "income": ["marital", "age"]}``. A parent
        is a key listed earlier or one not listed. By default the structure is learned.
    prior
        "learned", as above, or another mean and sd of log a.
    clumps
        Whether rows may come in clumps that share a cell.

    Examples
    --------
    >>> import rarecast as rc
    >>> table = rc.Table.from_frame(rc.datasets.adult()[:500], ["sex", "race", "marital"])
    >>> fit = rc.fit(rc.Network(table, clumps=False), random_seed=1, progressbar=False)
    """

    def __init__(
        self,
        table: Table,
        *,
        parents: Mapping[str, str | Iterable[str]] | None = None,
        prior: Prior = "learned",
        clumps: bool = True,
    ) -> None:
        super().__init__(table, prior, clumps)
        self.log_concentration = self.prior_values = log_normal_prior(prior)
        self.parents = None if parents is None else _checked_parents(table, parents)
        # Which of the orders of the keys a learned structure follows.
        self.variant = 0

    @override
    def declare(self) -> "pm.Model":
        """The model in PyMC, given its structure. `cell` runs over all cells in lexical order."""
        from rarecast.models.tables.network.graph import declare

        return declare(self)

    @cached_property
    def nodes(self) -> list[Node]:
        """The structure: what is predicted from what, in the order of the chain rule."""
        if self.parents is None:
            return learn_structure(self.table, self.variant)
        ladders = dict(zip(self.table.keys, resolutions(self.table), strict=True))
        parents = {key: () for key in self.table.keys if key not in self.parents} | self.parents
        return [
            Node(target, tuple(ladders[parent][0] for parent in given if ladders[parent]))
            for key, given in parents.items()
            for target in reversed(ladders[key])
        ]

    @cached_property
    def tree(self) -> ContextTree:
        """The contexts that the occupied cells meet."""
        return ContextTree(self.nodes, self.table.codes, self.table.counts)

    @override
    def coords(self) -> dict[str, list[str]]:
        return {"layer": self.layer_names()}

    def layer_names(self) -> list[str]:
        """Such as "income | marital, age", for each node at each number of parents."""
        return [
            " | ".join(filter(None, [node.target.name(self.table), ", ".join(given[:depth])]))
            for node in self.nodes
            for given in [[parent.name(self.table) for parent in node.parents]]
            for depth in range(len(given) + 1)
        ]

    @override
    def on_table(self, table: Table, **changes: object) -> Self:
        network = super().on_table(table, **changes)
        network.variant = self.variant
        return network

    @override
    def options(self, table: Table) -> dict[str, object]:
        parents = self.parents and {
            key: tuple(parent for parent in given if parent in table.keys)
            for key, given in self.parents.items()
            if key in table.keys
        }
        return super().options(table) | {"parents": parents}

    @override
    def facts(self) -> dict[str, object]:
        if self.parents is None and "nodes" not in vars(self):
            return {"structure": "to be learned", **super().facts()}
        deepest = np.cumsum([len(node.parents) + 1 for node in self.nodes]) - 1
        structure = "; ".join(self.layer_names()[layer] for layer in deepest)
        return {"structure": structure, **super().facts()}


def _checked_parents(table: Table, parents: object) -> dict[str, tuple[str, ...]]:
    if not isinstance(parents, Mapping):
        raise InputError(f"parents must be a dict from keys to lists of keys, not {parents!r}.")
    checked: dict[str, tuple[str, ...]] = {}
    for key, given in parents.items():
        for parent in names(given):
            if choose("key", parent, table.keys) in parents and parent not in checked:
                raise InputError(
                    f"{parent!r} is a parent of {key!r} but is not listed before it. "
                    "List each key after its parents, with no cycle."
                )
        checked[choose("key", key, table.keys)] = tuple(dict.fromkeys(names(given)))
    return checked
