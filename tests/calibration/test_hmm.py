"""Calibration of every HMM family, by every sampler that supports it.

Parameters come from PyMC's prior, and values from the model. The true parameters are then an exact
draw from the posterior. So a right sampler that starts there stays in the posterior, however short
its run, and any statistic has the same mean before and after (Geweke, 2004). That needs no search
for modes and no tuning, so hundreds of replications take a second or two. `make calibrate` also
ranks the truth among the draws of whole fits.
"""

from functools import cache

import numpy as np
import pytest
from scipy import stats

from rarecast.inference.hmm.samplers import gibbs, metropolis, nuts
from rarecast.inference.hmm.samplers.density import LocalLikelihood, Posterior, posterior_of
from rarecast.inference.hmm.samplers.mode_jumps import ModeJumps
from rarecast.inference.hmm.samplers.modes import find_modes
from rarecast.inference.hmm.samplers.prior import JointPrior
from rarecast.inference.hmm.samplers.proposal import Proposal
from rarecast.inference.sampling import samplers_for
from rarecast.models.hmm.priors import Standardised
from tests.calibration.ranks import FALSE_ALARMS, assert_calibrated, scaled
from tests.hmm.families import FAMILIES, prior_draws, small_model

SHORT_RUNS, WHOLE_FITS = 250, 12
QUICK = {"metropolis": "hurdle gamma with levels", "gibbs": "poisson"}
CHAINS = {
    "metropolis": {"draws": 400, "tune": 1000, "chains": 1},
    "gibbs": {"draws": 600, "tune": 150, "chains": 1},
    "nuts": {"draws": 150, "tune": 150, "chains": 1},
}


@cache
def simulations(name):
    template = small_model(name)
    prior = JointPrior(template.spec, template.given_priors)
    cases = list(prior_draws(template, scaled(SHORT_RUNS), seed=1))
    return prior, np.array([prior.locate(truth) for truth, _ in cases]), [m for _, m in cases]


def short_metropolis(model, prior, start, proposal, rng):
    points = np.vstack([start, proposal.draw(40, rng)])
    density = Posterior(prior, LocalLikelihood(model.likelihood)).log_density(points)
    return points[metropolis.accept_or_reject(density - proposal.log_density(points), rng)[-1]]


def short_metropolis_nearby(model, prior, start, proposal, rng):
    """For sharper posteriors: given a noisy copy of the point, which says where to propose."""
    spread = proposal.scales / 16
    copy = rng.multivariate_normal(start, spread[0])
    nearby = Proposal(np.ones(1), copy[None], spread)
    points = np.vstack([start, nearby.draw(60, rng)])
    density = Posterior(prior, LocalLikelihood(model.likelihood)).log_density(points)
    density += stats.multivariate_normal.logpdf(points, copy, spread[0])
    return points[metropolis.accept_or_reject(density - nearby.log_density(points), rng)[-1]]


def short_gibbs(model, prior, start, proposal, rng):
    chain = gibbs.HMMGibbs(model, prior, start, rng)
    for _ in range(3):
        chain.sweep(adaptation=0)
    return prior.locate(chain.values)


def assert_stays_in_the_posterior(name, method):
    (prior, truths, models), rng = simulations(name), np.random.default_rng(2)
    proposal = Proposal(np.ones(1), truths.mean(axis=0)[None], np.cov(truths.T)[None])
    step = short_metropolis if name == QUICK[method] else short_metropolis_nearby
    step = short_gibbs if method == "gibbs" else step
    ends = np.array([step(m, prior, x, proposal, rng) for m, x in zip(models, truths, strict=True)])
    assert (ends != truths).any(axis=1).mean() > 0.25

    def statistics(points):
        _, values = prior.at(points)
        each = ({name: value[i] for name, value in values.items()} for i in range(len(points)))
        fit = [m.likelihood.log_likelihood(p).sum() for m, p in zip(models, each, strict=True)]
        return np.column_stack([points, np.abs(points - truths.mean(axis=0)), fit])

    p_values = stats.ttest_rel(statistics(truths), statistics(ends)).pvalue
    assert p_values.min() > FALSE_ALARMS / p_values.size, f"It drifts. P-values: {p_values}"


@pytest.mark.parametrize(
    ("name", "method"),
    [
        pytest.param(name, method, marks=[pytest.mark.slow] * (QUICK[method] != name))
        for name, (_, options, _) in FAMILIES.items()
        for method in QUICK
        if method == "metropolis"
        or not options.keys()
        & {"entity_level", "prevalence", "ar", "transition_formula", "duration_shape"}
    ],
)
def test_a_short_run_from_the_truth_stays_in_the_posterior(name, method):
    assert_stays_in_the_posterior(name, method)


def no_jacobian(monkeypatch):
    backward = Standardised.backward
    monkeypatch.setattr(Standardised, "backward", lambda *a: (backward(*a)[0], 0 * a[-1]))


def prior_count_off_by_one(monkeypatch):
    update = gibbs.HMMGibbs._update_probabilities
    monkeypatch.setattr(
        gibbs.HMMGibbs, "_update_probabilities", lambda s, k, n: update(s, k, n + 1)
    )


def proposal_left_out(monkeypatch):
    monkeypatch.setattr(Proposal, "log_density", lambda _, points: np.zeros(len(points)))


@pytest.mark.parametrize(
    ("method", "plant"),
    [
        ("metropolis", no_jacobian),
        ("metropolis", proposal_left_out),
        ("gibbs", prior_count_off_by_one),
    ],
)
def test_a_planted_fault_is_caught(method, plant, monkeypatch):
    simulations(QUICK[method])
    plant(monkeypatch)
    with pytest.raises(AssertionError, match="It drifts"):
        assert_stays_in_the_posterior(QUICK[method], method)


def by_nuts(model, *, random_seed, **lengths):
    """On the NumPy gradient, which equals that of `pymc_model` and needs no compiling."""
    posterior = posterior_of(model)
    modes = ModeJumps(find_modes(model, posterior, np.random.default_rng(random_seed)))

    def density(point):
        return [part[0] for part in posterior.gradients(point[None])]

    return nuts.overlaid(density, posterior.prior, modes, random_seed=random_seed, **lengths)


@pytest.mark.slow
@pytest.mark.lengthy
@pytest.mark.parametrize("name", FAMILIES)
def test_whole_fits_rank_the_truth_uniformly(name):
    cases = prior_draws(small_model(name), scaled(WHOLE_FITS), seed=1)

    def trial(rng):
        (truth, model), truths, draws = next(cases), {}, {}
        for method, sample in (samplers_for(model) | {"nuts": by_nuts}).items():
            idata = sample(model, **CHAINS[method], random_seed=int(rng.integers(2**31)))
            for variable, value in truth.items():
                truths[f"{method}: {variable}"] = value
                draws[f"{method}: {variable}"] = np.asarray(idata["posterior"][variable])
        return truths, draws

    assert_calibrated(trial, WHOLE_FITS)
