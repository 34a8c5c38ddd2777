"""A proposal shaped like the posterior: t distributions about each mode, tuned by pilot draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betaln, softmax

from rarecast.inference.hmm.samplers.modes import Mode
from rarecast.models.arrays import Floats

_GOOD_ENOUGH = 0.6
_PAID_BACK = 30  # effective draws for each dimension, beyond which another round would not pay
_FIRST_ROUND, _LARGEST_ROUND = 150, 8000
_GUARD, _GUARD_FREEDOM, _GUARD_WIDTH = 0.1, 4, 1.3
_DRAWS_A_COMPONENT = 40  # for each dimension


@dataclass(frozen=True)
class Proposal:
    """A mixture whose components are each a linear map of independent t variables.

    A multivariate t would not do: its tails are heavy only where every coordinate strays at once.
    Most draws have light tails, so that they are often accepted. A share `_GUARD` is wider and has
    heavy ones, so that the chain does not stick where the posterior's tails are heavy.

    `efficiency` is the effective share of its last pilot draws, as importance samples. It is 1
    where the proposal is the posterior.
    """

    weights: Floats  # (components,)
    centres: Floats  # (components, dimensions)
    scales: Floats  # (components, dimensions, dimensions)
    efficiency: float = np.nan

    @classmethod
    def at(cls, modes: Sequence[Mode]) -> Self:
        """Laplace's approximation at each mode."""
        weights = softmax([mode.log_mass for mode in modes])
        centres, scales = zip(*((mode.point, mode.covariance) for mode in modes), strict=True)
        return cls(0.9 * weights + 0.1 / len(modes), np.array(centres), np.array(scales))

    @property
    def _tails(self) -> list[tuple[float, float, float]]:
        """The share, degrees of freedom and width of each kind of draw."""
        usual = max(15, self.centres.shape[1])
        return [(1 - _GUARD, usual, 1.0), (_GUARD, _GUARD_FREEDOM, _GUARD_WIDTH)]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, dimensions)."""
        component, tails = (
            rng.choice(len(self.weights), count, p=self.weights),
            np.array(self._tails),
        )
        _, freedom, width = rng.choice(tails, count, p=tails[:, 0]).T[..., None]
        apart = width * rng.standard_t(freedom, (count, self.centres.shape[1]))
        for which, factor in enumerate(np.linalg.cholesky(self.scales)):
            apart[component == which] = apart[component == which] @ factor.T
        return np.asarray(self.centres[component] + apart)

    def log_density(self, points: Floats) -> Floats:
        """Of each point."""
        return np.asarray(np.logaddexp.reduce(self._by_component(points), axis=0))

    def tuned(
        self, target: Callable[[Floats], Floats], count: int, rng: np.random.Generator
    ) -> Self:
        """The most efficient of some rounds of growing size, on at most `count` draws in all."""
        proposal, tried, size = self, [], min(max(_FIRST_ROUND, count // 100), count)
        while 1 < size <= count:
            points = proposal.draw(size, rng)
            log_weights = target(points) - proposal.log_density(points)
            tried.append(replace(proposal, efficiency=_effective(log_weights) / size))
            if not 0 < tried[-1].efficiency < _GOOD_ENOUGH:
                break
            proposal = proposal.matched(points, log_weights)
            if tried[-1].efficiency * size > _PAID_BACK * points.shape[1]:
                return replace(proposal, efficiency=tried[-1].efficiency)
            count, size = count - size, min(2 * size, _LARGEST_ROUND)
        # A later round has seen more of the tails, so it wins unless it is clearly worse.
        best = max((one.efficiency for one in tried), default=0)
        return next((one for one in reversed(tried) if one.efficiency >= 0.6 * best), self)

    def _by_component(self, points: Floats) -> Floats:
        terms, size = [], points.shape[1]
        for weight, centre, scale in zip(self.weights, self.centres, self.scales, strict=True):
            factor = np.linalg.cholesky(scale)
            squares = ((points - centre) @ np.linalg.inv(factor).T) ** 2
            kinds = [
                np.log(share)
                - size * (betaln(0.5, freedom / 2) + np.log(width * freedom**0.5))
                - (freedom + 1) / 2 * np.log1p(squares / (freedom * width**2)).sum(axis=1)
                for share, freedom, width in self._tails
            ]
            terms.append(np.logaddexp(*kinds) + np.log(weight) - np.log(factor.diagonal()).sum())
        return np.array(terms)

    def matched(self, points: Floats, log_weights: Floats) -> Self:
        """A proposal nearer to these weighted draws, with one more component if they are many.

        The new one begins where the proposal fell shortest (Raftery and Bao, 2010).
        """
        # Weights are truncated at sqrt(n) times their mean (Ionides, 2008), so none rules alone.
        weights, matched = np.minimum(softmax(log_weights), len(points) ** -0.5), self
        if len(points) > _DRAWS_A_COMPONENT * points.shape[1] * (len(self.weights) + 1):
            worst = points[[log_weights.argmax()]]
            matched = replace(
                self,
                weights=np.append(0.85 * self.weights, 0.15),
                centres=np.concatenate([self.centres, worst]),
                scales=self.scales[[*range(len(self.scales)), self._by_component(worst).argmax()]],
            )
        for _ in range(3 if len(matched.weights) > 1 else 1):
            matched = matched._moved(points, weights / weights.sum())
        return matched

    def _moved(self, points: Floats, weights: Floats) -> Self:
        """Each component moved towards the moments of its own draws, as far as they warrant."""
        shares = softmax(self._by_component(points), axis=0) * weights + 1e-100
        centres, scales = self.centres.copy(), self.scales.copy()
        for which, share in enumerate(shares):
            effective = min(share.sum() ** 2 / (share**2).sum(), share.sum() * len(points))
            trust = effective / (effective + 2 * points.shape[1])
            centres[which] += trust * (np.average(points, axis=0, weights=share) - centres[which])
            apart = points - centres[which]
            scales[which] += trust * ((apart.T * share) @ apart / share.sum() - scales[which])
        mixing = 0.9 * shares.sum(axis=1) + 0.1 / len(shares)
        return replace(self, weights=mixing / mixing.sum(), centres=centres, scales=scales)


def _effective(log_weights: Floats) -> float:
    if np.isinf(log_weights).all():
        return 0.0
    return float(1 / (softmax(log_weights) ** 2).sum())
