"""Priors in closed form, and the maps that take their parameters onto the real line.

The PyMC model is declared from these, and the samplers evaluate the same objects in NumPy. That is
why a fit with default priors needs neither to import PyMC nor to compile a graph.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rarecast.models.arrays import Floats
from rarecast.models.hmm.maths import IDENTITY, LOG, LOGIT, NUMPY, Link, Namespace, Tensor

_NORMAL_ON = {"Normal": IDENTITY, "LogNormal": LOG, "LogitNormal": LOGIT}


@dataclass(frozen=True)
class Standardised:
    """To the link's scale, in units of `spread`. With a `sign`, to the first and the log gaps."""

    link: Link
    centre: Tensor = 0.0
    spread: Tensor = 1.0
    sign: int = 0

    def forward(self, xp: Namespace, value: Tensor) -> Tensor:
        """From the parameter to the real line."""
        score = (self.link.apply(xp, value) - self.centre) / self.spread
        if not self.sign:
            return score
        gaps = xp.log(self.sign * (score[..., 1:] - score[..., :-1]))
        return xp.concatenate([score[..., :1], gaps], axis=-1)

    def backward(self, xp: Namespace, free: Tensor) -> tuple[Tensor, Tensor]:
        """From the real line to the parameter, with the log Jacobian of each entry."""
        score, gaps = free, 0.0
        if self.sign:
            steps = [free[..., :1], self.sign * xp.exp(free[..., 1:])]
            score = xp.cumsum(xp.concatenate(steps, axis=-1), axis=-1)
            gaps = xp.concatenate([0.0 * free[..., :1], free[..., 1:]], axis=-1)
        linked = self.centre + self.spread * score
        jacobian = self.link.log_slope(xp, linked) + np.log(self.spread) + gaps
        return self.link.invert(xp, linked), jacobian


class Simplex:
    """PyMC's map of n probabilities onto n - 1 numbers: their centred logs, but for the last."""

    def forward(self, xp: Namespace, value: Tensor) -> Tensor:
        """From the parameter to the real line."""
        return xp.log(value[..., :-1]) - xp.log(value).mean(axis=-1, keepdims=True)

    def backward(self, xp: Namespace, free: Tensor) -> tuple[Tensor, Tensor]:
        """From the real line to the parameter, with the log Jacobian of each vector."""
        logs = xp.concatenate([free, -free.sum(axis=-1, keepdims=True)], axis=-1)
        value = xp.special.softmax(logs, axis=-1)
        return value, xp.log(value).sum(axis=-1) + np.log(value.shape[-1])


@dataclass(frozen=True, eq=False)
class Prior:
    """A parameter's default prior: a PyMC family, and its arguments in PyMC's order.

    The family also says where the parameter lives, whatever prior a user puts in its place. With a
    `sign` of 1 or -1, the entries are restricted to rise or to fall.
    """

    family: Literal["Normal", "LogNormal", "LogitNormal", "Beta", "Dirichlet"]
    arguments: tuple[ArrayLike, ...]
    dims: tuple[str, ...] = ()
    sign: int = 0

    @property
    def transform(self) -> Standardised | Simplex:
        """The map onto the real line, in units that suit a sampler."""
        if self.family == "Dirichlet":
            return Simplex()
        if self.family == "Beta":
            return Standardised(LOGIT, sign=self.sign)
        centre, spread = map(np.asarray, self.arguments)
        link = _NORMAL_ON[self.family]
        return Standardised(link, centre, spread if link is IDENTITY else 1.0, self.sign)

    @property
    def typical(self) -> Floats:
        """A value in the middle of the prior."""
        first = np.asarray(self.arguments[0], float)
        if self.family == "Dirichlet":
            return np.asarray(first / first.sum(axis=-1, keepdims=True))
        if self.family == "Beta":
            return np.asarray(first / (first + np.asarray(self.arguments[1])))
        return np.asarray(_NORMAL_ON[self.family].invert(NUMPY, first))

    def log_density(self, value: Tensor) -> Tensor:
        """The log-density of each entry, or of each vector of a Dirichlet."""
        first, second = (np.asarray(self.arguments[i], float) for i in (0, -1))
        if self.family == "Dirichlet":
            constant = special.gammaln(first.sum(axis=-1)) - special.gammaln(first).sum(axis=-1)
            return ((first - 1) * np.log(value)).sum(axis=-1) + constant
        if self.family == "Beta":
            kernel = (first - 1) * np.log(value) + (second - 1) * np.log1p(-value)
            return kernel - special.betaln(first, second)
        link = _NORMAL_ON[self.family]
        linked = link.apply(NUMPY, value)
        normal = -(((linked - first) / second) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * second)
        return normal - link.log_slope(NUMPY, linked)

    def dist(self) -> Tensor:
        """The prior as an unnamed PyMC distribution."""
        import pymc as pm

        return getattr(pm, self.family).dist(*(np.asarray(one, float) for one in self.arguments))

    def widened(self, factor: float) -> Self:
        """The prior with its standard deviation multiplied, or its counts divided."""
        if self.family in _NORMAL_ON:
            centre, spread = self.arguments
            return replace(self, arguments=(centre, np.multiply(spread, factor)))
        return replace(self, arguments=tuple(np.divide(one, factor) for one in self.arguments))

    def along(self, dim: str) -> Self:
        """The same prior for each entry of one more axis, which comes last."""
        arguments = (np.expand_dims(one, -1) if np.ndim(one) else one for one in self.arguments)
        return replace(self, arguments=tuple(arguments), dims=(*self.dims, dim))
