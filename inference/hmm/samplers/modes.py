"""The modes of an HMM's posterior, from several starts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from rarecast.inference.hmm.partitioned_likelihood import PartitionedLikelihood
from rarecast.inference.hmm.samplers.density import LocalLikelihood, Posterior, Prior
from rarecast.inference.hmm.samplers.starts import starting_values
from rarecast.inference.progress import log
from rarecast.inference.samplers.chains import in_threads
from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError
from rarecast.models.hmm.kernel.likelihood import Likelihood

_SEARCH_WORK = 4_000_000  # the starts climb on a sample of entities that costs no more than this
_RIVAL = 10.0  # a mode further below the best than this, in log-density, carries no weight
_STEP = 1e-4
_PROBE, _FLAT, _FALLEN = 8.0, 4.0, 8.0  # a normal log-density falls by 32 in 8 standard deviations


@dataclass(frozen=True)
class Mode:
    """A peak, and the normal law that matches its curvature."""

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


def posterior_of(model: Any) -> Posterior:
    """The posterior density of an `HMM`."""
    log.info("Preparing the model (the first run on a machine also compiles its kernels)")
    if model.partitioned is not None:
        return Posterior(Prior(model), PartitionedLikelihood(model))
    return Posterior(Prior(model), LocalLikelihood(model.likelihood))


def find_modes(model: Any, posterior: Posterior, rng: np.random.Generator) -> list[Mode]:
    """The modes that carry weight, the heaviest first."""
    likelihood = sample_of_entities(model.likelihood, _SEARCH_WORK, rng)
    whole = likelihood.work == posterior.likelihood.work
    at_hand = whole and model.partitioned is None  # a climb would make hundreds of round trips
    search = posterior if at_hand else Posterior(posterior.prior, LocalLikelihood(likelihood))
    count = 1 if len(model.states) == 1 else min(3 * len(model.states), 16)
    guesses = starting_values(likelihood.spec, likelihood.rows, count, rng)
    starts = _possible(search, np.array([posterior.prior.locate(guess) for guess in guesses]))

    log.info("Climbing from %d starts", len(starts))
    scale = np.eye(starts.shape[1])
    search.gradients(starts[:1])  # builds the graph once, before threads share it
    peaks = in_threads(lambda start: _climb(search, start, scale), starts)
    modes = _distinct(search, peaks)
    if not whole:
        log.info("Refining the best modes on all the rows")
        shrink = np.sqrt(likelihood.work / posterior.likelihood.work)
        scales = [np.linalg.cholesky(mode.covariance) * shrink for mode in modes[:3]]
        pairs = zip(modes, scales, strict=False)
        modes = _distinct(posterior, [_climb(posterior, m.point, scale) for m, scale in pairs])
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


def _climb(posterior: Posterior, start: Floats, scale: Floats) -> tuple[Floats, float]:
    """Quasi-Newton ascent, in coordinates whose unit steps are the columns of `scale`."""

    def objective(z: Floats) -> tuple[float, Floats]:
        density, slope = posterior.gradients((start + scale @ z)[None])
        # A line search can back away from a large value, but not from an infinite one.
        return min(-density[0], 1e100), -slope[0] @ scale

    options = {"maxiter": 300, "maxcor": 30, "ftol": 1e-11, "gtol": 1e-2}
    result = minimize(objective, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return start + scale @ result.x, -float(result.fun)


def _distinct(posterior: Posterior, peaks: list[tuple[Floats, float]]) -> list[Mode]:
    modes: list[Mode] = []
    for point, density in sorted(peaks, key=lambda peak: -peak[1]):
        rival = not modes or density > modes[0].log_density - _RIVAL
        if rival and not any(mode.holds(point) for mode in modes):
            local = Mode(point, density, _covariance(posterior, point))
            modes.append(_past_ripples(posterior, local))
    return modes


def _covariance(posterior: Posterior, point: Floats) -> Floats:
    """The inverse of the curvature, from differences of the gradient."""
    steps = _STEP * np.eye(len(point))
    _, slopes = posterior.gradients(np.concatenate([point + steps, point - steps]))
    curvature = (slopes[len(point) :] - slopes[: len(point)]) / (2 * _STEP)
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    # The priors have a curvature of about 0.25 or more, so a flatter direction is a ridge.
    return np.asarray((vectors / np.abs(values).clip(0.1, 1e12)) @ vectors.T)


def _past_ripples(posterior: Posterior, mode: Mode) -> Mode:
    """The mode, widened along each coordinate in which its curvature is only that of a ripple.

    Long entities have levels that are known more finely than their grid. The density then ripples
    as the common mean or `level_sd` slides the grid, on a hill that is many ripples wide.
    """

    def fall(step: Floats) -> float:
        return mode.log_density - float(
            posterior.log_density(mode.point + np.stack([step, -step])).mean()
        )

    covariance = mode.covariance.copy()
    steps = np.diag(_PROBE / np.sqrt(np.diag(np.linalg.inv(covariance))))
    for axis, step in enumerate(steps):
        if (fallen := fall(step)) >= _FLAT:
            continue
        while fallen < _FALLEN and step[axis] < _PROBE:
            step *= 2
            fallen = fall(step)
        covariance[axis] = covariance[:, axis] = 0
        covariance[axis, axis] = step[axis] ** 2 / (2 * np.clip(fallen, _FALLEN, 4 * _FALLEN))
    return replace(mode, covariance=covariance)
