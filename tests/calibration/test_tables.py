"""Simulation-based calibration of every table model and sampler.

Parameters and counts are drawn from the model's own `pymc_model`. A model's prior is centred on its
table's sample size, which here is held at that of a template. Tables are passed over only for
their counts, which leaves the ranks uniform.
"""

from functools import cache

import numpy as np
import pymc as pm
import pytest

import rarecast as rc
from rarecast.inference.sampling import sampler_for
from rarecast.inference.tables.samplers import ipf, network_gibbs
from rarecast.models.tables.clumps import model as clumps
from tests.calibration.ranks import assert_calibrated, scaled
from tests.tables.posteriors import UNCOMPILED, table_of

TEMPLATE = np.full((2, 4), 3)
LARGEST_COUNT = 32
REPLICATIONS = 60
# The default prior is so wide that it mostly makes tables with one occupied cell.
PRIOR = (1.5, 0.7)
CHAIN = {"draws": 150, "tune": 40, "chains": 1}

MODELS = {
    "shrunk": lambda table, clumped: rc.LogLinear(table, prior=PRIOR, clumps=clumped),
    "flattened": lambda table, clumped: rc.LogLinear(table, 1, prior=1.0, clumps=clumped),
    "network": lambda table, clumped: rc.Network(
        table, parents={"b": "a"}, prior=PRIOR, clumps=clumped
    ),
}


def model_of(counts, family, clumped):
    model = MODELS[family](table_of(np.reshape(counts, TEMPLATE.shape), ordinal="b"), clumped)
    model.expected_size = float(TEMPLATE.sum())
    return model


def simulations(declared, replications):
    """Parameters from the prior, each with its counts."""
    drawn = pm.sample_prior_predictive(
        2 * scaled(replications), model=declared, random_seed=0, compile_kwargs=UNCOMPILED
    )
    for i, counts in enumerate(drawn["prior_predictive"]["counts"].to_numpy()[0]):
        if 0 < counts.max() <= LARGEST_COUNT:
            yield {name: values[0, i].to_numpy() for name, values in drawn["prior"].items()}, counts


@cache
def simulated_by(family, clumped):
    return list(simulations(model_of(TEMPLATE, family, clumped).pymc_model, REPLICATIONS))


def gibbs_trials(family, clumped):
    simulated = iter(simulated_by(family, clumped))

    def trial(rng):
        truth, counts = next(simulated)
        model = model_of(counts, family, clumped)
        return truth, sampler_for(model, "gibbs")(model, **CHAIN, random_seed=rng.integers(2**31))

    return trial


@pytest.mark.parametrize("clumped", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize(
    "family", [pytest.param(f, marks=pytest.mark.slow) if f == "flattened" else f for f in MODELS]
)
def test_gibbs(family, clumped):
    assert_calibrated(gibbs_trials(family, clumped), REPLICATIONS)


def test_a_sweep_that_forgets_the_clumps_exposure_is_caught(monkeypatch):
    sweep = ipf.BayesianIPF.sweep
    monkeypatch.setattr(
        ipf.BayesianIPF, "sweep", lambda self, t, _, gain: sweep(self, t, 1.0, gain)
    )
    with pytest.raises(AssertionError, match="Not uniform"):
        assert_calibrated(gibbs_trials("shrunk", True), REPLICATIONS)


def test_a_prior_that_is_off_by_one_standard_deviation_is_caught(monkeypatch):
    seat_up, wrong = network_gibbs.seat_up, (PRIOR[0] + PRIOR[1], PRIOR[1])

    def faulty(pairs, counts, probability, learning, rng):
        return seat_up(pairs, counts, probability, (*learning[:2], wrong, learning[3]), rng)

    monkeypatch.setattr(network_gibbs, "seat_up", faulty)
    with pytest.raises(AssertionError, match=r"(?s)Not uniform.*log_concentration"):
        assert_calibrated(gibbs_trials("network", True), REPLICATIONS // 2)


def nuts_trials(declared, simulated):
    """The model is compiled once, with its counts as data."""
    import nutpie

    compiled = nutpie.compile_pymc_model(declared, backend="numba")

    def trial(rng):
        truth, counts = next(simulated)
        options = CHAIN | {"tune": 200, "target_accept": 0.95, "progress_bar": False}
        on_these = compiled.with_data(sample_count=counts)
        return truth, nutpie.sample(on_these, **options, seed=int(rng.integers(2**31)))

    return trial


@pytest.mark.slow
@pytest.mark.lengthy
@pytest.mark.parametrize("clumped", [False, True])
@pytest.mark.parametrize("family", MODELS)
def test_nuts(family, clumped, monkeypatch):
    monkeypatch.setattr(clumps, "largest_exact", lambda counts: LARGEST_COUNT)
    simulated = simulations(model_of(TEMPLATE, family, clumped).pymc_model, 30)
    assert_calibrated(nuts_trials(model_of(TEMPLATE, family, clumped).pymc_model, simulated), 30)


def dirichlet_simulations():
    """Every cell of the template is occupied, so its PyMC model lists them all."""
    rng = np.random.default_rng(0)
    while True:
        p = rng.dirichlet(np.full(TEMPLATE.size, 0.7))
        yield {"p": p}, rng.multinomial(TEMPLATE.sum(), p)


def test_exact_dirichlet_draws():
    simulated = dirichlet_simulations()

    def trial(rng):
        truth, counts = next(simulated)
        model = rc.Dirichlet(table_of(counts), prior=0.7)
        drawn = sampler_for(model, "exact")(model, **CHAIN, random_seed=rng.integers(2**31))
        # The occupied cells come first, so the first variable is the first of them.
        p = drawn["posterior"]["p"].to_numpy()
        return {"p": truth["p"][counts > 0][:2]}, {"p": p[..., :2]}

    assert_calibrated(trial, 100)


@pytest.mark.slow
def test_dirichlet_by_nuts():
    declared = rc.Dirichlet(table_of(TEMPLATE), prior=0.7).pymc_model
    assert_calibrated(nuts_trials(declared, dirichlet_simulations()), 30)
