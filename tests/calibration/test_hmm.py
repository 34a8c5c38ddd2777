import pytest

from rarecast.inference.hmm import modes
from rarecast.inference.sampling import job_of
from tests.calibration.ranks import assert_calibrated, scaled
from tests.hmm.families import FAMILIES, prior_draws, small_model

QUICK = ("hurdle gamma with levels", "metropolis")  # the default model and sampler
CASES = [
    pytest.param(name, sampler, marks=[] if (name, sampler) == QUICK else [pytest.mark.slow])
    for name, (_, options, _) in FAMILIES.items()
    for sampler in ("metropolis", "gibbs", "nuts")
    if sampler != "gibbs" or not {"entity_level", "prevalence"} & options.keys()
]


@pytest.mark.parametrize(("name", "sampler"), CASES)
def test_ranks_are_uniform(name, sampler, monkeypatch):
    model = small_model(name)
    replications = 3 if sampler == "nuts" else 12  # NUTS compiles for each set of values
    cases = prior_draws(model, scaled(replications), seed=1)
    prior = modes.Prior(model)  # the same in every replication, and slow to build
    monkeypatch.setattr(modes, "Prior", lambda _: prior)
    sample = job_of(model).samplers(model)[sampler]

    def trial(rng):
        truth, simulated = next(cases)
        seed = int(rng.integers(2**31))
        return truth, sample(
            simulated,
            draws=400,
            tune=150 if sampler != "metropolis" else 600,
            chains=1,
            random_seed=seed,
        )

    assert_calibrated(trial, replications)
