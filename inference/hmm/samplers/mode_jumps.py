"""Modes laid over one another, so that a sampler which explores one explores them all.

Mode k turns a standard score z into the point x_k = centre_k + factor_k z. The modes also share
every point out among themselves, in claims r_k(x) that sum to one. Give the pair (k, z) the density

    posterior(x_k) r_k(x_k) det(factor_k).

Then x_k follows the posterior exactly, however roughly the modes were measured. And z alone has
one peak, at zero, with no valley to cross. This is the Warp-U transformation of Wang, Jones and
Meng (2022), "Warp bridge sampling: the next generation".
"""

from collections.abc import Callable, Sequence

import numpy as np

from rarecast.inference.hmm.samplers.modes import Mode
from rarecast.models.arrays import Floats, Ints

type LogDensity = Callable[[Floats], Floats]
type Gradients = Callable[[Floats], tuple[Floats, Floats]]

_LEAST_MASS = 0.002  # against the heaviest mode
_MOST_MODES = 4  # each adds a pass over the data to every step
_FREEDOM = 5  # claims fall off like t distributions, since normal ones would meet in cliffs


class ModeJumps:
    """The modes that carry weight, out of `modes`, which has the heaviest first."""

    def __init__(self, modes: Sequence[Mode]) -> None:
        least = modes[0].log_mass + np.log(_LEAST_MASS)
        self.modes = [mode for mode in modes[:_MOST_MODES] if mode.log_mass > least]
        self._centres = np.array([mode.point for mode in self.modes])
        self._heights = np.array([mode.log_density for mode in self.modes])
        covariances = np.array([mode.covariance for mode in self.modes])
        self._factors, self._precisions = (
            np.linalg.cholesky(covariances),
            np.linalg.inv(covariances),
        )
        self._log_volumes = np.linalg.slogdet(self._factors)[1]

    @property
    def has_rivals(self) -> bool:
        """Whether there is more than one mode."""
        return len(self.modes) > 1

    def gradient(self, score: Floats, gradients: Gradients) -> tuple[float, Floats]:
        """The log-density of a score with the mode summed out, and its gradient."""
        points = self._points(score)
        (log_density, slopes), (log_claims, pulls) = gradients(points), self._claims(points)
        terms = log_density + log_claims.diagonal() + self._log_volumes
        total = np.logaddexp.reduce(terms)
        slopes = slopes + np.einsum("kj,kjd->kd", np.eye(len(points)) - np.exp(log_claims), pulls)
        return float(total), np.einsum("k,kd,kde->e", np.exp(terms - total), slopes, self._factors)

    def place(self, score: Floats, log_density: LogDensity, rng: np.random.Generator) -> Floats:
        """Draw a mode given the score, and return the point that they make."""
        points = self._points(score)
        terms = log_density(points) + self._claims(points)[0].diagonal() + self._log_volumes
        return np.asarray(points[_draw(terms, rng)])

    def jump(self, point: Floats, log_density: LogDensity, rng: np.random.Generator) -> Floats:
        """A step to the same score, perhaps in another mode. It preserves the posterior."""
        mode = _draw(self._claims(point[None])[0][0], rng)
        score = np.linalg.solve(self._factors[mode], point - self._centres[mode])
        return self.place(score, log_density, rng)

    def _points(self, score: Floats) -> Floats:
        return np.asarray(self._centres + self._factors @ score)

    def _claims(self, points: Floats) -> tuple[Floats, Floats]:
        """By point and mode: the log of the claim, and the gradient of that mode's log-density."""
        apart, power = points[:, None] - self._centres, _FREEDOM + points.shape[1]
        pulled = np.einsum("jde,kje->kjd", self._precisions, apart)
        distance = _FREEDOM + (apart * pulled).sum(axis=-1)
        heights = self._heights - power / 2 * np.log(distance)
        log_claims = heights - np.logaddexp.reduce(heights, axis=1, keepdims=True)
        return log_claims, -power * pulled / distance[..., None]


def _draw(log_weights: Floats, rng: np.random.Generator) -> Ints:
    return np.asarray(np.argmax(log_weights + rng.gumbel(size=len(log_weights))))
