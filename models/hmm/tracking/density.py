"""The posterior density of the chain's parameters, by hand. `declaration` has the same in PyMC."""

from collections.abc import Mapping
from functools import cached_property
from itertools import product

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.hmm.maths import Tensor
from rarecast.models.hmm.tracking.kernel.chain import PARAMETERS, log_likelihoods
from rarecast.models.hmm.tracking.kernel.records import Records, layout_of
from rarecast.models.hmm.tracking.specification import TrackingSpecification

# The likelihood would gladly give every entity one spread and call the more variable ones a
# lasting event. So the rows that the pooled spread counts as, and the duration, are bounded.
_MOST_WEIGHT, _LONGEST = 40.0, 6.0
# In quiet data it would also be rid of lone events, by one endless spell that holds none.
_LEAST_SHARE = 0.1
_STEP = 0.01  # of the differences that give a slope and a curvature


def default_priors(spec: TrackingSpecification) -> dict[str, tuple[float, float]]:
    """The mean and sd of the normal prior on each parameter's logit. See `derived` for its use."""
    priors = {"pooling": (-1.0, 1.0)}
    if spec.duration is None:
        priors["persistence"] = 0.5, 1.0
    if spec.by_row:
        priors["intensity"] = -0.2, 0.75
    return priors


def derived(spec: TrackingSpecification, learned: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What the parameters, which are all shares, stand for. They may be PyTensor variables."""
    found = {"spread_weight": _MOST_WEIGHT * learned["pooling"]}
    if spec.duration is None:
        found["duration"] = 1 + (_LONGEST - 1) * learned["persistence"]
    if spec.by_row:
        found["event_share"] = _LEAST_SHARE + (1 - _LEAST_SHARE) * learned["intensity"]
    return found


def with_pinned(spec: TrackingSpecification, learned: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The learned parameters, and the rest of `chain.PARAMETERS`."""
    pinned = {"duration": spec.duration, "event_share": 1.0, "prevalence": spec.prevalence}
    return {**pinned, **learned, **derived(spec, learned)}


def constrained(spec: TrackingSpecification, points: Floats) -> dict[str, Floats]:
    """The learned parameters by name, from (..., parameter) logits."""
    shares = (1 + np.tanh(np.moveaxis(points, -1, 0) / 2)) / 2
    return dict(zip(default_priors(spec), shares, strict=True))


class ChainDensity:
    """The log posterior density, over the logits, given forecasts that all have values."""

    def __init__(self, spec: TrackingSpecification, forecasts: Records) -> None:
        self.spec, self.forecasts = spec, forecasts
        self.centre, self._sd = np.array(list(default_priors(spec).values())).T
        self._settings = layout_of(spec).settings

    def log_likelihood(self, points: Floats) -> Floats:
        """One number for each row of `points`."""
        named, out = with_pinned(self.spec, constrained(self.spec, points)), np.empty(len(points))
        draws = np.column_stack(np.broadcast_arrays(*(named[name] for name in PARAMETERS)))
        log_likelihoods(self._settings, self.forecasts, draws, out)
        return np.where(np.isnan(out), -np.inf, out)

    def __call__(self, points: Floats) -> Floats:
        """The log-likelihood plus the log prior."""
        prior = ((points - self.centre) / self._sd) ** 2 / 2 + np.log(np.sqrt(2 * np.pi) * self._sd)
        return np.asarray(self.log_likelihood(points) - prior.sum(axis=1))

    @cached_property
    def laplace(self) -> tuple[Floats, Floats]:
        """The mode, by Newton's method, and the inverse of the curvature there."""
        # Where the baseline misses something, there can be a higher mode far from the prior's.
        starts = self.centre + np.array(list(product((-6, -3, 0, 3), repeat=len(self.centre))))
        point, lengths = starts[self(starts).argmax()], 2.0 ** -np.arange(8)
        for _ in range(50):
            slope, curvature = self._differences(point)
            # Away from the mode the density may curve upwards, so the prior's curvature is a floor.
            values, vectors = np.linalg.eigh(curvature)
            covariance = vectors / np.maximum(np.abs(values), self._sd.max() ** -2) @ vectors.T
            step = covariance @ slope
            if slope @ step < 1e-3:
                break
            tried = point + np.outer(lengths, step / max(1, np.abs(step).max()))
            heights = self(np.vstack([tried, point]))
            if heights.argmax() == len(tried):
                break
            point = tried[heights.argmax()]
        return point, covariance

    @property
    def mode(self) -> dict[str, Floats]:
        """The learned parameters at the mode."""
        return constrained(self.spec, self.laplace[0])

    def _differences(self, point: Floats) -> tuple[Floats, Floats]:
        n = len(point)
        moves = _STEP * np.eye(n)
        pairs = (moves[:, None] + moves).reshape(-1, n)
        up, down = (self(point + sign * pairs).reshape(n, n) for sign in (1, -1))
        second = up + down - 2 * self(point[None])
        own = np.diag(second) / 4
        slope = np.diag(up - down) / (4 * _STEP)
        return slope, (own[:, None] + own - second) / (2 * _STEP**2)
