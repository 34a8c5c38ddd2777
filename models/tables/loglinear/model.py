"""The hierarchical log-linear model."""

import math
from collections.abc import Iterable
from functools import cached_property
from itertools import combinations
from numbers import Integral
from typing import TYPE_CHECKING, override

import numpy as np
import pandas as pd

from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import names
from rarecast.models.tables.data.table import Table, beside
from rarecast.models.tables.dirichlet import flattening_constant
from rarecast.models.tables.loglinear.coefficients import (
    Coefficients,
    fit_proportionally,
    possible_cells,
)
from rarecast.models.tables.loglinear.design import MAX_DENSE_CELLS, MAX_TERMS, Design, refuse_past
from rarecast.models.tables.model import Prior, RateModel, log_normal_prior

if TYPE_CHECKING:
    import pymc as pm

_MOST_CYCLES = 1000
_MARGIN_TOLERANCE = 1e-12
_PRIORS = ("learned", "trybula", "lidstone", "tiny")


class LogLinear(RateModel):
    """A cell's rate is a product of factors, one for each term.

    ::

        log k[term] ~ Normal(1, 2)
        factor[term, its cell] ~ Gamma(k[term], k[term])
        rate[cell] = n / K * product over terms of factor[term, cell]
        counts[cell] ~ Poisson(rate[cell]), or a Poisson number of clumps

    A term that the data do not need learns a large k, which holds its factors near 1. An ordinal
    key also enters in ever coarser bins, so that neighbouring levels share strength.

    Parameters
    ----------
    table
        The counts.
    terms
        A number, for all terms of up to that many keys, or the terms themselves, such as
        ``[("age", "sex"), "region"]``. Every subset of a term is a term, and so is every key.
    prior
        "learned", as above, or another mean and sd of log k. Or the flattening constant of
        `Dirichlet`, which adds a count to every cell and smooths nothing: "trybula", "lidstone",
        "tiny" or a number.
    clumps
        Whether rows may come in clumps that share a cell. By default they may, except under a
        flattening constant.

    Attributes
    ----------
    terms
        The terms as given, each a tuple of keys.
    alpha
        The flattening constant as a number, or None.

    Examples
    --------
    >>> import rarecast as rc
    >>> table = rc.Table.from_frame(rc.datasets.adult()[:500], ["sex", "race", "marital"])
    >>> fit = rc.fit(rc.LogLinear(table, terms=2, clumps=False), random_seed=1, progressbar=False)
    """

    def __init__(
        self,
        table: Table,
        terms: int | Iterable[str | Iterable[str]] = 2,
        *,
        prior: Prior = "learned",
        clumps: bool | None = None,
    ) -> None:
        if isinstance(prior, str):
            choose("prior", prior, _PRIORS)
        learned = isinstance(prior, tuple | list) or prior == "learned"
        super().__init__(table, prior, learned if clumps is None else clumps)
        refuse_past(MAX_DENSE_CELLS, math.prod(table.shape), "cells")
        self.alpha = None if learned else flattening_constant(prior, table)
        self.log_shrinkage = log_normal_prior(prior if learned else "learned")
        self.prior_values = self.alpha or self.log_shrinkage
        self.order = int(terms) if isinstance(terms, Integral) else None
        self.terms = _checked_terms(table, terms)
        self.design = self.lay_out()

    @override
    def declare(self) -> "pm.Model":
        """The model in PyMC. `cell` runs over the possible cells in the order of `table.levels`."""
        from rarecast.models.tables.loglinear.graph import declare

        return declare(self)

    def maximum_likelihood(self) -> pd.DataFrame:
        """The classical fit by iterative proportional fitting, with no prior and no clumps.

        One row for each possible cell: the keys, `sample_count` and `fitted_count`. Where no
        maximum exists, some fitted counts tend to 0, and the result is that of 1,000 cycles.
        """
        table, design = self.table, self.design
        tolerance = _MARGIN_TOLERANCE * table.sample_size
        fitted, _ = fit_proportionally(design, lambda: design.observed, _MOST_CYCLES, tolerance)
        codes = possible_cells(design)
        counts = {"sample_count": table.counts_at(codes), "fitted_count": fitted}
        return beside(table.label_frame(codes), counts)

    @property
    def unit(self) -> float:
        """The rate of a cell whose factors are all 1."""
        return self.expected_size / self.table.size

    @cached_property
    def coefficients(self) -> Coefficients:
        """The treatment contrasts, which are the parameters under a flattening constant."""
        return Coefficients(self.design)

    @cached_property
    def prior_counts(self) -> Floats:
        """What the flattening constant adds to the margin under each factor."""
        ones = np.ones(self.design.size)
        return 0 * ones if self.alpha is None else self.alpha * self.design.margins(ones)

    @override
    def coords(self) -> dict[str, list[str]]:
        effects = self.design.factor_names()
        if self.alpha is None:
            return {"term": self.design.term_names()[1:], "effect": effects}
        return {"effect": [effects[factor] for factor in self.coefficients.factors]}

    def lay_out(self, groups: list[int] | None = None) -> Design:
        """The layout of the factors, with the keys in these groups or else in the best."""
        keys = self.table.keys
        generators = [[keys.index(key) for key in term] for term in (*self.terms, *zip(keys))]
        return Design(self.table, generators, smooth=self.alpha is None, groups=groups)

    @override
    def options(self, table: Table) -> dict[str, object]:
        kept = [[key for key in term if key in table.keys] for term in self.terms]
        return super().options(table) | {"terms": self.order or [term for term in kept if term]}

    @override
    def alternative_priors(self) -> dict[str, Prior]:
        if self.alpha is None:
            return super().alternative_priors()
        return {name: name for name in _PRIORS[1:] if name != self.prior}

    @override
    def facts(self) -> dict[str, object]:
        listed = ", ".join(" x ".join(term) for term in self.terms)
        return {"terms": f"all of order {self.order}" if self.order else listed, **super().facts()}


def _checked_terms(table: Table, terms: object) -> tuple[tuple[str, ...], ...]:
    if isinstance(terms, Integral) and int(terms) >= 1:
        varying = [key for key, size in zip(table.keys, table.shape, strict=True) if size > 1]
        order = min(int(terms), len(varying))
        refuse_past(MAX_TERMS, math.comb(len(varying), order), "terms")
        return tuple(combinations(varying, order))
    if isinstance(terms, str) or not isinstance(terms, Iterable):
        raise InputError(
            f"terms must be a whole number from 1, or a list such as [('age', 'sex')], "
            f"not {terms!r}."
        )
    return tuple(
        tuple(dict.fromkeys(choose("key", key, table.keys) for key in names(term)))
        for term in terms
    )
