"""What draws of a log-linear model say of the cells' rates."""

from functools import cached_property
from typing import override

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.special import digamma, polygamma

from rarecast.inference.samplers.chains import as_tree
from rarecast.inference.tables.population.remainder import Cells
from rarecast.inference.tables.rates.member import Member
from rarecast.inference.tables.samplers.ipf import BayesianIPF
from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.loglinear.coefficients import along_links, pass_up
from rarecast.models.tables.loglinear.model import LogLinear

_MOST_FACTORS_IN_DOUBLE_PRECISION = 500


class LogLinearMember(Member[LogLinear]):
    """A draw holds every factor, and so fixes every rate."""

    averaged = 1000
    sampler = BayesianIPF

    @staticmethod
    @override
    def sweep_cost(model: LogLinear) -> float:
        design, table = model.design, model.table
        scaling = design.sweep_values + len(design.terms) * len(table.counts) * 4 + table.size / 2
        return 2e-7 * design.size + 4e-10 * scaling

    @staticmethod
    @override
    def values_per_draw(model: LogLinear, *, whole: bool) -> int:
        return model.design.size

    @staticmethod
    @override
    def gather(
        model: LogLinear, draws: dict[str, Floats], rng: np.random.Generator, *, whole: bool
    ) -> xr.DataTree:
        factor = draws.pop("factor")
        name = "factor" if model.alpha is None else "coefficient"
        if model.alpha is not None:
            logs = np.log(factor.reshape(-1, factor.shape[2]).T)
            factor = model.coefficients.from_log_factors(logs).T.reshape(*factor.shape[:2], -1)
        if model.design.size > _MOST_FACTORS_IN_DOUBLE_PRECISION:
            factor = factor.astype(np.float32)
        draws = {name: values for name, values in draws.items() if values.size}
        dims = {name: ["effect"], "log_shrinkage": ["term"]}
        return as_tree({**draws, name: factor}, dims=dims, coords=model.coords())

    def occupied_rates(self, draw: int, rng: np.random.Generator) -> Floats:
        """The product of each occupied cell's factors."""
        return np.asarray(self.model.unit * np.exp(self._occupied @ self.log_factor[draw]))

    @override
    def mean_rates(self, codes: Ints, draws: Ints, *, leave_one_out: bool = False) -> Floats:
        log_rates = self.model.design.matrix(codes) @ self.log_factor[draws].T
        return np.asarray(self.model.unit * np.exp(np.ascontiguousarray(log_rates.T)))

    def draw_cells(self, draw: int, size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """A multinomial sample of the table."""
        design, log_factor = self.model.design, self.log_factor[draw].copy()
        if self.model.alpha is not None:
            # Contrasts can be huge where the rates are not.
            pass_up(
                design, log_factor, along_links(design, self._margins + self.model.prior_counts)
            )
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
        others = (self._margins - 1).clip(0) + prior.clip(1e-300)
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

    @cached_property
    def _margins(self) -> Floats:
        return np.asarray(self._occupied.T @ self.table.counts)
