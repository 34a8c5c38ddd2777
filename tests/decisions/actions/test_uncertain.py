"""Uncertain costs and the value of information, against sums written out draw by draw."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rarecast as rc
from tests.decisions.actions.test_decide import COSTS, belief_of
from tests.decisions.actions.test_on_beliefs import known, sequences

P = np.array([[0.01, 0.5], [0.02, 0.5], [0.3, 0.5], [0.4, 0.5]])  # (draw, row)
BELIEF = xr.DataArray(
    np.stack([1 - P, P], axis=-1), {"state": ["normal", "fraud"]}, ("draw", "row", "state")
)
LOSS = np.array([1.0, 2.0, 50.0, 90.0])
DATA = pd.DataFrame({"amount": [10.0, 3.0]})


def cost_of_passing(belief, cost, draws=None, **options):
    costs = rc.Costs({"pass": {"fraud": cost}, "flag": {"normal": 10}}).with_draws(draws or {})
    return rc.decide(belief, costs, **options).to_frame()["expected_cost_pass"].to_numpy()


@pytest.mark.parametrize("form", [np.array, list, lambda x: xr.DataArray(x, dims="draw")])
def test_draws_keep_their_correlation_with_the_belief(form):
    expected = (LOSS[:, None] * P).mean(axis=0)
    assert expected[0] > 1.5 * LOSS.mean() * P[:, 0].mean()
    assert cost_of_passing(BELIEF, form(LOSS)) == pytest.approx(expected)


def test_draws_of_another_analysis_are_independent_of_the_belief():
    assert cost_of_passing(BELIEF, LOSS[:3]) == pytest.approx(LOSS[:3].mean() * P.mean(axis=0))


def test_arithmetic_is_done_on_each_draw_and_not_on_their_mean():
    capped = np.minimum(LOSS[:, None] * DATA["amount"].to_numpy(), 100)
    expected = (capped * P).mean(axis=0)
    named = cost_of_passing(BELIEF, "min(loss * amount, 100)", {"loss": LOSS}, data=DATA)
    assert named == pytest.approx(expected)
    assert cost_of_passing(BELIEF, capped) == pytest.approx(expected)


@pytest.mark.parametrize("taken", [[0, 1, 2, 3], [1, 3]])
def test_a_cost_names_a_variable_of_the_posterior(taken):
    means = np.array([[3.2, 10.6], [2.0, 6.0], [4.0, 20.0], [3.0, 40.0]])
    draws = xr.concat([known(mean).to_xarray() for mean in means], "draw")
    fit = replace(known(), idata=xr.DataTree.from_dict({"posterior": draws}))
    calls = sequences(pd.DataFrame({"who": 1, "day": [0, 1, 2], "minutes": [2.0, 14.0, 9.0]}))
    p = np.array([known(mean).filter(calls).probabilities[:, 1] for mean in means[taken]])
    loss = 2 * means[:, 1]
    covariance = (loss[taken, None] * p).mean(axis=0) - loss[taken].mean() * p.mean(axis=0)
    found = cost_of_passing(fit.filter(calls, draws=len(taken)), "2 * mean")
    assert found == pytest.approx(loss.mean() * p.mean(axis=0) + covariance)


@pytest.mark.parametrize(
    ("cost", "draws", "message"),
    [
        (np.ones(2), None, "could be draws or one for each row"),
        (np.ones((4, 3)), None, "each of the 2 rows"),
        ([1.0, np.nan, 3.0], None, "finite numbers"),
        (xr.DataArray(LOSS, dims="x"), None, "no dimension called 'draw'"),
        ("a * b", {"a": LOSS, "b": LOSS[:3]}, r"mixes \[3, 4\] draws"),
        ("log(a - 1)", {"a": LOSS}, "infinite|NaN"),
    ],
)
def test_bad_draws_are_refused(cost, draws, message):
    with pytest.raises(rc.InputError, match=message):
        cost_of_passing(BELIEF, cost, draws)


def test_draws_are_shown_and_not_saved():
    costs = rc.Costs({"pass": {"fraud": LOSS}, "flag": {"normal": 10}})
    assert "draws of mean 35.75 if fraud" in repr(costs)
    with pytest.raises(rc.InputError, match="cannot be saved"):
        costs.to_dict()


def test_the_value_of_information_is_what_an_oracle_saves():
    p, amount = np.array([0, 0.1, 0.5, 0.9, 1]), np.array([40, 40, 8, 40, 40])
    decisions = rc.decide(belief_of(p), COSTS, data=pd.DataFrame({"amount": amount}), capacity=0)
    assert decisions.value_of_information == pytest.approx(np.minimum(p * amount, 5 * (1 - p)))

    belief = pd.DataFrame([[0.3, 0.6, 0.1]], columns=list("abc"))
    matrix = {"wait": [0, 4, 20], "call": [1, 1, 10], "block": [9, 5, 2]}
    costs = {action: dict(zip("abc", row, strict=True)) for action, row in matrix.items()}
    found = rc.decide(belief, costs).to_xarray()["value_of_information"]
    assert found.item() == pytest.approx(1.9 - (0.6 * 1 + 0.1 * 2))
