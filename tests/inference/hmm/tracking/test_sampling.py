"""The hand-written sampler targets `pymc_model`, and verdicts teach without doing harm."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import expit, softmax

import rarecast as rc
from rarecast.inference.diagnostics.estimators import mcse_mean
from rarecast.models.errors import InputError
from rarecast.models.hmm.tracking.density import default_priors
from rarecast.models.hmm.tracking.model import TrackingHMM


def fit(model, **options):
    return rc.fit(model, random_seed=1, progressbar=False, **options)


def transactions(cards, **roles):
    return rc.Sequences.from_frame(
        cards, entity="card", time="at", value="amount", every="row", **roles
    )


def log_loss(fitted, cards, rows):
    log_odds = fitted.filter(transactions(cards)).to_frame()["log_odds"]
    return np.logaddexp(0, np.where(cards["truth"] == "rare", -log_odds, log_odds))[rows].mean()


@pytest.mark.parametrize("which", ["taught", "by_row"])
def test_the_density_is_that_of_pymc_model(which, request):
    fitted, rng = request.getfixturevalue(which), np.random.default_rng(0)
    model, graph = fitted.model, fitted.model.declare()
    assert {v.name for v in graph.free_RVs + graph.deterministics} == set(fitted.to_xarray())
    assert set(graph.coords) <= {"row", "feature", "judged"}
    logp = graph.compile_logp(mode="FAST_COMPILE")
    for _ in range(3):
        logits = rng.normal(size=len(model.density.centre))
        point = {
            f"{n}_logodds__": x for n, x in zip(default_priors(model.spec), logits, strict=True)
        }
        expected = model.density(logits[None])[0]
        if model.verdicts is not None:
            point["weight"] = rng.normal(0, model.verdicts.prior_sd)
            expected += model.verdicts(point["weight"][None])[0]
        assert logp(point) == pytest.approx(expected, rel=1e-10)


def test_draws_agree_with_quadrature(taught):
    axis = np.linspace(-6, 6, 61)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    exact = softmax(taught.model.density(grid)) @ expit(grid)
    for name, mean in zip(("pooling", "persistence"), exact, strict=True):
        draws = taught.to_xarray()[name].to_numpy()
        assert abs(draws.mean() - mean) < 4 * mcse_mean(draws)
    assert taught.diagnose().ok


def test_weights_agree_with_importance_sampling_from_the_prior(taught):
    verdicts, rng = taught.model.verdicts, np.random.default_rng(0)
    prior = rng.normal(0, verdicts.prior_sd, (40_000, len(verdicts.prior_sd)))
    p = expit(verdicts.offset + prior @ verdicts.design.T)
    weights = softmax(np.log(np.where(verdicts.is_event, p, 1 - p)).sum(axis=1))
    mean = weights @ prior
    draws = taught.to_xarray()["weight"].transpose("feature", ...).to_numpy()
    error = np.hypot(mcse_mean(draws), np.sqrt(weights**2 @ (prior - mean) ** 2))
    assert (np.abs(draws.mean(axis=(1, 2)) - mean) < 4 * error).all()
    assert np.abs(mean / error).max() > 8  # so the prior alone would fail


def test_the_hand_written_sampler_refuses_what_it_cannot_follow(taught):
    with pytest.raises(InputError, match="Did you mean 'pooling'"):
        taught.model.with_priors({"poling": pm.Beta.dist(2, 2)})
    with pytest.raises(InputError, match="Unknown method"):
        fit(taught.model.with_priors({"pooling": pm.Beta.dist(2, 2)}), method="metropolis")
    model = taught.model.with_priors({})
    with model.pymc_model as graph:
        pm.Potential("brief", -100 * graph["duration"])
    with pytest.raises(InputError, match="cannot follow the edits"):
        fit(model, method="metropolis")


@pytest.mark.slow
def test_an_edited_model_is_sampled_as_edited(taught, shops):
    model = taught.model.with_priors({})
    with model.pymc_model as graph:
        pm.Potential("brief", -100 * graph["duration"])
    edited = fit(model, draws=200, tune=300, chains=2)
    assert edited.method == "nuts"
    assert edited.to_xarray()["duration"].mean() < 1.5 < taught.to_xarray()["duration"].mean()
    assert np.isfinite(edited.filter(edited.sequences(shops)).probabilities).all()


@pytest.mark.slow
def test_the_declaration_draws_what_its_density_describes(taught):
    drawn = pm.sample_prior_predictive(200, model=taught.model.declare(), random_seed=1)
    values, rows = drawn["prior_predictive"]["value"][0].to_numpy(), taught.model.density.forecasts
    assert (values == 0).mean() == pytest.approx(rows["zero_share"].mean(), abs=0.015)
    above = (values > rows["centre"]).mean()
    assert above == pytest.approx((1 - rows["zero_share"]).mean() / 2, abs=0.015)


def test_five_verdicts_do_no_harm_and_many_help(by_row, cards):
    rng, later = np.random.default_rng(0), cards["card"] >= 100
    alone = log_loss(by_row, cards, later)

    def taught_by(rows):
        known = cards.assign(verdict=cards["truth"].where(cards.index.isin(rows)))
        model = TrackingHMM(transactions(known, known_state="verdict"), covariates="channel")
        assert model.verdicts is not None
        return log_loss(fit(model, draws=100, tune=0), cards, later)

    scores = by_row.filter(transactions(cards)).to_frame()["p_rare"][~later]
    alerts = scores.nlargest(60).groupby(cards["truth"])
    five = [
        *rng.choice(alerts.groups["rare"], 3, False),
        *rng.choice(alerts.groups["normal"], 2, False),
    ]
    assert taught_by(five) < 1.05 * alone
    assert taught_by(cards.index[~later]) < 0.8 * alone


def test_a_verdict_teaches_only_from_the_time_that_it_came(taught, shops):
    cut = pd.Timestamp("2024-03-01")
    flipped = shops["verdict"].replace({"rare": "normal", "normal": "rare"})
    changed = shops.assign(verdict=flipped.where(shops["came"] > cut, shops["verdict"]))
    other = fit(TrackingHMM(taught.sequences(changed), covariates="rain"), draws=100, tune=0)
    other = type(other)(**vars(other) | {"idata": other.idata.copy()})
    for name in ("pooling", "persistence"):  # which no verdict touches, but for Monte Carlo error
        other.idata["posterior"][name].data[:] = taught.to_xarray()[name].median()
    before, after = (
        one.filter(one.sequences(rows)).to_frame()["log_odds"].to_numpy()
        for one, rows in ((taught, shops), (other, changed))
    )
    early = shops["day"] <= cut
    np.testing.assert_allclose(after[early], before[early], atol=1e-9)
    assert np.abs(after - before)[~early].mean() > 1


def test_verdicts_of_one_state_teach_nothing_and_the_diagnosis_says_so(taught, shops):
    events = shops.assign(verdict=shops["verdict"].where(shops["verdict"] == "rare"))
    fitted = fit(TrackingHMM(taught.sequences(events), covariates="rain"), draws=50, tune=0)
    assert "weight" not in fitted.to_xarray()
    assert fitted.covariates == ()
    assert any("verdicts of both states" in line for line in fitted.diagnose().skipped)


def test_the_diagnosis_fails_where_events_are_not_rare(taught, shops):
    wrong = shops.assign(verdict=np.where(shops["rain"] > -1, "rare", "normal"), came=shops["day"])
    fitted = fit(TrackingHMM(taught.sequences(wrong)), draws=50, tune=0)
    assert any("which is not rare" in problem for problem in fitted.diagnose().problems)


def test_transactions_without_events_pass_the_diagnosis(cards):
    quiet = cards[:3000].assign(amount=np.random.default_rng(0).lognormal(3, 0.5, 3000))
    model = TrackingHMM(transactions(quiet))
    far = model.density.laplace[0] + np.outer(np.arange(3, 12), [0, 0, -1])
    assert (np.diff(model.density(far)) < 0).all()  # no second mode, where spells hold no events
    assert fit(model).diagnose().ok
