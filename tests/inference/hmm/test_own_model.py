"""Draws of a user's own model as a fit, and PyMC's usual workflow on both kinds of model."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import rarecast as rc
from rarecast.inference.samplers.chains import as_tree
from tests.hmm import oracle

QUICK = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "progressbar": False}
CHAIN = {"initial": [0.8, 0.2], "transition": [[0.9, 0.1], [0.3, 0.7]]}
ROLES = {"entity": "who", "time": "day", "value": "x", "known_state": "seen", "known_at": "came"}
RATES = np.array([[2.0, 7.0], [2.5, 9.0]])


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    rows = oracle.panel([8] * 3, x=lambda n: rng.poisson(4, n), load=rng.random)
    rows["seen"] = np.where(rows["day"] == 4, "busy", None)
    rows["day"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(rows["day"], "D")
    return rows.assign(
        who=rows["who"].map(dict(enumerate("abc"))), came=rows["day"] + pd.Timedelta("2D")
    )


def own_fit(frame, size=1.0, as_data=True):
    """A model of the first four days, whose rate is proportional to a column and to `size`."""
    past = frame[frame["day"] < "2024-03-05"]
    with pm.Model(coords={"state": ["calm", "busy"]}) as model:
        load = past["load"].to_numpy().reshape(3, 4)
        load = pm.Data("load", load) if as_data else load
        emission = pm.Poisson.dist(pm.Flat("rate", dims="state") * (size + load)[..., None])
        rc.HiddenMarkov(
            "x", **CHAIN, emission=emission, observed=rc.Sequences.from_frame(past, **ROLES)
        )
    return rc.HMMFit.from_idata(as_tree({"rate": RATES[None]}, dims={}, coords={}), model)


def enumerated(rows, size):
    """Each row's belief, with the verdict on the fifth day known from the seventh."""
    beliefs = []
    for rate in RATES:
        density = stats.poisson(rate * (size + rows[["load"]].to_numpy())).logpmf(rows[["x"]])
        told = density + np.where(rows[["seen"]].notna(), [-np.inf, 0], 0)
        before, after = (oracle.solve([one], **CHAIN)[1] for one in (density, told))
        beliefs.append(np.concatenate([before[:6], after[6:]]))
    return np.mean(beliefs, axis=0)


@pytest.mark.parametrize("sizes", [[1.0], [1.0, 0.5, 2.0]], ids=["pooled", "by entity"])
def test_tomorrows_rows_are_scored_from_a_checkpoint(frame, sizes, tmp_path):
    fit = own_fit(frame, np.array(sizes)[:, None])
    pairs = zip(frame.groupby("who"), np.resize(sizes, 3), strict=True)
    expected = np.concatenate([enumerated(rows, size) for (_, rows), size in pairs])
    fit.filter(fit.sequences(frame[frame["day"] < "2024-03-06"])).checkpoint.save(tmp_path / "c.nc")
    fit.save(tmp_path / "fit.nc")

    again = rc.HMMFit.from_idata(rc.load(tmp_path / "fit.nc").idata, fit.model)
    new = frame[(frame["day"] >= "2024-03-06") & (frame["who"] != "a")][::-1]
    found = again.filter(again.sequences(new), resume=tmp_path / "c.nc").to_frame()
    np.testing.assert_allclose(found[["p_calm", "p_busy"]], expected[new.index], atol=1e-11)
    assert found[["who", "day"]].values.tolist() == new[["who", "day"]].values.tolist()

    stranger = fit.sequences(frame[frame["who"] == "a"].assign(who="z"))
    if len(sizes) == 1:
        np.testing.assert_allclose(fit.filter(stranger).probabilities, expected[:8], atol=1e-11)
    else:
        with pytest.raises(rc.InputError, match="none for who 'z'"):
            fit.filter(stranger)


def test_an_input_that_is_a_constant_is_not_used_for_other_rows(frame):
    fit = own_fit(frame, as_data=False)
    with pytest.raises(rc.InputError, match=r"pm\.Data named after its column"):
        fit.filter(fit.sequences(frame[frame["day"] >= "2024-03-05"]))


def years(kind):
    """A model of yearly counts with a covariate, and the names of its data."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"year": range(1990, 2010), "n": rng.poisson(5, 20), "z": rng.random(20)})
    if kind == "built in":
        data = rc.Sequences.from_frame(frame, time="year", value="n")
        return rc.HMM(data, emission="poisson", covariates="z").pymc_model, "step"
    with pm.Model(coords={"year": frame["year"]}) as model:
        z, n = (pm.Data(f"{name}_data", frame[name], dims="year") for name in "zn")
        rate = pm.LogNormal("mean", 1.5, 0.3, shape=2) * pm.math.exp(
            pm.Normal("slope") * z[:, None]
        )
        rc.HiddenMarkov("n", **CHAIN, emission=pm.Poisson.dist(rate), observed=n, dims="year")
    return model, "year"


@pytest.mark.filterwarnings("ignore:Estimated shape")
@pytest.mark.parametrize("kind", ["built in", "own"])
def test_the_usual_workflow(kind):
    model, time = years(kind)
    rng = np.random.default_rng(2)
    near = {"mean": [4.0, 6.0], "slope": 0.5, **CHAIN}
    draws = {
        rv.name: near[rv.name]
        * rng.lognormal(
            0, 0.05 * (rv.name not in CHAIN), (2, 60, *rv.shape.eval(mode="FAST_COMPILE"))
        )
        for rv in model.free_RVs
    }
    idata = as_tree(draws, dims=model.named_vars_to_dims, coords=model.coords)
    with model:
        pm.compute_log_likelihood(idata, **QUICK)
        pm.sample_posterior_predictive(idata, extend_inferencedata=True, random_seed=1, **QUICK)
    terms = idata["log_likelihood"]["n"]
    assert terms[time].values.tolist() == [*range(1990, 2010)]
    assert terms.dims == idata["posterior_predictive"]["n"].dims
    assert az.loo(idata).se > 0.5
    assert az.loo_pit(idata)["n"].size == 20
    az.plot_ppc_rootogram(idata, backend="matplotlib")
    plt.close("all")

    point = model.initial_point()
    logp = model.compile_logp(mode="FAST_COMPILE")
    before = logp(point)
    pm.set_data({"n_data": model["n_data"].get_value() + 20}, model)
    assert abs(model.compile_logp(mode="FAST_COMPILE")(point) - before) > 100
    if kind == "built in":
        with pytest.raises(AssertionError, match="Compile it again"):
            logp(point)
    pm.set_data({"z_data": model["z_data"].get_value() + 2}, model)
    moved = pm.sample_posterior_predictive(idata, model, random_seed=1, **QUICK)
    ratio = moved["posterior_predictive"]["n"].mean() / idata["posterior_predictive"]["n"].mean()
    assert ratio == pytest.approx(np.exp(0.5 * 2), rel=0.1)


@pytest.mark.slow
def test_nutpie_samples_it_and_the_fit_scores_new_rows():
    rng = np.random.default_rng(2)
    counts = rng.poisson(np.repeat(rng.choice([2, 14], (6, 8)), 5, axis=1)).ravel()
    frame = oracle.panel([40] * 6, x=counts)
    frame["day"] = pd.Timestamp("2024-03-01", tz="Europe/Berlin") + pd.to_timedelta(
        frame["day"], "h"
    )
    data = rc.Sequences.from_frame(frame, entity="who", time="day", value="x")
    with pm.Model(coords={"state": ["calm", "busy"]}) as model:
        rate = pm.LogNormal("rate", [0.5, 2.5], 0.5, dims="state")
        transition = pm.Dirichlet("transition", [[9, 1], [1, 9]])
        rc.HiddenMarkov("counts", [0.5, 0.5], transition, pm.Poisson.dist(rate), observed=data)
        idata = pm.sample(300, tune=300, chains=2, random_seed=3, quiet=True)
        predicted = pm.sample_posterior_predictive(idata, random_seed=3, progressbar=False)
        pm.compute_log_likelihood(idata, progressbar=False)
    means = idata["posterior"]["rate"].mean(["chain", "draw"])
    np.testing.assert_allclose(means, [2, 14], rtol=0.2)
    assert predicted["posterior_predictive"]["counts"].shape == (2, 300, 6, 40)
    assert idata["log_likelihood"]["counts"].dims == ("chain", "draw", "who", "day")
    belief = rc.HMMFit.from_idata(idata, model).filter(data)
    assert ((belief.probabilities.sel(state="busy") > 0.5) == (counts > 6)).mean() > 0.95


def test_its_decisions_have_a_report(frame, tmp_path):
    fit = own_fit(frame)
    rc.report(rc.decide(fit.filter(fit.sequences(frame))), tmp_path / "report.html")
    assert "your own" in (tmp_path / "report.html").read_text("utf-8")
