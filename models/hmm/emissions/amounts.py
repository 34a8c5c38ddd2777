"""Positive amounts: exponential, gamma and log-normal, each with or without a hurdle at zero."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from rarecast.models.arrays import Bools, Floats
from rarecast.models.hmm.emissions.base import ExponentialFamily
from rarecast.models.hmm.maths import Namespace, Parameters, Random, Tensor
from rarecast.models.hmm.priors import Prior


@dataclass(frozen=True)
class _Amount(ExponentialFamily):
    support = "positive numbers"

    def allows(self, x: Floats, trials: Floats) -> Bools:
        return x > 0

    def _outside(self, value: float) -> str:
        if value != 0:
            return super()._outside(value)
        return f"0 cannot come from the {self.name} emission. Fit with 'hurdle_{self.name}'."


@dataclass(frozen=True)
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

    def interval(
        self, x: Floats, trials: Floats, eta: Floats, p: Parameters
    ) -> tuple[Floats, Floats]:
        return (-np.expm1(-x * np.exp(-eta)),) * 2

    def draw(
        self, xp: Namespace, random: Random, trials: Floats, eta: Tensor, p: Parameters
    ) -> Tensor:
        return random.exponential(xp.exp(eta))

    def conjugate(self, name: str, x: Floats, size: Floats) -> tuple[str, float, float] | None:
        return "InverseGamma", len(x), (x / size).sum()


@dataclass(frozen=True)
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

    def interval(
        self, x: Floats, trials: Floats, eta: Floats, p: Parameters
    ) -> tuple[Floats, Floats]:
        return (special.gammainc(p["shape"], p["shape"] * x * np.exp(-eta)),) * 2

    def draw(
        self, xp: Namespace, random: Random, trials: Floats, eta: Tensor, p: Parameters
    ) -> Tensor:
        return random.gamma(p["shape"], scale=xp.exp(eta) / p["shape"])


@dataclass(frozen=True)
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

    def interval(
        self, x: Floats, trials: Floats, eta: Floats, p: Parameters
    ) -> tuple[Floats, Floats]:
        return (special.ndtr((np.log(x) - eta) / p["shape"] + p["shape"] / 2),) * 2

    def draw(
        self, xp: Namespace, random: Random, trials: Floats, eta: Tensor, p: Parameters
    ) -> Tensor:
        return random.lognormal(eta - p["shape"] ** 2 / 2, p["shape"])


def with_hurdle(family: Any) -> Any:
    """A subclass that gives zero the probability `idle`. Its `mean` is that of the other values."""

    @dataclass(frozen=True)
    class Hurdle(family):  # type: ignore[misc]
        name = f"hurdle_{family.name}"
        support = "numbers from 0 up"

        @property
        def priors(self) -> dict[str, Prior]:
            return {**super().priors, "idle": Prior("Beta", (1, 1))}

        def allows(self, x: Floats, trials: Floats) -> Bools:
            return x >= 0

        def informative(self, x: Floats) -> Bools:
            return x > 0

        def statistics(
            self, xp: Namespace, x: Floats, trials: Floats, offset: Tensor | None
        ) -> list[Tensor]:
            active = (x > 0).astype(float)
            inner = super().statistics(xp, np.where(x > 0, x, 1), trials, offset)
            return [1 - active, *(statistic * active for statistic in inner)]

        def natural(self, xp: Namespace, eta: Tensor, p: Parameters) -> list[Tensor]:
            constant, *rest = super().natural(xp, eta, p)
            return [xp.log(p["idle"]), constant + xp.log1p(-p["idle"]), *rest]

        def interval(
            self, x: Floats, trials: Floats, eta: Floats, p: Parameters
        ) -> tuple[Floats, Floats]:
            inner, _ = super().interval(np.where(x > 0, x, 1), trials, eta, p)
            up_to = p["idle"] + (1 - p["idle"]) * inner * (x > 0)
            return up_to * (x > 0), up_to

        def draw(
            self, xp: Namespace, random: Random, trials: Floats, eta: Tensor, p: Parameters
        ) -> Tensor:
            active = random.uniform(xp.zeros_like(eta), 1) >= p["idle"]
            return super().draw(xp, random, trials, eta, p) * active

        def conjugate(self, name: str, x: Floats, size: Floats) -> tuple[str, float, float] | None:
            if name == "idle":
                return "Beta", int((x == 0).sum()), int((x > 0).sum())
            return super().conjugate(name, x[x > 0], size[x > 0])  # type: ignore[no-any-return]

    Hurdle.__name__ = Hurdle.__qualname__ = f"Hurdle{family.__name__}"  # for pickle
    return Hurdle


HurdleExponential = with_hurdle(Exponential)
HurdleGamma = with_hurdle(Gamma)
HurdleLogNormal = with_hurdle(LogNormal)
