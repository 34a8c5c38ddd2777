"""`fit` on edited models, on plain PyMC models, and through the registry of samplers."""

import _thread
import signal
import threading

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import rarecast as rc
from rarecast.inference.hmm import sampling
from rarecast.inference.samplers import nuts
from rarecast.inference.samplers.chains import as_tree
from rarecast.models.declared import edits

QUIET = {"random_seed": 1, "progressbar": False}
COUNTS = [3, 5, 4, 2, 4, 6]


def poisson_model():
    """One state, whose mean has the posterior Gamma(2 + 24, 1 + 6)."""
    counts = rc.Sequences.from_frame(pd.DataFrame({"n": COUNTS}), value="n")
    return rc.HMM(counts, states=1, emission="poisson", priors={"mean": pm.Gamma.dist(2, 1)})


def assert_near(draws, expected):
    draws = draws.squeeze().to_numpy().astype(float)
    assert abs(draws.mean() - expected) < 4 * az.mcse(draws) < 0.4 * draws.std()


def test_an_edited_hmm_is_sampled_as_edited():
    model = poisson_model()
    with model.pymc_model as graph:
        pm.Potential("penalty", -6 * graph["mean"].sum())
    fit = rc.fit(model, chains=2, tune=300, **QUIET)
    assert fit.method == "nuts"
    assert_near(fit.to_xarray()["mean"], 26 / 13)


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda model: pm.Potential("penalty", -model.pymc_model["mean"].sum()), "penalty"),
        (lambda model: pm.Poisson("more", model.pymc_model["mean"], observed=[9]), "more"),
        (lambda model: pm.Normal("free"), "free"),
        (lambda model: model.pymc_model.observed_RVs.clear(), "n"),
        (lambda model: setattr(model, "pymc_model", pm.Model(model=None)), "mean"),
    ],
)
def test_whatever_would_miss_an_edit_refuses_by_name(edit, name):
    model = poisson_model()
    with model.pymc_model:
        model.pymc_model.logp()
        assert not edits(model)
        edit(model)
    for method in "gibbs", "metropolis":
        with pytest.raises(rc.InputError, match=f"sampler '{method}' cannot follow.*'{name}'"):
            rc.fit(model, method=method)
    with pytest.raises(rc.InputError, match="cannot follow the edits"):
        model.with_priors({"mean": pm.Gamma.dist(3, 1)})


def test_new_data_is_an_edit_until_it_is_put_back(monkeypatch):
    def declare(_):
        with pm.Model() as graph:
            pm.Normal("y", pm.Normal("mu"), observed=pm.Data("data", [1.0]))
        return graph

    monkeypatch.setattr(rc.HMM, "declare", declare)
    model = poisson_model()
    pm.set_data({"data": [2.0]}, model.pymc_model)
    assert edits(model) == ["data", "y"]
    pm.set_data({"data": [1.0]}, model.pymc_model)
    assert not edits(model)


def test_a_registered_sampler_is_called(monkeypatch):
    def conjugate(model, *, draws, tune, chains, random_seed):
        mean = np.random.default_rng(random_seed).gamma(26, 1 / 7, (chains, draws, 1))
        one = np.ones_like(mean)
        values = {"mean": mean, "initial": one, "transition": one[..., None]}
        return as_tree(values, dims=model.spec.dims, coords=model.spec.coords)

    built_in = sampling.samplers
    monkeypatch.setattr(sampling, "samplers", lambda model: built_in(model) | {"mine": conjugate})
    fit = rc.fit(poisson_model(), method="mine", draws=200, **QUIET)
    assert fit.method == "mine"
    assert fit.to_xarray()["mean"][0, 0, 0] == np.random.default_rng(1).gamma(26, 1 / 7)


def test_draws_from_elsewhere_become_a_fit_and_are_checked(tmp_path):
    model = poisson_model()
    good = rc.fit(model, method="metropolis", draws=400, **QUIET).idata
    assert rc.HMMFit.from_idata(good, model).diagnose().ok
    bad = good.copy(deep=True)
    bad["posterior"]["mean"].values[0] += 5
    bad["sample_stats"]["diverging"] = good["sample_stats"]["logp"] < np.inf
    rc.HMMFit.from_idata(bad, model).save(tmp_path / "fit.nc")
    checks = rc.load(tmp_path / "fit.nc").diagnose().checks
    assert {"r_hat", "divergences"} <= {check.name for check in checks if check.status == "failed"}
    with pytest.raises(rc.InputError, match="Give the model that was sampled"):
        rc.HMMFit.from_idata(good, rc.HMM(model.sequences, emission="poisson"))


@pytest.mark.slow
@pytest.mark.parametrize("nuts_sampler", ["nutpie", "pymc"])
def test_draws_from_pm_sample_score_and_save(nuts_sampler, tmp_path):
    model = rc.HMM(poisson_model().sequences, emission="poisson", prevalence=0.2)
    idata = pm.sample(300, tune=300, model=model.pymc_model, nuts_sampler=nuts_sampler, **QUIET)
    rc.HMMFit.from_idata(idata, model).save(tmp_path / "fit.nc")
    theirs = rc.load(tmp_path / "fit.nc").filter(model.sequences).probabilities
    ours = rc.fit(model, **QUIET).filter(model.sequences).probabilities
    np.testing.assert_allclose(theirs, ours, atol=4 * 0.2 * np.sqrt(2 / 200))


def test_a_plain_model_is_fitted_diagnosed_and_saved(tmp_path):
    with pm.Model(coords={"place": ["b", "c"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="place"), observed=[2.0, -4.0], dims="place")
    fit = rc.fit(model, random_seed=2**127 + 1, progressbar=False)
    assert fit.idata["observed_data"]["y"].sel(place="c") == -4
    fit.save(tmp_path / "fit.nc")
    loaded = rc.load(tmp_path / "fit.nc")
    assert_near(loaded.to_xarray()["mu"].sel(place="c"), -2)
    assert loaded.diagnose() == fit.diagnose()
    assert loaded.diagnose().ok
    assert loaded.random_seed == 2**127 + 1


@pytest.mark.slow
def test_a_discrete_variable_gets_a_step_of_its_own():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 2 * pm.Bernoulli("high", 0.3)), observed=1.5)
    odds = [0.7, 0.3] * stats.norm.pdf(1.5, [0, 2], np.sqrt(2))
    assert_near(rc.fit(model, **QUIET).to_xarray()["high"], odds[1] / odds.sum())


def standard_normal(point):
    return -point @ point / 2, -point


def test_nuts_runs_without_tuning():
    draws, _ = nuts.sample_function(
        standard_normal, np.zeros(2), draws=7, tune=0, chains=2, random_seed=1
    )
    assert draws.shape == (2, 7, 2)


def test_ctrl_c_stops_nuts_and_no_draws_come_back(request):
    # A job that a shell put in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    begun = threading.Lock()

    def density(point):
        if begun.acquire(blocking=False):
            threading.Timer(0.1, _thread.interrupt_main).start()
        return standard_normal(point)

    with pytest.raises(KeyboardInterrupt):
        nuts.sample_function(density, np.zeros(2), draws=10**6, tune=10, chains=1, random_seed=1)
