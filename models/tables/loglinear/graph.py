"""`LogLinear` declared in PyMC."""

from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable as Tensor

from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.clumps.graph import observe
from rarecast.models.tables.loglinear.coefficients import fit_proportionally, possible_cells
from rarecast.models.tables.model import cell_labels

if TYPE_CHECKING:
    from rarecast.models.tables.loglinear.model import LogLinear

_CYCLES_FOR_A_PRIOR_DRAW = 50


def declare(model: "LogLinear") -> pm.Model:
    """The graph, over every possible cell."""
    codes = possible_cells(model.design)
    positions = model.design.positions(codes)
    with pm.Model(coords={**model.coords(), "cell": cell_labels(model.table, codes)}) as declared:
        log_factor = (
            _shrunk(model) if model.alpha is None else _flattened(model, model.alpha, positions)
        )
        rate = model.unit * pt.exp(log_factor[positions].sum(1))
        pm.Deterministic("total", rate.sum())
        observe(rate, model.table.counts_at(codes), clumped=model.clumps)
    return declared


def _shrunk(model: "LogLinear") -> Tensor:
    design = model.design
    k = pt.ones(1)
    if len(design.terms) > 1:
        prior = pm.Data("prior", model.log_shrinkage)
        log_k = pm.Normal("log_shrinkage", prior[0], prior[1], dims="term")
        k = pt.concatenate([k, pt.exp(log_k)])
    shape, transform = k[design.term_of], _ScaledLog(design.observed)
    return pt.log(pm.Gamma("factor", shape, shape, dims="effect", default_transform=transform))


def _flattened(model: "LogLinear", alpha: float, positions: Ints) -> Tensor:
    """Dirichlet(alpha) held to the model's terms: the prior is as if each cell had alpha rows."""
    design, coefficients = model.design, model.coefficients

    def log_factors(coefficient: Tensor) -> Tensor:
        return pt.zeros(design.size)[coefficients.factors].set(coefficient)

    def logp(coefficient: Tensor, _: Tensor, prior: Tensor) -> Tensor:
        log_rate = log_factors(coefficient)[positions].sum(1)
        return prior * pt.sum(log_rate - pt.exp(log_rate))

    def random(
        _: Floats, prior: Floats, rng: np.random.Generator, size: tuple[int, ...] | None
    ) -> Floats:
        # There is no direct way to draw it, so this is Bayesian IPF on an empty table.
        def margins() -> Floats:
            drawn = rng.standard_gamma(model.prior_counts * (prior / alpha))
            return np.asarray(drawn / prior).clip(1e-25)

        _rates, log_factor = fit_proportionally(design, margins, _CYCLES_FOR_A_PRIOR_DRAW)
        return coefficients.from_log_factors(log_factor)

    coefficient = pm.CustomDist(
        "coefficient",
        np.zeros(len(coefficients.factors)),
        pm.Data("prior", alpha),
        logp=logp,
        random=random,
        signature="(k),()->(k)",
        class_name="ConstrainedDirichlet",
        dims="effect",
    )
    return log_factors(coefficient)


class _ScaledLog(Transform):  # type: ignore[misc]
    """The log of a gamma, over about the sd that it has given its shape and its count.

    This leaves the model as it is, and spares NUTS the funnel between a factor and its shape.
    """

    name = "scaledlog"

    def __init__(self, counts: Floats) -> None:
        self._counts = counts

    def _sd(self, inputs: tuple[Tensor, ...]) -> Tensor:
        *_, shape, _scale = inputs
        return pt.sqrt((shape + self._counts) ** -2 + 1 / (shape + self._counts + 0.5))

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(value) / self._sd(inputs)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.exp(value * self._sd(inputs))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value * self._sd(inputs) + pt.log(self._sd(inputs))
