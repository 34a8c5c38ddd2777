"""A log-linear model's interactions, and the choice between its terms."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import rarecast as rc
from rarecast.plots.interactions import effects
from tests.tables.posteriors import REFERENCE, SPARSE, assert_means, quick_fit, table_of


def real_table(name, **options):
    frame = pd.read_csv(REFERENCE / f"loglin_{name}.csv")
    keys = list(frame.columns[: frame.columns.get_loc("count")])
    return rc.Table.from_frame(frame, keys, count="count", **options), dict(frame.loc[0, keys])


@pytest.mark.parametrize(
    ("name", "zeros"), [("HairEyeColor", None), ("Titanic", {"Class": "Crew", "Age": "Child"})]
)
def test_effects_are_those_of_glm(name, zeros):
    table, first_levels = real_table(name, structural_zeros=zeros)
    fit = quick_fit(rc.LogLinear(table, prior="tiny"), draws=200, tune=50)
    ours = fit.effects(reference=first_levels).to_frame()
    theirs = pd.read_csv(REFERENCE / "glm_effects.csv", index_col="effect").query("table == @name")
    assert set(ours.dropna().index) == set(theirs.index)
    assert list(ours.index[ours["mean"].isna()]) == ["Class=Crew, Age=Adult"] * bool(zeros)
    # A posterior mean is about 1 / (2 count) from the mode, which is up to 0.25 standard errors.
    both = theirs.join(ours)
    assert (abs(both["mean"] - both["estimate"]) < 0.45 * both["se"]).all()
    np.testing.assert_allclose(both["sd"], both["se"], rtol=0.25)
    assert (both["lower"] < both["estimate"]).all() and (both["estimate"] < both["upper"]).all()


def test_the_effects_of_a_saturated_model_are_sums_of_log_gammas():
    counts = SPARSE[:, :2, :2]
    found = quick_fit(rc.LogLinear(table_of(counts), 3, prior=1.0), draws=200).effects()
    logs, draws = special.digamma(counts + 1), found.to_xarray()["log_odds_ratio"]
    pairs = [np.diff(np.diff(logs.take(0, axis), axis=0)).item() for axis in (2, 1, 0)]
    triple = np.diff(np.diff(np.diff(logs, axis=0), axis=1)).item()
    assert list(found.to_frame()["term"]) == ["a x b", "a x c", "b x c", "a x b x c"]
    assert_means(draws.to_numpy(), [*pairs, triple])


def test_smoothed_effects_are_the_odds_ratios_of_the_rates_and_are_plotted():
    fit = quick_fit(rc.LogLinear(table_of(SPARSE[0], ordinal="b"), clumps=False))
    found = fit.effects(reference={"b": 3})
    corners = np.array([[2, 1], [2, 3], [0, 1], [0, 3]])
    expected = np.log(fit.members[0].mean_rates(corners, np.arange(80))) @ [1, -1, -1, 1]
    draws = found.to_xarray()["log_odds_ratio"].sel(effect="a=2, b=1")
    np.testing.assert_allclose(draws.to_numpy().ravel(), expected)
    assert "a=0, b=3" in repr(found)

    (panel,), frame = effects.__wrapped__(found).panels, found.to_frame()
    assert list(panel.y.ticks.values()) == list(frame.index)
    lines = [mark.x for mark in panel.marks if mark.kind == "line"][1:]
    np.testing.assert_array_equal(lines, frame[["lower", "upper"]])


@pytest.mark.parametrize(
    ("model", "reference", "message"),
    [
        (rc.Dirichlet, None, "Only a log-linear model"),
        (lambda table: rc.LogLinear(table, 1), None, "no interactions"),
        (rc.LogLinear, {"z": 0}, "Unknown key 'z'"),
        (rc.LogLinear, {"a": 9}, "Unknown level of 'a'"),
    ],
)
def test_effects_that_do_not_exist_are_refused(model, reference, message):
    with pytest.raises(rc.InputError, match=message):
        quick_fit(model(table_of(SPARSE)), draws=2, tune=0).effects(reference=reference)


def test_comparing_terms_finds_that_hair_goes_with_eyes_and_eyes_not_with_sex():
    # By the deviances of Snee (1974): 140 on 9 degrees of freedom, and 5 on 3.
    table, _ = real_table("HairEyeColor")
    comparison = rc.compare_terms(table, draws=50, random_seed=1, progressbar=False)
    verdicts = comparison.to_frame()["verdict"]
    assert set(verdicts.index[verdicts == "worse"]) == {"independence", "without Hair x Eye"}
    assert len(verdicts) == 5


def test_models_are_named_by_their_terms_and_one_is_too_few():
    table, quiet = table_of(SPARSE), {"draws": 30, "random_seed": 1, "progressbar": False}
    fits = rc.compare_terms(table, [1, [("a", "c")], 2], **quiet).fits
    assert list(fits) == ["independence", "a x c", "all 2-way terms"]
    for terms in (2, [2], [2, 2]):
        with pytest.raises(rc.InputError, match="at least two"):
            rc.compare_terms(table, terms)
