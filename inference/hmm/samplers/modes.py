"""The modes of an HMM's posterior, from several starts."""

from dataclasses import dataclass, replace

import numpy as np

from rarecast.inference.hmm.samplers.density import LocalLikelihood, Posterior
from rarecast.inference.hmm.samplers.starts import starting_values
from rarecast.inference.progress import log
from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.model import HMM

_SEARCH_WORK = 2_000_000  # the starts climb on a sample of entities that costs no more than this
_RIVAL = 10.0  # a mode further below the best than this, in log-density, carries no weight
_STEP = 1e-5
_MOST_STEPS, _LONGEST_STEP, _CLOSE = 400, 2.0, 1e-3
_PROBE, _FLAT, _FALLEN = 8.0, 4.0, 8.0  # a normal log-density falls by 32 in 8 standard deviations


@dataclass(frozen=True)
class Mode:
    """A peak, and the normal distribution that matches its curvature."""

    point: Floats
    log_density: float
    covariance: Floats

    @property
    def log_mass(self) -> float:
        """Laplace's estimate, up to a constant."""
        return self.log_density + float(np.linalg.slogdet(self.covariance)[1]) / 2

    def holds(self, point: Floats) -> bool:
        """Whether a point lies within one standard deviation of the peak."""
        apart = point - self.point
        return bool(apart @ np.linalg.solve(self.covariance, apart) < 1)


def find_modes(model: HMM, posterior: Posterior, rng: np.random.Generator) -> list[Mode]:
    """The modes that carry weight, the heaviest first."""
    likelihood = sample_of_entities(model.likelihood, _SEARCH_WORK, rng)
    whole = likelihood.work == posterior.likelihood.work
    at_hand = whole and model.partitioned is None  # a climb would make hundreds of round trips
    search = posterior if at_hand else Posterior(posterior.prior, LocalLikelihood(likelihood))
    count = 1 if len(model.states) == 1 else min(3 * len(model.states), 16)
    guesses = starting_values(likelihood.spec, likelihood.rows, count, rng)
    starts = _possible(search, np.array([posterior.prior.locate(guess) for guess in guesses]))

    log.info("Climbing from %d starts", len(starts))
    modes = _distinct(search, *_climb(search, starts, np.eye(starts.shape[1])))
    if not whole:
        log.info("Refining the best modes on all the rows")
        shrink = likelihood.work / posterior.likelihood.work
        best, covariances = zip(*((mode.point, mode.covariance) for mode in modes[:3]), strict=True)
        peaks = _climb(posterior, np.array(best), shrink * np.array(covariances))
        modes = _distinct(posterior, *peaks)
    return sorted(modes, key=lambda mode: -mode.log_mass)


def sample_of_entities(likelihood: Likelihood, work: int, rng: np.random.Generator) -> Likelihood:
    """The likelihood or, if a pass would cost more than `work`, a random share of its entities."""
    n_entities = len(likelihood.lengths)
    count = max(n_entities * work // likelihood.work, 100)
    if count >= n_entities:
        return likelihood
    return Likelihood(
        likelihood.spec, likelihood.rows.of_entities(rng.permutation(n_entities) < count)
    )


def _possible(posterior: Posterior, starts: Floats) -> Floats:
    """The starts, each drawn towards the prior's centre for as long as the prior rules it out."""
    centre = posterior.prior.centre
    starts = np.where(np.isfinite(starts), starts, centre)
    for kept in (0.5, 0.5, 0.5, 0.0):
        outside = np.isinf(posterior.log_density(starts))
        if not outside.any():
            return starts
        starts[outside] = centre + kept * (starts[outside] - centre)
    possible = np.isfinite(posterior.log_density(starts))
    if not possible.any():
        raise InputError("The data has no probability under these priors and pins. Widen them.")
    return starts[possible]


def _climb(posterior: Posterior, starts: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """The peak above each start, and its log-density, by BFGS from a guess at the `covariance`.

    The climbs go in step, so that each round is one batch. One that has fallen far behind the best
    need not find its peak as closely.
    """
    points, (density, slopes) = starts.copy(), posterior.gradients(starts)
    inverse, reach = covariance + np.zeros((len(starts), 1, 1)), np.ones(len(starts))
    for _ in range(_MOST_STEPS):
        steps = np.einsum("sij,sj->si", inverse, slopes)
        behind = np.maximum(density.max() - density - _RIVAL, 0)
        going = ((steps * slopes).sum(axis=1) > _CLOSE * (1 + behind)) & (reach > 1e-10)
        if not going.any():
            break
        steps *= (reach / np.maximum(np.abs(steps).max(axis=1) / _LONGEST_STEP, 1))[:, None]
        tried = posterior.gradients(points[going] + steps[going])
        for i, new, slope in zip(np.flatnonzero(going), *tried, strict=True):
            step, promised, gained = steps[i], steps[i] @ slopes[i], new - density[i]
            if gained < 1e-4 * promised:  # back away to the top of the parabola
                reach[i] *= np.clip(promised / (2 * (promised - gained)), 0.1, 0.5)
                continue
            bend = step @ (change := slopes[i] - slope)
            if bend > 0.01 * promised:
                turn = np.eye(len(step)) - np.outer(step, change) / bend
                inverse[i] = turn @ inverse[i] @ turn.T + np.outer(step, step) / bend
            else:  # the slope is not yet easing, so go further along it
                inverse[i] += np.outer(step, step) / promised
            points[i], density[i], slopes[i], reach[i] = points[i] + step, new, slope, 1
    return points, density


def _distinct(posterior: Posterior, points: Floats, densities: Floats) -> list[Mode]:
    modes: list[Mode] = []
    for point, density in sorted(zip(points, densities, strict=True), key=lambda peak: -peak[1]):
        rival = not modes or density > modes[0].log_density - _RIVAL
        if rival and not any(mode.holds(point) for mode in modes):
            local = Mode(point, density, _covariance(posterior, point))
            modes.append(_past_ripples(posterior, local))
    return modes


def _covariance(posterior: Posterior, point: Floats) -> Floats:
    """The inverse of the curvature, from differences of the gradient."""
    _, slopes = posterior.gradients(point + _STEP * np.eye(len(point) + 1, len(point)))
    curvature = (slopes[-1] - slopes[:-1]) / _STEP
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    # The priors have a curvature of about 0.25 or more, so a flatter direction is a ridge.
    return np.asarray((vectors / np.abs(values).clip(0.1, 1e12)) @ vectors.T)


def _past_ripples(posterior: Posterior, mode: Mode) -> Mode:
    """The mode, widened along each coordinate in which its curvature is only that of a ripple.

    Long entities have levels that are known more finely than their grid. The density then ripples
    as the common mean or `level_sd` slides the grid, on a hill that is many ripples wide.
    """

    def fall(steps: Floats) -> Floats:
        around = posterior.log_density(mode.point + np.concatenate([steps, -steps]))
        return np.asarray(mode.log_density - around.reshape(2, -1).mean(axis=0))

    covariance = mode.covariance.copy()
    steps = np.diag(_PROBE / np.sqrt(np.diag(np.linalg.inv(covariance))))
    for axis, (step, fallen) in enumerate(zip(steps, fall(steps), strict=True)):
        if fallen >= _FLAT:
            continue
        while fallen < _FALLEN and step[axis] < _PROBE:
            step *= 2
            (fallen,) = fall(step[None])
        covariance[axis] = covariance[:, axis] = 0
        covariance[axis, axis] = step[axis] ** 2 / (2 * np.clip(fallen, _FALLEN, 4 * _FALLEN))
    return replace(mode, covariance=covariance)
