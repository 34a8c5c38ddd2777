"""What draws of a log-linear model say of the cells' rates."""

from functools import cached_property
from typing import override

import numpy as np
from scipy import sparse
from scipy.special import digamma, polygamma

from rarecast.inference.tables.population.remainder import Cells
from rarecast.inference.tables.rates.member import Member
from rarecast.inference.tables.samplers.ipf import BayesianIPF
from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.loglinear.coefficients import along_links, pass_up
from rarecast.models.tables.loglinear.model import LogLinear


class LogLinearMember(Member):
    """A draw holds every factor, and so fixes every rate."""

    averaged = 1000
    sampler = BayesianIPF
    model: LogLinear

    @override
    def occupied_rates(self, draw: int, rng: np.random.Generator) -> Floats:
        return np.asarray(self.model.unit * np.exp(self._occupied @ self.log_factor[draw]))

    @override
    def mean_rates(self, codes: Ints, draws: Ints, *, leave_one_out: bool = False) -> Floats:
        log_rates = self.model.design.matrix(codes) @ self.log_factor[draws].T
        return np.asarray(self.model.unit * np.exp(np.ascontiguousarray(log_rates.T)))

    @override
    def draw_cells(self, draw: int, size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        design, log_factor = self.model.design, self.log_factor[draw].copy()
        if self.model.alpha is not None:
            # Contrasts can be huge where the rates are not.
            weights = along_links(design, design.observed + self.model.prior_counts)
            pass_up(design, log_factor, weights)
        return design.draw_cells(np.exp(log_factor), size, rng)

    def self_support(self, cells: Cells) -> Floats:
        """A factor of shape a loses psi(a) - log(a - 1) of its log, which is large if a < 2."""
        design = self.model.design
        if self.model.alpha is None:
            k = np.ones(len(design.terms))
            if len(k) > 1:
                k[1:] = np.exp(np.median(self.values("log_shrinkage"), axis=0))
            prior, counted = k[design.term_of], np.ones(design.size, dtype=bool)
        else:
            # Without a prior of its own, a term inside another is no separate factor.
            prior, counted = self.model.prior_counts, ~np.isin(design.term_of, design.links.parent)
        others = (design.observed - 1).clip(0) + prior.clip(1e-300)
        loss = digamma(others + 1) - np.log(others) - polygamma(1, others + 1) / 2
        return np.asarray(design.matrix(cells.codes) @ (loss * counted))

    @cached_property
    def log_factor(self) -> Floats:
        """Shape (draws, factors)."""
        if self.model.alpha is None:
            return np.log(self.values("factor").astype(float).clip(1e-300))
        return self.model.coefficients.to_log_factors(self.values("coefficient").T).T.copy()

    @cached_property
    def _occupied(self) -> sparse.csr_array:
        return self.model.design.matrix(self.table.codes)
