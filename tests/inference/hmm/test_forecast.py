"""Forecasts against closed forms."""

import numpy as np
import pandas as pd
import pytest

import rarecast as rc

MOVES = np.array([[0.9, 0.1], [0.4, 0.6]])
CHAIN = {"states": ["normal", "rare"], "initial": [0.8, 0.2], "transition": MOVES}
FRAME = pd.DataFrame(
    {
        "who": [*"aaaabbb"],
        "day": pd.to_datetime("2024-01-01") + pd.to_timedelta([0, 1, 2, 3, 0, 1, 2], "D"),
        "x": [2.0, 1, 3, 11, 4, 2, 1],
        "z": 0.0,
    }
)
DAYS = rc.Sequences.from_frame(FRAME, entity="who", time="day", value="x")


def test_the_states_follow_the_chain_and_the_belief_is_decided_on():
    fit = rc.HMMFit.from_parameters(emission="poisson", mean=[2, 10], **CHAIN)
    forecast = fit.forecast(DAYS, steps=3, random_seed=1)
    now = fit.filter(DAYS).probabilities.values[[3, 6]]
    expected = np.array([p @ np.linalg.matrix_power(MOVES, k) for p in now for k in (1, 2, 3)])
    np.testing.assert_allclose(forecast.probabilities, expected)

    frame, error = forecast.to_frame(), forecast.values.std("draw")[:, 0] / np.sqrt(2000)
    assert frame["day"].dt.day.tolist() == [5, 6, 7, 4, 5, 6]
    assert frame["horizon"].tolist() == [1, 2, 3] * 2
    assert (abs(frame["x"] - expected @ [2, 10]) < 4 * error.values).all()
    np.testing.assert_allclose(frame["expected_in_rare"], 10, atol=4 * np.sqrt(10 / 1000))
    costs = {"wait": {"rare": "expected_in_rare"}, "prepare": {"normal": 3, "rare": 3}}
    actions = rc.decide(forecast.belief, costs=costs).to_frame()["action"]
    assert (actions == "prepare").tolist() == (10 * expected[:, 1] > 3).tolist()


def test_lags_and_covariates_carry_the_values_forward():
    fit = rc.HMMFit.from_parameters(
        emission="normal", mean=[1, 1], sd=2, ar=[0.5, 0.2], slope={"z": 3}, **CHAIN
    )
    with pytest.raises(rc.InputError, match=r"reads 'z'.*`future`"):
        fit.forecast(DAYS, steps=2)
    with pytest.raises(rc.InputError, match="one row for each of the 2 steps"):
        fit.forecast(DAYS, steps=2, future=pd.DataFrame({"z": [1]}))
    values = fit.forecast(DAYS, steps=2, future=pd.DataFrame({"z": [1, 0]}), random_seed=1).values
    first = 1 + 3 + 0.5 * np.array([11, 1]) + 0.2 * np.array([3, 2])
    second = 1 + 0.5 * first + 0.2 * np.array([11, 1])
    sd = np.tile([2, 2 * np.sqrt(1.25)], 2)
    assert (
        abs(values.mean("draw")[:, 0] - np.c_[first, second].ravel()) < 4 * sd / 2000**0.5
    ).all()
    np.testing.assert_allclose(values.std("draw")[:, 0], sd, rtol=4 / 4000**0.5)


def test_expanded_states_and_levels_agree_with_filtering_rows_that_have_no_value():
    options = {"emission": "gamma", "mean": [2, 10], "shape": 3, "level_sd": 0.3}
    fit = rc.HMMFit.from_parameters(**options, duration_shape=3, **CHAIN)
    forecast = fit.forecast(DAYS, steps=4, random_seed=1)
    blank = pd.concat([FRAME, forecast.to_frame()[["who", "day"]]])
    belief = fit.filter(rc.Sequences.from_frame(blank, entity="who", time="day", value="x"))
    np.testing.assert_allclose(forecast.probabilities, belief.probabilities[len(FRAME) :])
