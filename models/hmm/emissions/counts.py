"""Counts: Poisson, negative binomial and binomial."""

import numpy as np
from scipy import special

from rarecast.models.arrays import Bools, Floats
from rarecast.models.hmm.emissions.base import Emission, ExponentialFamily, is_count
from rarecast.models.hmm.maths import LOGIT, Namespace, Parameters, Random, Tensor
from rarecast.models.hmm.priors import Prior


class _Count(Emission):
    support = "whole numbers from 0 up"
    discrete = True

    def allows(self, x: Floats, trials: Floats) -> Bools:
        return is_count(x)


class Poisson(_Count, ExponentialFamily):
    """Poisson with the given `mean`."""

    name = "poisson"

    def statistics(
        self, xp: Namespace, x: Floats, trials: Floats, offset: Tensor | None
    ) -> list[Tensor]:
        if offset is None:
            return [1.0, x, -special.gammaln(x + 1)]
        return [xp.exp(offset), x, offset * x - special.gammaln(x + 1)]

    def natural(self, xp: Namespace, eta: Tensor, p: Parameters) -> list[Tensor]:
        return [-xp.exp(eta), eta, 1.0]

    def cdf(self, x: Floats, eta: Floats, p: Parameters) -> Tensor:
        return special.pdtr(x, np.exp(eta))

    def draw(self, xp: Namespace, random: Random, eta: Tensor, p: Parameters) -> Tensor:
        return random.poisson(xp.exp(eta))

    def conjugate(self, name: str, x: Floats, size: Floats) -> tuple[str, float, float] | None:
        return "Gamma", x.sum(), size.sum()


class NegativeBinomial(_Count):
    """Negative binomial with the given `mean`, and variance mean + mean^2 / `shape`."""

    name = "negative_binomial"

    @property
    def priors(self) -> dict[str, Prior]:
        return super().priors | {"shape": Prior("LogNormal", (1.5, 1.5))}

    def log_density(self, xp: Namespace, x: Floats, eta: Tensor, p: Parameters) -> Tensor:
        shape = p["shape"]
        ways = xp.gammaln(shape + x) - xp.gammaln(shape) - special.gammaln(x + 1)
        log_odds = eta - xp.log(shape)
        return ways + log_odds * x - (shape + x) * xp.log1p(xp.exp(log_odds))

    def cdf(self, x: Floats, eta: Floats, p: Parameters) -> Tensor:
        return special.betainc(p["shape"], x + 1, p["shape"] / (p["shape"] + np.exp(eta)))

    def draw(self, xp: Namespace, random: Random, eta: Tensor, p: Parameters) -> Tensor:
        return random.poisson(random.gamma(p["shape"], scale=xp.exp(eta) / p["shape"]))


class Binomial(_Count, ExponentialFamily):
    """Successes out of the row's trials. `mean` is the probability of each."""

    name = "binomial"
    link = LOGIT
    support = "whole numbers from 0 to the row's trials"
    needs_trials = True

    def allows(self, x: Floats, trials: Floats) -> Bools:
        return is_count(x) & ~(x > trials)

    def fuses(self, has_offset: bool) -> bool:
        return not has_offset  # log(1 + exp(eta + offset)) does not factor

    def statistics(
        self, xp: Namespace, x: Floats, trials: Floats, offset: Tensor | None
    ) -> list[Tensor]:
        log_ways = -np.log1p(trials) - special.betaln(x + 1, trials - x + 1)
        return [x, trials - x, log_ways]

    def natural(self, xp: Namespace, eta: Tensor, p: Parameters) -> list[Tensor]:
        return [xp.log(xp.sigmoid(eta)), xp.log(xp.sigmoid(-eta)), 1.0]

    def cdf(self, x: Floats, eta: Floats, p: Parameters) -> Tensor:
        return special.bdtr(x, p["trials"].astype(int), special.expit(eta))

    def draw(self, xp: Namespace, random: Random, eta: Tensor, p: Parameters) -> Tensor:
        return random.binomial(p["trials"].astype(int), xp.sigmoid(eta))

    def conjugate(self, name: str, x: Floats, size: Floats) -> tuple[str, float, float] | None:
        return "Beta", x.sum(), (size - x).sum()
