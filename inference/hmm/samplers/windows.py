"""A cheaper likelihood for models with entity levels, under which Metropolis is still exact.

An entity's rows rule out most of the grid of levels. So each entity is summed over its own window
of the grid. That leaves out a sliver of the likelihood. To put it back, one evaluation in `_AUDIT`
also sums over the whole grid, and counts the difference `_AUDIT` times. The result is an unbiased
estimate of the likelihood, and a Metropolis chain on such an estimate has the exact posterior as
its target (Andrieu and Roberts, 2009).
"""

import numpy as np
from scipy.special import softmax

from rarecast.inference.hmm.samplers.density import VALUE, LocalLikelihood, Posterior
from rarecast.inference.hmm.samplers.modes import Mode
from rarecast.inference.samplers.chains import in_threads
from rarecast.models.arrays import Floats
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import Parameters

_AUDIT = 100
_LEFT_OUT = 0.05  # the most that all the entities together may lose at each end, about the mode
_REACH = 1.5  # of the probes from a mode, in standard deviations
_LEAST_WORK, _WORTH_IT = 1_000_000, 0.75


class WindowedLikelihood:
    """The unbiased estimate. `chances` (entities, levels) says where each entity's level lies."""

    def __init__(self, whole: LocalLikelihood, chances: Floats, rng: np.random.Generator) -> None:
        tail, n_levels = _LEFT_OUT / len(chances), chances.shape[1]
        below, above = ((c.cumsum(axis=1) < tail).sum(axis=1) for c in (chances, chances[:, ::-1]))
        count = n_levels - below - above
        # A block takes as many levels as its widest window has, so like windows go together.
        likelihood = Likelihood(whole.likelihood.spec, whole.likelihood.rows, group=count)
        entity = likelihood.layout.entity
        most = np.where(entity >= 0, count[entity], 1).max(axis=1, keepdims=True)
        lowest = np.clip(below[entity] - (most - count[entity]) // 2, 0, n_levels - most)
        self._windowed = LocalLikelihood(likelihood, np.hstack([lowest, most]))
        self._whole, self._rng, self.work = whole, rng, self._windowed.work + whole.work // _AUDIT

    def __call__(self, batch: Parameters, gradient: bool) -> Parameters:
        """The log of the estimate under each of a batch. It has no gradient."""
        total = self._windowed(batch, False)[VALUE]
        audited = self._rng.random(len(total)) < 1 / _AUDIT
        if audited.any():
            whole = self._whole({name: v[audited] for name, v in batch.items()}, False)[VALUE]
            with np.errstate(invalid="ignore"):  # where neither has any probability
                missed = -np.expm1(np.minimum(total[audited] - whole, 0))
            total[audited] = whole + np.log1p((_AUDIT - 1) * missed)
        return {VALUE: total}


def windowed(posterior: Posterior, modes: list[Mode], rng: np.random.Generator) -> Posterior:
    """The posterior with windows about these modes, if they save enough, and otherwise as it is."""
    whole, prior = posterior.likelihood, posterior.prior
    if not isinstance(whole, LocalLikelihood) or "level_sd" not in prior.places:
        return posterior
    if whole.work < _LEAST_WORK:
        return posterior
    # The common mean slides the grid, and `level_sd` stretches it.
    axes = [prior.places[name].start for name in (prior.spec.name("mean", 0), "level_sd")]
    probes = []
    for mode in modes[:3]:
        steps = _REACH * mode.covariance[axes] / np.sqrt(mode.covariance[axes, axes])[:, None]
        probes += [*(mode.point + steps), *(mode.point - steps)]
    likelihood, (_, values) = whole.likelihood, prior.at(np.array(probes))

    def chances(probe: int) -> Floats:
        inputs = likelihood.arrays({name: value[probe] for name, value in values.items()})
        joint = softmax(calls.filtered(inputs, keep=likelihood.lengths - 1)[1], axis=(1, 2))
        return np.asarray(joint.sum(axis=2))

    found = np.mean(in_threads(chances, range(len(probes))), axis=0)
    cheaper = WindowedLikelihood(whole, found, rng)
    return Posterior(prior, cheaper) if cheaper.work < _WORTH_IT * whole.work else posterior
