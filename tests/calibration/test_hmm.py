"""Simulation-based calibration of every HMM family, by every sampler that supports it.

Parameters and values are drawn from the model's own `pymc_model`.
"""

import numpy as np
import pytest

from rarecast.inference.hmm.samplers import density, modes, nuts
from rarecast.inference.hmm.samplers.mode_jumps import ModeJumps
from rarecast.inference.sampling import job_of, sampler_for
from tests.calibration.ranks import assert_calibrated, scaled
from tests.calibration.recompiled import compile_density, keep_shapes
from tests.hmm.families import FAMILIES, prior_draws, small_model

REPLICATIONS = 12
CHAINS = {
    "metropolis": {"draws": 400, "tune": 600, "chains": 1},
    "gibbs": {"draws": 600, "tune": 150, "chains": 1},
    "nuts": {"draws": 200, "tune": 150, "chains": 1},
}


def simulations(model, monkeypatch):
    prior = modes.Prior(model)  # the same in every replication, and slow to build
    monkeypatch.setattr(modes, "Prior", lambda _: prior)
    return prior_draws(model, scaled(REPLICATIONS), seed=1)


@pytest.mark.parametrize(
    ("name", "method"), [("hurdle gamma with levels", "metropolis"), ("poisson", "gibbs")]
)
def test_the_samplers_written_by_hand(name, method, monkeypatch):
    cases = simulations(small_model(name), monkeypatch)

    def trial(rng):
        truth, model = next(cases)
        seed = int(rng.integers(2**31))
        return truth, sampler_for(model, method)(model, **CHAINS[method], random_seed=seed)

    assert_calibrated(trial, REPLICATIONS)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_every_sampler(name, monkeypatch):
    """One compiled gradient serves NUTS, with jumps between modes, and the mode search."""
    keep_shapes(monkeypatch)
    template = small_model(name)
    cases, density_of = simulations(template, monkeypatch), compile_density(template)

    def trial(rng):
        truth, model = next(cases)
        compiled, posterior = density_of(model), modes.posterior_of(model)
        point = rng.normal(posterior.prior.centre, 0.1)
        assert compiled(point)[0] == pytest.approx(posterior.log_density(point[None])[0])
        monkeypatch.setattr(density.Posterior, "gradients", lambda _, x: nuts.stacked(compiled, x))

        def by_nuts(model, **options):
            mode_jumps = ModeJumps(modes.find_modes(model, posterior, rng))
            return nuts.overlaid(compiled, posterior.prior, mode_jumps, **options)

        truths, draws = {}, {}
        for method, sample in (job_of(model).samplers(model) | {"nuts": by_nuts}).items():
            idata = sample(model, **CHAINS[method], random_seed=int(rng.integers(2**31)))
            for variable, value in truth.items():
                truths[f"{method}: {variable}"] = value
                draws[f"{method}: {variable}"] = np.asarray(idata["posterior"][variable])
        return truths, draws

    assert_calibrated(trial, REPLICATIONS)
