"""ArviZ, PyMC and the comparisons on fits of an HMM, against a conjugate model's closed forms."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp

import rarecast as rc

ENTITIES, DAYS = 40, 12
SHAPE, RATE = 3.0, 0.5


def sequences_of(counts):
    who, day = np.indices(counts.shape).reshape(2, -1)
    frame = pd.DataFrame({"who": who, "day": day, "n": counts.ravel()})
    return rc.Sequences.from_frame(frame, entity="who", time="day", value="n")


def fitted(counts, states, emission="poisson", prior=None):
    priors = {"mean": pm.Gamma.dist(SHAPE, RATE) if prior is None else prior}
    model = rc.HMM(
        sequences_of(counts), states=states, emission=emission, entity_level=False, priors=priors
    )
    return rc.fit(model, method="metropolis", draws=250, tune=150, random_seed=1, progressbar=False)


def log_evidence(counts):
    """Of Poisson counts whose one mean has the gamma prior."""
    shape, rate = SHAPE + counts.sum(), RATE + counts.size
    prior = SHAPE * np.log(RATE) - gammaln(SHAPE)
    return prior + gammaln(shape) - shape * np.log(rate) - gammaln(counts + 1).sum()


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    busy = (rng.random((ENTITIES, DAYS)) < 0.15).cumsum(axis=1) % 2
    return rng.poisson(np.where(busy, 9, 3))


@pytest.fixture(scope="module")
def fits(counts):
    return {"one": fitted(counts, 1), "two": fitted(counts, ["calm", "busy"])}


@pytest.mark.slow
def test_summary_and_trace_plot_carry_the_states_names(fits):
    idata = fits["two"].idata
    summary = az.summary(idata, round_to="none")
    for name, truth in {"mean[calm]": 3, "mean[busy]": 9, "transition[calm, busy]": 0.15}.items():
        assert abs(summary.loc[name, "mean"] - truth) < 4 * summary.loc[name, "sd"]
    plots = az.plot_trace_dist(idata, backend="matplotlib")
    assert all(axes.lines for axes in plots.viz["figure"].item().axes)
    assert set(plots.data) == {"initial", "transition", "mean"}
    plt.close("all")


def test_loo_leaves_out_an_entity(fits, counts):
    exact = [log_evidence(counts) - log_evidence(np.delete(counts, i, 0)) for i in range(ENTITIES)]
    idata = fits["one"].idata
    loo, (draws,) = az.loo(idata, pointwise=True), idata["log_likelihood"].data_vars.values()
    error = draws.std(["chain", "draw"]) / np.sqrt(az.ess(idata)["mean"].item())
    assert loo.elpd_i.dims == ("entity",)
    assert (abs(loo.elpd_i - exact) < 5 * error).all()

    result = rc.compare_models(fits, progressbar=False)
    assert (result.unit, result.best) == ("entity", "two")
    assert result.to_frame()["verdict"].tolist() == ["best", "worse"]
    np.testing.assert_allclose(result.pointwise.sel(model="one"), loo.elpd_i)
    ranked = az.compare({name: fit.idata for name, fit in fits.items()}, round_to="none")
    for column in "elpd", "se", "dse":
        assert result.to_frame()[column].tolist() == pytest.approx(ranked[column].tolist())


def test_an_entity_with_no_values_scores_zero_and_the_fit_keeps_it(counts):
    fit = fitted(np.vstack([counts, np.full(DAYS, np.nan)]), 1)
    result = rc.compare_models({"a": fit, "b": fit}, progressbar=False)
    assert result.pointwise[0, -1] == pytest.approx(0, abs=1e-12)
    assert fit.idata["log_likelihood"].sizes["entity"] == ENTITIES + 1


@pytest.mark.slow
@pytest.mark.parametrize("enough", [0, np.inf], ids=["by Metropolis", "by the last resort"])
def test_a_single_series_is_forecast_from_its_past(counts, enough, monkeypatch):
    monkeypatch.setattr("rarecast.inference.hmm.pointwise._ENOUGH_TO_SCORE", enough)
    series = counts[:4].reshape(1, -1)
    fit = fitted(series, 1)
    result = rc.compare_models({"a": fit, "b": fit}, progressbar=False)
    exact = np.diff([log_evidence(series[:, :day]) for day in range(12, 49)])
    assert result.unit == "forecast"
    errors = np.concatenate([forecast_errors(series[0], origin) for origin in (12, 24, 36)])
    assert (abs(result.pointwise.sel(model="a") - exact) < 4 * errors).all()


def forecast_errors(series, origin):
    """The Monte Carlo errors of twelve log scores, from 500 exact draws that are reweighted."""
    past, future = series[:origin], series[origin : origin + 12, None, None]
    means = np.random.default_rng(0).gamma(SHAPE + past.sum(), 1 / (RATE + origin), (200, 500))
    joint = logsumexp(stats.poisson.logpmf(future, means).cumsum(axis=0), axis=2)
    return np.diff(joint, axis=0, prepend=0).std(axis=1)


def test_a_probability_is_not_set_against_a_density(fits, counts):
    normal = fitted(counts, 1, "normal", pm.Normal.dist(5, 5))
    with pytest.raises(rc.InputError, match="density"):
        rc.compare_models({"poisson": fits["one"], "normal": normal})


@pytest.mark.slow
def test_pymc_draws_from_the_posterior_predictive(fits, counts):
    fit = fits["two"]
    some = fit.idata.isel(draw=slice(50))
    drawn = pm.sample_posterior_predictive(
        some, fit.model.pymc_model, random_seed=1, progressbar=False
    )
    (values,) = drawn["posterior_predictive"].data_vars.values()
    assert values.dims == ("chain", "draw", "entity", "step")

    def statistics(x):
        return x.mean(), x.std(), np.corrcoef(x[:, 1:].ravel(), x[:, :-1].ravel())[0, 1]

    replicated = np.array([statistics(x) for x in values.values.reshape(-1, ENTITIES, DAYS)])
    assert (abs(statistics(counts) - replicated.mean(axis=0)) < 3 * replicated.std(axis=0)).all()
    assert replicated[:, 2].mean() > 0.25


@pytest.mark.slow
def test_a_strong_prior_changes_more_decisions_than_chance(fits):
    strong = {"mean": pm.Gamma.dist(np.array([6000, 9000]), 1000)}
    result = rc.prior_sensitivity(fits["two"], [strong], draws=250, tune=150, progressbar=False)
    changed = result.to_frame()["decisions_changed"]
    assert changed.index.tolist() == ["as fitted", "same priors, another seed", "1: mean"]
    assert changed.iloc[1] < 0.01 < 0.03 < changed.iloc[2]
    assert result.fragile.mean() == changed.iloc[2]
    with pytest.raises(rc.InputError, match="dict by parameter"):
        rc.prior_sensitivity(fits["two"], strong)
    with pytest.raises(rc.InputError, match="Did you mean 'mean'"):
        rc.prior_sensitivity(fits["two"], [{"means": strong["mean"]}])


def test_the_number_of_states_is_chosen_in_one_call(counts):
    options = {"entity_level": False, "random_seed": 1, "progressbar": False}
    result = rc.compare_states(sequences_of(counts), 2, emission="poisson", **options)
    assert result.to_frame()["verdict"].to_dict() == {"2": "best", "1": "worse"}
    assert result.fits[result.simplest].states == ("0", "1")
