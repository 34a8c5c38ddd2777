"""Positive amounts: exponential, gamma and log-normal, each with or without a hurdle at zero."""

from typing import ClassVar

import numpy as np
from scipy import special

from rarecast.models.arrays import Bools, Floats
from rarecast.models.hmm.emissions.base import ExponentialFamily
from rarecast.models.hmm.maths import Namespace, Parameters, Random, Tensor
from rarecast.models.hmm.priors import Prior


class _Amount(ExponentialFamily):
    support = "positive numbers"

    def allows(self, x: Floats, trials: Floats) -> Bools:
        return x > 0

    def _outside(self, value: float) -> str:
        if value != 0:
            return super()._outside(value)
        return f"0 cannot come from the {self.name} emission. Fit with 'hurdle_{self.name}'."


class Exponential(_Amount):
    """Exponential with the given `mean`."""

    name = "exponential"
    support = "numbers from 0 up"

    def allows(self, x: Floats, trials: Floats) -> Bools:
        return x >= 0

    def statistics(
        self, xp: Namespace, x: Floats, trials: Floats, offset: Tensor | None
    ) -> list[Tensor]:
        return [1.0, x] if offset is None else [1.0, xp.exp(-offset) * x, offset]

    def natural(self, xp: Namespace, eta: Tensor, p: Parameters) -> list[Tensor]:
        return [-eta, -xp.exp(-eta), -1.0]

    def cdf(self, x: Floats, eta: Floats, p: Parameters) -> Tensor:
        return -np.expm1(-x * np.exp(-eta))

    def draw(self, xp: Namespace, random: Random, eta: Tensor, p: Parameters) -> Tensor:
        return random.exponential(xp.exp(eta))

    def conjugate(self, name: str, x: Floats, size: Floats) -> tuple[str, float, float] | None:
        return "InverseGamma", len(x), (x / size).sum()


class Gamma(_Amount):
    """Gamma with the given `mean` and `shape`."""

    name = "gamma"

    @property
    def priors(self) -> dict[str, Prior]:
        return super().priors | {"shape": Prior("LogNormal", (1, 2))}

    def statistics(
        self, xp: Namespace, x: Floats, trials: Floats, offset: Tensor | None
    ) -> list[Tensor]:
        if offset is None:
            return [1.0, x, np.log(x)]
        return [1.0, xp.exp(-offset) * x, np.log(x), offset]

    def natural(self, xp: Namespace, eta: Tensor, p: Parameters) -> list[Tensor]:
        shape = p["shape"]
        constant = shape * (xp.log(shape) - eta) - xp.gammaln(shape)
        return [constant, -shape * xp.exp(-eta), shape - 1, -shape]

    def cdf(self, x: Floats, eta: Floats, p: Parameters) -> Tensor:
        return special.gammainc(p["shape"], p["shape"] * x * np.exp(-eta))

    def draw(self, xp: Namespace, random: Random, eta: Tensor, p: Parameters) -> Tensor:
        return random.gamma(p["shape"], scale=xp.exp(eta) / p["shape"])


class LogNormal(_Amount):
    """Log-normal with the given `mean`. Its `shape` is the standard deviation of the logarithm."""

    name = "lognormal"

    @property
    def priors(self) -> dict[str, Prior]:
        return super().priors | {"shape": Prior("LogNormal", (-0.5, 1))}

    def statistics(
        self, xp: Namespace, x: Floats, trials: Floats, offset: Tensor | None
    ) -> list[Tensor]:
        centred = (0 if offset is None else -offset) + (np.log(x) - self.centre)
        return [1.0, centred, centred**2, np.log(x)]

    def natural(self, xp: Namespace, eta: Tensor, p: Parameters) -> list[Tensor]:
        variance = p["shape"] ** 2
        location = eta - variance / 2 - self.centre
        constant = -(xp.log(2 * np.pi * variance) + location**2 / variance) / 2
        return [constant, location / variance, -0.5 / variance, -1.0]

    def cdf(self, x: Floats, eta: Floats, p: Parameters) -> Tensor:
        return special.ndtr((np.log(x) - eta) / p["shape"] + p["shape"] / 2)

    def draw(self, xp: Namespace, random: Random, eta: Tensor, p: Parameters) -> Tensor:
        return random.lognormal(eta - p["shape"] ** 2 / 2, p["shape"])


class _Hurdle(ExponentialFamily):
    """Zero with probability `idle`, and otherwise an amount, of which `mean` is the mean."""

    support = "numbers from 0 up"
    family: ClassVar[type[_Amount]]

    @property
    def _positive(self) -> _Amount:
        return self.family(self.centre, self.spread)

    @property
    def priors(self) -> dict[str, Prior]:
        return self._positive.priors | {"idle": Prior("Beta", (1, 1))}

    def allows(self, x: Floats, trials: Floats) -> Bools:
        return x >= 0

    def informative(self, x: Floats) -> Bools:
        return x > 0

    def statistics(
        self, xp: Namespace, x: Floats, trials: Floats, offset: Tensor | None
    ) -> list[Tensor]:
        active = (x > 0).astype(float)
        inner = self._positive.statistics(xp, np.where(x > 0, x, 1), trials, offset)
        return [1 - active, *(statistic * active for statistic in inner)]

    def natural(self, xp: Namespace, eta: Tensor, p: Parameters) -> list[Tensor]:
        constant, *rest = self._positive.natural(xp, eta, p)
        return [xp.log(p["idle"]), constant + xp.log1p(-p["idle"]), *rest]

    def cdf(self, x: Floats, eta: Floats, p: Parameters) -> Tensor:
        inner = self._positive.cdf(np.where(x > 0, x, 1), eta, p)
        return p["idle"] + (1 - p["idle"]) * inner * (x > 0)

    def interval(self, x: Floats, eta: Floats, p: Parameters) -> tuple[Floats, Floats]:
        up_to = self.cdf(x, eta, p)
        return up_to * (x > 0), up_to

    def draw(self, xp: Namespace, random: Random, eta: Tensor, p: Parameters) -> Tensor:
        active = random.uniform(xp.zeros_like(eta), 1) >= p["idle"]
        return self._positive.draw(xp, random, eta, p) * active

    def conjugate(self, name: str, x: Floats, size: Floats) -> tuple[str, float, float] | None:
        if name == "idle":
            return "Beta", int((x == 0).sum()), int((x > 0).sum())
        return self._positive.conjugate(name, x[x > 0], size[x > 0])


class HurdleExponential(_Hurdle):
    """Zero or exponential."""

    name, family = "hurdle_exponential", Exponential


class HurdleGamma(_Hurdle):
    """Zero or gamma."""

    name, family = "hurdle_gamma", Gamma


class HurdleLogNormal(_Hurdle):
    """Zero or log-normal."""

    name, family = "hurdle_lognormal", LogNormal
