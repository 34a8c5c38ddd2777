import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import rarecast as rc
from rarecast.decisions.actions.choice import within_capacity

COSTS = {"pass": {"fraud": "amount"}, "flag": {"normal": 5}}
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def belief_of(p, states=("normal", "fraud"), **coords):
    p = np.asarray(p, float)
    coords = {name: ("row", values) for name, values in coords.items()}
    return xr.DataArray(np.c_[1 - p, p], {"state": list(states), **coords}, ("row", "state"))


def actions(*args, **options):
    return rc.decide(*args, **options).to_frame()["action"].tolist()


def test_two_actions_follow_elkans_threshold():
    """Elkan (2001), equation 2, with all four costs varying by row."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((500, 4)) * [1, 1, 9, 9] + [0, 0, 1, 1])
    rows.columns, p = ["tn", "tp", "fp", "fn"], rng.random(500)
    costs = {"pass": {0: "tn", 1: "fn"}, "flag": {0: "fp", 1: "tp"}}
    threshold = (rows["fp"] - rows["tn"]) / (rows["fp"] - rows["tn"] + rows["fn"] - rows["tp"])
    decisions = rc.decide(belief_of(p, states=(0, 1)), costs, data=rows)
    np.testing.assert_array_equal(decisions.intervened, p > threshold)


def test_nobody_is_flagged_where_a_true_alarm_costs_more_than_a_miss():
    costs = {"pass": {"fraud": 0.2}, "flag": {"normal": 1, "fraud": 2}}
    assert rc.decide(belief_of(np.linspace(0, 1, 101)), costs).counts == {"pass": 101, "flag": 0}


def test_a_three_by_three_matrix():
    belief = pd.DataFrame([[0.9, 0.1, 0], [0.3, 0.6, 0.1], [0, 0.2, 0.8]], columns=list("abc"))
    matrix = {"wait": [0, 4, 20], "call": [1, 1, 10], "block": [9, 5, 0]}
    costs = {action: dict(zip("abc", row, strict=True)) for action, row in matrix.items()}
    result = rc.decide(belief, costs).to_xarray()
    risk = [[0.4, 1, 8.6], [4.4, 1.9, 5.7], [16.8, 8.2, 1]]
    np.testing.assert_allclose(result["expected_cost"], risk)
    np.testing.assert_allclose(result["expected_gain"], [0, 2.5, 15.8])
    assert result["action"].values.tolist() == ["wait", "call", "block"]
    assert actions(belief) == ["a", "b", "c"]


def test_ties_take_the_first_action():
    assert actions(belief_of([0.5])) == ["normal"]
    assert actions(belief_of([0.5]), {"flag": {"normal": 1}, "pass": {"fraud": 1}}) == ["flag"]
    assert actions(belief_of([0.25]), {"pass": {"fraud": 0.3 * 7}, "flag": {"normal": 0.7}}) == [
        "pass"
    ]


@pytest.mark.parametrize("costs", [COSTS, dict(reversed(COSTS.items()))])
def test_capacity_keeps_the_greatest_gains_of_each_step(costs):
    belief = belief_of([0.9, 0.5, 0.5, 0.9, 0.01], time=["mon", "mon", "mon", "tue", "tue"])
    data = pd.DataFrame({"amount": [10, 100, 50, 10, 10]})
    result = rc.decide(belief, costs, data=data, capacity=2)
    assert result.intervened.tolist() == [False, True, True, True, False]
    assert result.expected_gain == pytest.approx([0, 47.5, 22.5, 8.5, 0])
    assert not rc.decide(belief, costs, data=data, capacity=0).intervened.any()
    assert "2 in each of 2 time steps" in repr(result)
    assert [line.split()[-1] for line in repr(result).splitlines()[-3:]] == ["47.5", "22.5", "8.5"]


def test_capacity_can_be_applied_in_parts():
    rng = np.random.default_rng(0)
    rows = rng.integers(5, size=300).astype(float), rng.integers(6, size=300), np.arange(300)

    def cut(part):
        return part[within_capacity(*(column[part] for column in rows), 7)]

    survivors = np.concatenate([cut(part) for part in np.split(rng.permutation(300), 3)])
    assert sorted(cut(survivors)) == sorted(cut(np.arange(300)))
    assert len(cut(survivors)) == 6 * 7


def test_draws_are_averaged_and_counted_and_other_dimensions_become_rows():
    p = xr.DataArray(
        [[[0.9, 0.1]], [[0.9, 0.2]], [[0.9, 0.3]], [[0.1, 0.4]]],
        {"entity": ["a"], "time": [7, 8]},
        ("draw", "entity", "time"),
    )
    frame = rc.decide(xr.concat([1 - p, p], pd.Index(["ok", "bad"], name="state"))).to_frame()
    assert frame[["entity", "time", "action"]].values.tolist() == [["a", 7, "bad"], ["a", 8, "ok"]]
    assert frame["p_bad"].tolist() == pytest.approx([0.7, 0.25])
    assert frame["agreement"].tolist() == [0.75, 1]


def test_a_users_column_called_action_is_kept():
    result = rc.decide(belief_of([0.9], action=["login"]))
    assert result.to_frame().loc[0, ["action_input", "action"]].tolist() == ["login", "fraud"]
    assert result.to_xarray()["action_input"].item() == "login"


def test_no_rows_give_no_decisions():
    result = rc.decide(belief_of([]), COSTS, data=pd.DataFrame({"amount": []}), capacity=1)
    assert result.to_frame().shape == (0, 6)


@pytest.mark.parametrize(
    ("belief", "options", "message"),
    [
        (belief_of([0.1, np.nan]), {}, "Row 2 of the belief"),
        (belief_of([0.1, 1.2]), {}, "Row 2 of the belief"),
        (belief_of([0.1]) * 100, {}, "sum to 1"),
        (belief_of([0.1]).rename(state="kind"), {}, "Name one of them 'state'"),
        (belief_of([0.1], states="aa"), {}, "a name of its own"),
        (np.eye(2), {}, "not ndarray"),
        (belief_of([0.1]), {"costs": COSTS}, "data="),
        (belief_of([0.1]), {"data": pd.DataFrame({"amount": [1, 2]})}, "2 rows"),
        (belief_of([0.1]), {"capacity": -1}, "at least 0"),
        (belief_of([0.1]), {"capacity": 1.5}, "whole number"),
    ],
)
def test_bad_input_is_refused(belief, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.decide(belief, **options)


@seeded
@given(st.integers(0, 999), st.floats(1e-6, 1e6), st.none() | st.integers(0, 5))
def test_scaling_costs_and_shuffling_rows_change_no_action(seed, scale, capacity):
    rng = np.random.default_rng(seed)
    # Coarse values, so that expected costs and gains tie often.
    belief = belief_of(
        rng.integers(5, size=60) / 4, entity=np.arange(60) // 6, time=np.arange(60) % 6
    )
    data = pd.DataFrame({"amount": rng.integers(5, size=60) * 5.0})
    plain = rc.decide(belief, COSTS, data=data, capacity=capacity).intervened

    scaled = {"pass": {"fraud": f"{scale!r} * amount"}, "flag": {"normal": 5 * scale}}
    assert (rc.decide(belief, scaled, data=data, capacity=capacity).intervened == plain).all()
    order = rng.permutation(60)
    shuffled = rc.decide(belief[order], COSTS, data=data.iloc[order], capacity=capacity)
    assert (shuffled.intervened == plain[order]).all()
