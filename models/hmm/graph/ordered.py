"""A prior restricted to ordered values, which is what names the states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform

from rarecast.models.hmm.maths import Tensor
from rarecast.models.hmm.priors import Standardised

_CANDIDATES = 2_000


@dataclass(frozen=True, eq=False)
class Scaled(Transform):  # type: ignore[misc]
    """A `Standardised` map, as PyMC takes it."""

    scale: Standardised
    name = "scaled"

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """From the parameter to the real line."""
        return self.scale.forward(pt, value)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """From the real line to the parameter."""
        return self.scale.backward(pt, value)[0]

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """The log of the Jacobian determinant of `backward`."""
        each = self.scale.backward(pt, value)[1]
        return each.sum(axis=-1) if self.scale.sign else each


class OrderedRV(SymbolicRandomVariable):  # type: ignore[misc]
    """The first of several candidate vectors that is in order, or else the first, sorted."""

    extended_signature = "(m,k)->(k)"
    _print_name = ("Ordered", "\\operatorname{Ordered}")
    scale: Standardised
    log_orderings: float


def ordered(prior: Tensor, n_states: int, scale: Standardised) -> Tensor:
    """`prior` given that its entries rise, or fall where `scale.sign` is -1.

    Sorting is exact where every state has the same prior. Otherwise draws are rejected, and the
    density lacks its normalising constant.
    """
    exchangeable = prior.ndim == 0
    candidates = change_dist_size(prior, (1 if exchangeable else _CANDIDATES, n_states))
    inner = candidates.type()
    in_order = pt.all(pt.diff(scale.sign * inner) > 0, axis=-1)
    draw = scale.sign * pt.sort(scale.sign * inner[pt.argmax(in_order)])
    op = OrderedRV(inputs=[inner], outputs=[pt.specify_shape(draw, n_states)])
    op.scale, op.log_orderings = scale, math.lgamma(n_states + 1) if exchangeable else 0.0
    return op(candidates)


@_logprob.register(OrderedRV)  # type: ignore[untyped-decorator]
def _ordered_logp(
    op: OrderedRV, values: Sequence[Tensor], candidates: Tensor, **_: object
) -> Tensor:
    (value,) = values
    logp = pm.logp(candidates, value[None], warn_rvs=False)[0].sum() + op.log_orderings
    return pt.where(pt.all(op.scale.sign * pt.diff(value) >= 0), logp, -np.inf)


@_support_point.register(OrderedRV)  # type: ignore[untyped-decorator]
def _ordered_support_point(op: OrderedRV, variable: Tensor, candidates: Tensor) -> Tensor:
    link, sign, n_states = op.scale.link, op.scale.sign, variable.type.shape[-1]
    linked = pt.sort(sign * link.apply(pt, support_point(candidates)[0]))
    apart = 0.1 * op.scale.spread * (np.arange(n_states) - (n_states - 1) / 2)
    return link.invert(pt, sign * (linked + apart))
