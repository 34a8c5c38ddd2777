"""Whole fits: what they recover, what they save, and what their checks notice."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rarecast as rc
from rarecast.inference.hmm.samplers.density import posterior_of
from rarecast.inference.hmm.samplers.modes import find_modes
from tests.hmm.oracle import panel

TRUTH = {
    "states": ["normal", "fraud"],
    "emission": "hurdle_gamma",
    "initial": [0.97, 0.03],
    "transition": [[0.99, 0.01], [0.25, 0.75]],
    "mean": [5.0, 50.0],
    "shape": 2.0,
    "idle": 0.2,
    "level_sd": 0.6,
    "slope": {"weekend": -0.5},
}
SHORT = {"method": "metropolis", "draws": 100, "tune": 100, "random_seed": 1, "progressbar": False}


def sequences_of(frame):
    return rc.Sequences.from_frame(frame, entity="who", time="day", value="minutes")


def simulated(**changes):
    empty = panel([30] * 64, minutes=1.0)
    empty = empty.assign(
        weekend=empty["day"] % 7 // 5, who="subscriber " + empty["who"].astype(str)
    )
    truth = rc.HMMFit.from_parameters(**TRUTH | changes)
    return truth.simulate(sequences_of(empty), random_seed=0)


def fitted(frame, **options):
    return rc.fit(rc.HMM(sequences_of(frame), states=["normal", "fraud"], **options), **SHORT)


def failed(fit):
    return {check.name for check in fit.diagnose().checks if check.status == "failed"}


@pytest.fixture(scope="module")
def calls():
    return simulated()


@pytest.fixture(scope="module")
def fit(calls):
    return fitted(calls, covariates="weekend")


def test_the_defaults_recover_the_truth(fit, calls):
    assert fit.emission == "hurdle_gamma"
    # The fit's means are those at the covariate's average, and the given ones those at zero.
    at_centre = np.multiply(TRUTH["mean"], np.exp(-0.5 * calls["weekend"].mean()))
    for name, value in (TRUTH | {"mean": at_centre, "slope": -0.5}).items():
        if name in fit.to_xarray():
            draws = fit.to_xarray()[name]
            assert (
                abs(draws.mean(["chain", "draw"]) - value) < 4 * draws.std(["chain", "draw"])
            ).all()
    assert not failed(fit) - {"ess_bulk", "ess_tail", "r_hat"}


def test_a_change_of_units_changes_no_belief(fit, calls):
    seconds = calls.assign(minutes=60 * calls["minutes"])
    in_seconds = fitted(seconds, covariates="weekend").filter(sequences_of(seconds))
    in_minutes = fit.filter(sequences_of(calls))
    np.testing.assert_allclose(in_seconds.probabilities, in_minutes.probabilities, atol=1e-5)
    np.testing.assert_allclose(in_seconds.usual_level, 60 * in_minutes.usual_level, rtol=1e-5)


def test_a_saved_fit_believes_the_same_and_names_nobody(fit, calls, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = rc.load(tmp_path / "fit.nc")
    expected = fit.filter(sequences_of(calls)).probabilities
    xr.testing.assert_identical(loaded.filter(loaded.sequences(calls)).probabilities, expected)
    assert loaded.diagnose() == fit.diagnose()
    assert b"subscriber" not in (tmp_path / "fit.nc").read_bytes()


def test_a_new_entity_is_judged_against_its_own_level(fit):
    history = panel([20, 20], weekend=0).assign(minutes=[2.0] * 19 + [30] + [25.0] * 19 + [30])
    quiet, heavy = fit.filter(sequences_of(history)).to_frame().iloc[[19, 39]].itertuples()
    assert quiet.p_fraud > 0.9 > 0.1 > heavy.p_fraud
    assert heavy.usual_level > 5 * quiet.usual_level


def test_a_pooled_fit_that_splits_heavy_from_light_users_is_caught():
    fit = fitted(simulated(mean=[5.0, 5.0], level_sd=1.2), entity_level=False)
    assert {"rare_state_share", "rare_state_duration"} <= failed(fit)
    assert any("levels" in problem for problem in fit.diagnose().problems)


@pytest.mark.slow
def test_data_with_one_state_is_caught_unless_the_rare_state_is_pinned():
    frame = simulated(mean=[5.0, 5.0], level_sd=0.01, slope=None)
    assert failed(fitted(frame, entity_level=False)) & {"distinct_states", "dead_state"}
    pinned = fitted(frame, entity_level=False, prevalence=0.01, duration=5)
    moves = pinned.to_xarray()["transition"].mean(["chain", "draw"]).to_numpy()
    assert 1 / moves[1, 0] == pytest.approx(5)
    assert moves[0, 1] / (moves[0, 1] + moves[1, 0]) == pytest.approx(0.01)
    assert (pinned.filter(sequences_of(frame)).probabilities[:, 1] < 0.5).all()


@pytest.mark.parametrize(
    "values",
    [[1, np.nan, 3, 4], pytest.param([1, 0, 9.5], marks=pytest.mark.slow), [1, 1.1, 0.9, 1, 50]],
    ids=str,
)
def test_a_handful_of_values_is_enough(values):
    sequences = rc.Sequences.from_frame(pd.DataFrame({"x": values}), value="x")
    rare = rc.fit(rc.HMM(sequences), **SHORT).filter(sequences).probabilities.sel(state="rare")
    assert rare.notnull().all()
    assert rare[-1] > rare[0]


def test_a_category_first_seen_at_scoring_says_nothing():
    known = rc.HMMFit.from_parameters(
        states=2,
        emission="categorical",
        initial=[0.5, 0.5],
        transition=[[0.9, 0.1], [0.2, 0.8]],
        probabilities={"web": [0.75, 0.25], "shop": [0.25, 0.75]},
    )
    sequences = rc.Sequences.from_frame(pd.DataFrame({"x": ["web", "fax"]}), value="x")
    with pytest.warns(UserWarning, match="never saw, such as 'fax'"):
        found = known.filter(sequences).probabilities[:, 0]
    np.testing.assert_allclose(found, [0.75, 0.75 * 0.9 + 0.25 * 0.2])


@pytest.mark.slow
def test_a_few_long_entities_leave_the_common_mean_as_uncertain_as_their_levels():
    """Their likelihood ripples on the grid of levels, and each ripple is a narrow mode."""
    rng = np.random.default_rng(0)
    level, high = rng.normal(size=(10, 1)), np.arange(300) % 30 >= 24
    frame = panel([300] * 10, minutes=rng.normal(level + 2 * high, 0.25).ravel())
    model = rc.HMM(sequences_of(frame), emission="normal", shared=["sd"])
    posterior = posterior_of(model)
    mode = find_modes(model, posterior, rng)[0]
    _, around = posterior.prior.at(rng.multivariate_normal(mode.point, mode.covariance, 1000))
    assert around["mean"][:, 0].std() == pytest.approx(level.std(ddof=1) / np.sqrt(10), rel=0.5)
