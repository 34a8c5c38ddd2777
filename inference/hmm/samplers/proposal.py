"""A proposal shaped like the posterior: t distributions about each mode, tuned by pilot draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betaln, softmax

from rarecast.inference.hmm.samplers.modes import Mode
from rarecast.models.arrays import Floats

_GOOD_ENOUGH = 0.6
_PAID_BACK = 60  # effective draws for each dimension, beyond which another round would not pay
_FIRST_ROUND, _LARGEST_ROUND = 150, 8000
_MOST_MATCHED, _MOST_ADDED, _SHORTFALL = 4000, 4, 8.0
_DRAWS_A_COMPONENT = 40  # for each dimension


@dataclass(frozen=True)
class Proposal:
    """A mixture whose components are each a linear map of independent t variables.

    A multivariate t would not do: its tails are heavy only where every coordinate strays at once.
    Most draws have light tails, so that they are often accepted. A small share is wider and has
    heavy ones, so that the chain does not stick where the posterior's tails are heavy.

    `efficiency` is the effective share of its last pilot draws, as importance samples. It is 1
    where the proposal is the posterior.
    """

    weights: Floats  # (components,)
    centres: Floats  # (components, dimensions)
    scales: Floats  # (components, dimensions, dimensions)
    efficiency: float = np.nan

    @classmethod
    def at(cls, modes: Sequence[Mode], target: Callable[[Floats], Floats]) -> Self:
        """Laplace's approximation at each mode, leaning along each axis as the `target` does.

        How far the target has fallen at three standard deviations gives a width for each side
        (Geweke, 1989). The log odds of a rare state, for one, have a long tail on one side only.
        """
        weights, centres, scales = softmax([mode.log_mass for mode in modes]), [], []
        for mode in modes:
            axes = np.linalg.cholesky(mode.covariance).T
            fall = mode.log_density - target(mode.point + 3 * np.vstack([axes, -axes]))
            up, down = (3 / np.sqrt(2 * fall.clip(1.5, 18))).reshape(2, -1)
            centres.append(mode.point + 0.6 * (up - down) @ axes)
            scales.append(axes.T * np.maximum((up**2 + down**2) / 2, 0.8) @ axes)
        return cls(0.9 * weights + 0.1 / len(modes), np.array(centres), np.array(scales))

    @property
    def _tails(self) -> list[tuple[float, float, float]]:
        """The share, degrees of freedom and width of each kind of draw."""
        size = self.centres.shape[1]
        if len(self.weights) == 1:
            return [(0.9, max(15, size), 1.0), (0.1, 4, 1.3)]
        return [(0.85, max(10, size), 1.0), (0.15, 3, 1.3)]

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
        proposal, tried, size = self, [], min(max(_FIRST_ROUND, count // 16), count)
        while 1 < size <= count:
            points = proposal.draw(size, rng)
            log_weights = target(points) - proposal.log_density(points)
            tried.append(replace(proposal, efficiency=_effective(log_weights) / size))
            ample = tried[-1].efficiency * size > _PAID_BACK * points.shape[1]
            if not ample and not 0 < tried[-1].efficiency < _GOOD_ENOUGH:
                break
            proposal = proposal.matched(points, log_weights, rng)
            if ample:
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

    def matched(self, points: Floats, log_weights: Floats, rng: np.random.Generator) -> Self:
        """A proposal nearer to these weighted draws, with more components if the draws are many.

        Each new one begins where the proposal falls shortest (Raftery and Bao, 2010).
        """
        room = len(points) // (_DRAWS_A_COMPONENT * points.shape[1]) - len(self.weights)
        # Weights are truncated at sqrt(n) times their mean (Ionides, 2008), so none rules alone.
        weights = np.minimum(shares := softmax(log_weights), len(points) ** -0.5)
        chance = (
            np.minimum(weights * _MOST_MATCHED, 1) if len(points) > _MOST_MATCHED else weights > 0
        )
        kept = rng.random(len(points)) < chance
        target = np.log(shares[kept] * len(points)) + self.log_density(points[kept])
        points, weights = points[kept], weights[kept] / chance[kept]
        matched = self._moved(points, weights / weights.sum())
        for _ in range(min(room, _MOST_ADDED)):
            shortfall = target - matched.log_density(points)
            if shortfall.max() < np.log(_SHORTFALL):
                break
            worst = points[[shortfall.argmax()]]
            nearest = matched._by_component(worst).argmax()
            matched = replace(
                matched,
                weights=np.append(0.9 * matched.weights, 0.1),
                centres=np.concatenate([matched.centres, worst]),
                scales=matched.scales[[*range(len(matched.scales)), nearest]],
            )
            # The draws that are worst covered count for more, since it is they that make it stick.
            stressed = weights * np.exp(shortfall.clip(0, 5) / 2)
            matched = matched._moved(points, stressed / stressed.sum())
        return matched._moved(points, weights / weights.sum()) if room > 0 else matched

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
        mixing = 0.75 * shares.sum(axis=1) + 0.25 / len(shares)
        return replace(self, weights=mixing / mixing.sum(), centres=centres, scales=scales)


def _effective(log_weights: Floats) -> float:
    if np.isinf(log_weights).all():
        return 0.0
    return float(1 / (softmax(log_weights) ** 2).sum())
