"""A proposal shaped like the posterior: t distributions about each mode, tuned by pilot draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from rarecast.inference.hmm.samplers.modes import Mode
from rarecast.models.arrays import Floats

_GOOD_ENOUGH = 0.6
_ROUNDS = 6


@dataclass(frozen=True)
class Proposal:
    """A mixture over the modes, each a linear map of independent t variables.

    A multivariate t would not do: its tails are heavy only where every coordinate strays at once.
    `efficiency` is the effective share of its last pilot draws, as importance samples. It is 1
    where the proposal is the posterior.
    """

    weights: Floats  # (modes,)
    centres: Floats  # (modes, dimensions)
    scales: Floats  # (modes, dimensions, dimensions)
    efficiency: float = np.nan

    @classmethod
    def at(cls, modes: Sequence[Mode]) -> Self:
        """Laplace's approximation, with heavier tails."""
        weights = softmax([mode.log_mass for mode in modes])
        centres, scales = zip(*((mode.point, mode.covariance) for mode in modes), strict=True)
        return cls(0.9 * weights + 0.1 / len(modes), np.array(centres), np.array(scales))

    @property
    def freedom(self) -> int:
        """Few, for heavy tails; more in many dimensions, or few proposals would land."""
        return max(5, int(self.centres.shape[1]) // 2)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, dimensions)."""
        mode = rng.choice(len(self.weights), count, p=self.weights)
        apart = rng.standard_t(self.freedom, (count, self.centres.shape[1]))
        for which, factor in enumerate(np.linalg.cholesky(self.scales)):
            apart[mode == which] = apart[mode == which] @ factor.T
        return np.asarray(self.centres[mode] + apart)

    def log_density(self, points: Floats) -> Floats:
        """Up to a constant."""
        return np.asarray(logsumexp(self._by_mode(points), axis=0))

    def tuned(
        self, target: Callable[[Floats], Floats], count: int, rng: np.random.Generator
    ) -> Self:
        """The most efficient of a few rounds of moment matching, on `count` draws in all."""
        proposal, tried = self, []
        size = count // _ROUNDS
        for _ in range(_ROUNDS if size > 1 else 0):
            points = proposal.draw(size, rng)
            log_weights = target(points) - proposal.log_density(points)
            tried.append(replace(proposal, efficiency=_effective(log_weights) / size))
            if not 0 < tried[-1].efficiency < _GOOD_ENOUGH:
                break
            proposal = proposal.matched(points, log_weights)
        # A later round has seen more of the tails, so it wins unless it is clearly worse.
        best = max((one.efficiency for one in tried), default=0)
        return next((one for one in reversed(tried) if one.efficiency >= 0.7 * best), self)

    def _by_mode(self, points: Floats) -> Floats:
        factors = np.linalg.cholesky(self.scales)
        apart = (points - self.centres[:, None]).transpose(0, 2, 1)
        falls = np.log1p(np.linalg.solve(factors, apart) ** 2 / self.freedom).sum(axis=1)
        constant = np.log(self.weights) - np.log(np.diagonal(factors, 0, 1, 2)).sum(axis=1)
        return np.asarray(constant[:, None] - (self.freedom + 1) / 2 * falls)

    def matched(self, points: Floats, log_weights: Floats) -> Self:
        """Move each component towards the weighted moments of its draws, as far as they warrant."""
        # Weights are truncated at sqrt(n) times their mean (Ionides, 2008), so none rules alone.
        weights = np.minimum(softmax(log_weights), len(points) ** -0.5)
        shares = softmax(self._by_mode(points), axis=0) * weights / weights.sum() + 1e-100
        centres, scales = self.centres.copy(), self.scales.copy()
        for mode, share in enumerate(shares):
            effective = min(share.sum() ** 2 / (share**2).sum(), share.sum() * len(points))
            trust = effective / (effective + 2 * points.shape[1])
            centres[mode] += trust * (np.average(points, axis=0, weights=share) - centres[mode])
            apart = points - centres[mode]
            scales[mode] += trust * ((apart.T * share) @ apart / share.sum() - scales[mode])
        mixing = 0.95 * shares.sum(axis=1) + 0.05 / len(shares)
        return replace(self, weights=mixing / mixing.sum(), centres=centres, scales=scales)


def _effective(log_weights: Floats) -> float:
    if np.isinf(log_weights).all():
        return 0.0
    return float(1 / (softmax(log_weights) ** 2).sum())
