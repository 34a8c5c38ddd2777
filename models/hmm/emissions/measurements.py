"""Values of either sign: normal and Student-t."""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy import special

from rarecast.models.arrays import Bools, Floats
from rarecast.models.hmm.emissions.base import Emission, ExponentialFamily
from rarecast.models.hmm.maths import IDENTITY, Namespace, Parameters, Random, Tensor
from rarecast.models.hmm.priors import Prior


class _Measurement(Emission):
    link = IDENTITY
    support = "any number"

    def allows(self, x: Floats, trials: Floats) -> Bools:
        return np.isfinite(x)

    def scaled_to(self, x: Floats, size: Floats) -> Self:
        return replace(self, centre=float(x.mean()), spread=float(x.std()))

    @property
    def priors(self) -> dict[str, Prior]:
        return {
            "mean": Prior("Normal", (self.centre, 4 * self.spread)),
            "sd": Prior("LogNormal", (np.log(self.spread / 2), 1)),
        }


class Normal(_Measurement, ExponentialFamily):
    """Normal with the given `mean` and `sd`."""

    name = "normal"

    def statistics(
        self, xp: Namespace, x: Floats, trials: Floats, offset: Tensor | None
    ) -> list[Tensor]:
        # Centring keeps the expanded square from cancelling when the mean dwarfs the spread.
        centred = (0 if offset is None else -offset) + (x - self.centre)
        return [1.0, centred, centred**2]

    def natural(self, xp: Namespace, eta: Tensor, p: Parameters) -> list[Tensor]:
        variance, location = p["sd"] ** 2, eta - self.centre
        constant = -(xp.log(2 * np.pi * variance) + location**2 / variance) / 2
        return [constant, location / variance, -0.5 / variance]

    def cdf(self, x: Floats, eta: Floats, p: Parameters) -> Tensor:
        return special.ndtr((x - eta) / p["sd"])

    def draw(self, xp: Namespace, random: Random, eta: Tensor, p: Parameters) -> Tensor:
        return random.normal(eta, p["sd"])


class StudentT(_Measurement):
    """Student-t about `mean`, with scale `sd` and `shape` degrees of freedom."""

    name = "student_t"

    @property
    def priors(self) -> dict[str, Prior]:
        return super().priors | {"shape": Prior("LogNormal", (2.3, 1))}

    def log_density(self, xp: Namespace, x: Floats, eta: Tensor, p: Parameters) -> Tensor:
        freedom, scale = p["shape"], p["shape"] * p["sd"] ** 2
        constant = (
            xp.gammaln((freedom + 1) / 2) - xp.gammaln(freedom / 2) - xp.log(np.pi * scale) / 2
        )
        return constant - (freedom + 1) / 2 * xp.log1p((eta - x) ** 2 / scale)

    def cdf(self, x: Floats, eta: Floats, p: Parameters) -> Tensor:
        return special.stdtr(p["shape"], (x - eta) / p["sd"])

    def draw(self, xp: Namespace, random: Random, eta: Tensor, p: Parameters) -> Tensor:
        precision = random.gamma(p["shape"] / 2, scale=2 / p["shape"] * xp.ones_like(eta))
        return random.normal(eta, p["sd"] / xp.sqrt(precision))
