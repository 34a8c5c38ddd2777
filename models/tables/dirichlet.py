"""The saturated model: Dirichlet cell probabilities and multinomial counts."""

import math
from collections.abc import Collection
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, override

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError, choose
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.model import Prior, TableModel, cell_labels

if TYPE_CHECKING:
    import pymc as pm
    from pytensor.tensor import TensorVariable as Tensor

_NAMED_PRIORS = ("trybula", "lidstone", "tiny")
_SMALLEST, _LARGEST = 1e-290, 1e12


def flattening_constant(prior: Prior, table: Table) -> float:
    """The prior count that every possible cell gets."""
    if isinstance(prior, str):
        constants = math.sqrt(table.sample_size) / table.size, 1.0, 1e-8
        return constants[_NAMED_PRIORS.index(choose("prior", prior, _NAMED_PRIORS))]
    if not isinstance(prior, Real) or not _SMALLEST <= prior <= _LARGEST:
        raise InputError(
            f"The prior must be 'trybula', 'lidstone', 'tiny' or a positive number up to "
            f"{_LARGEST:.0e}, not {prior!r}."
        )
    return float(prior)


class Dirichlet(TableModel):
    """The saturated model of Jones, "Posterior Distributions for Rare Events".

    ::

        p ~ Dirichlet(alpha, ..., alpha)
        counts ~ Multinomial(n, p)

    Its answers are closed forms at any table size. They depend on a cell only through its count,
    so it cannot rank the sample uniques: `Stack` can.

    Parameters
    ----------
    table
        The counts.
    prior
        The flattening constant alpha: "trybula" (sqrt(n) / K, for n records and K possible
        cells), "lidstone" (1), "tiny" (1e-8), or any positive number.

    Attributes
    ----------
    alpha
        The flattening constant as a number.
    """

    def __init__(self, table: Table, *, prior: str | float = "trybula") -> None:
        super().__init__(table)
        self.prior = prior
        self.alpha = self.prior_values = flattening_constant(prior, table)

    @override
    def declare(self) -> "pm.Model":
        """The model in PyMC. `cell` runs over the rows of `table.to_frame()`, then the empty cells.

        A sum of Dirichlet components is one, so the empty cells enter as one and nothing is lost.
        """
        import pymc as pm

        concentration, counts = self.pooled()
        with pm.Model(coords=self.coords()) as model:
            alpha = pm.Data("prior", self.alpha)
            observed = pm.Data("sample_count", counts, dims="cell")
            p = pm.Dirichlet("p", alpha * (concentration / self.alpha), dims="cell")
            # The multinomial, with its log-likelihood shared out so that a cell can be left out.
            pm.CustomDist(
                "counts",
                p,
                observed.sum(),
                logp=partial(_multinomial_by_cell, cells=len(counts)),
                random=_draw_multinomial,
                class_name="MultinomialByCell",
                dtype="int64",
                observed=observed,
                dims="cell",
            )
        return model

    @override
    def coords(self) -> dict[str, Collection[object]]:
        empty = ["empty cells"] * (self.table.size > len(self.table.counts))
        return {"cell": cell_labels(self.table, self.table.codes, *empty)}

    @override
    def options(self, table: Table) -> dict[str, object]:
        return {"prior": self.prior}

    @override
    def alternative_priors(self) -> dict[str, Prior]:
        return {name: name for name in _NAMED_PRIORS if name != self.prior}

    def pooled(self) -> tuple[Floats, Ints]:
        """Prior and sample counts of each occupied cell, then of any empty ones together."""
        counts = self.table.counts
        concentration = np.full(len(counts), self.alpha)
        if empty := self.table.size - len(counts):
            return np.append(concentration, self.alpha * empty), np.append(counts, 0)
        return concentration, counts

    @override
    def facts(self) -> dict[str, object]:
        return {"prior": self.prior, "flattening constant": f"{self.alpha:.4g}"}


def _multinomial_by_cell(count: "Tensor", p: "Tensor", n: "Tensor", *, cells: int) -> "Tensor":
    """A multinomial is independent Poisson counts, given that they add up to n."""
    import pymc as pm

    return pm.logp(pm.Poisson.dist(n * p), count) - pm.logp(pm.Poisson.dist(n), n) / cells


def _draw_multinomial(p: Floats, n: Ints, rng: np.random.Generator, size: Ints | None) -> Ints:
    return rng.multinomial(np.ravel(n)[0], p if size is None else np.broadcast_to(p, tuple(size)))
