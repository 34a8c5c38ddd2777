"""Decisions on a hidden Markov model's beliefs, against a filter written out day by day."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import expon

import rarecast as rc

ENTITIES, DAYS = 30, 20
MEANS = np.array([3.2, 10.6])
TRANSITION = np.array([[0.95, 0.05], [0.2, 0.8]])
COSTS = {"pass": {"fraud": "minutes"}, "flag": {"normal": 4}}


def known(mean=MEANS, **more):
    return rc.HMMFit.from_parameters(
        states=["normal", "fraud"],
        emission="exponential",
        mean=mean,
        transition=TRANSITION,
        initial=[1, 0],
        **more,
    )


def sequences(frame, **options):
    return rc.Sequences.from_frame(frame, entity="who", time="day", value="minutes", **options)


@pytest.fixture(scope="module")
def frame():
    who, day = np.divmod(np.arange(ENTITIES * DAYS), DAYS)
    blank = sequences(pd.DataFrame({"who": who, "day": day, "minutes": 1.0}))
    return known().simulate(blank, random_seed=1).sample(frac=1, random_state=0)


def grid(frame, values):
    return frame.assign(x=np.asarray(values)).pivot(index="who", columns="day", values="x").values


def day_by_day(frame, *, means=MEANS, transition=TRANSITION, delay=DAYS, capacity=ENTITIES):
    """The flags (entity, day). Each morning filters afresh, on the verdicts that have come."""
    minutes, fraud = grid(frame, frame["minutes"]), grid(frame, frame["state"] == "fraud")
    flags = np.zeros_like(fraud)
    for today in range(DAYS):
        predicted = np.array([1.0, 0.0])
        for day in range(today + 1):
            belief = predicted * expon.pdf(minutes[:, [day]], scale=means)
            if day + delay <= today:
                belief[flags[:, day]] = np.eye(2)[fraud[flags[:, day], day].astype(int)]
            belief /= belief.sum(axis=1, keepdims=True)
            predicted = belief @ transition
        gain = belief[:, 1] * minutes[:, today] - 4 * belief[:, 0]
        best = np.argsort(-gain)[:capacity]
        flags[best, today] = gain[best] > 0
    return flags


@pytest.mark.parametrize(("delay", "capacity"), [(1, ENTITIES), (3, ENTITIES), (1, 3)])
def test_a_replay_is_what_deciding_each_morning_gives(frame, delay, capacity):
    decisions = rc.decide(known().filter(sequences(frame)), COSTS, capacity=capacity)
    plain, fed = (day_by_day(frame, delay=d, capacity=capacity) for d in (DAYS, delay))
    assert (plain != fed).any()
    np.testing.assert_array_equal(grid(frame, decisions.intervened), plain)
    replayed = rc.evaluate(decisions, "state").replay(delay=delay)
    np.testing.assert_array_equal(grid(frame, replayed.decisions.intervened), fed)


def test_raw_events_are_replayed_as_their_days_are(frame):
    halves = pd.concat([frame, frame]).assign(minutes=lambda rows: rows["minutes"] / 2)
    halves["fraud"] = (halves["state"] == "fraud").astype(int)
    days = sequences(halves, aggregate="sum")
    replayed = rc.evaluate(rc.decide(known().filter(days), COSTS), "fraud").replay()
    flags = grid(days.frame, replayed.decisions.intervened)
    np.testing.assert_array_equal(flags, day_by_day(frame, delay=1))


def test_codes_from_one_do_not_hide_in_merged_events(frame):
    days = sequences(pd.concat([frame, frame]).assign(fraud=1), aggregate="sum")
    with pytest.raises(rc.InputError, match="unclear"):
        rc.evaluate(rc.decide(known().filter(days), COSTS), "fraud")


def test_transactions_share_the_capacity_of_their_day():
    times = pd.to_datetime(["2024-01-01 09:00", "2024-01-01 17:00", "2024-01-02 09:00"])
    rows = pd.DataFrame({"who": 1, "day": times, "minutes": [80.0, 90.0, 70.0]})
    belief = known().filter(sequences(rows, every="row"))
    costs = {"pass": {"normal": "minutes", "fraud": "minutes"}, "flag": {}}
    assert rc.decide(belief, costs, capacity=1).intervened.tolist() == [False, True, True]


def test_a_sweep_filters_again_under_each_prior(frame):
    evaluation = rc.evaluate(rc.decide(known().filter(sequences(frame)), COSTS), "state")
    swept = evaluation.sweep([0.001, 0.4]).query("rule == 'decisions'")
    fraud, minutes = grid(frame, frame["state"] == "fraud"), grid(frame, frame["minutes"])
    for prior, cost in zip(swept["prior"], swept["cost"], strict=True):
        entry = 0.2 * prior / (1 - prior)
        flags = day_by_day(frame, transition=np.array([[1 - entry, entry], [0.2, 0.8]]))
        assert cost == pytest.approx(4 * (flags & ~fraud).sum() + minutes[fraud & ~flags].sum())


def test_a_sweep_moves_the_event_even_where_it_is_not_the_last_state(frame):
    costs = {"pass": {"normal": 1}, "flag": {"fraud": 1}}
    evaluation = rc.evaluate(rc.decide(known().filter(sequences(frame)), costs), "state")
    few, many = evaluation.sweep([0.1, 0.9]).query("rule == 'decisions'")["interventions"]
    assert few < many


def test_agreement_is_the_share_of_draws_that_decide_alike(frame):
    means = [[3.2, 10.6], [2.0, 6.0], [4.0, 20.0]]
    draws = xr.concat([known(mean).to_xarray() for mean in means], "draw")
    fit = replace(known(), idata=xr.DataTree.from_dict({"posterior": draws}))
    result = rc.decide(fit.filter(sequences(frame), draws=3), COSTS).to_frame()
    chosen = grid(frame, result["action"] == "flag")
    expected = np.mean([day_by_day(frame, means=mean) == chosen for mean in means], axis=0)
    assert expected.min() < 1
    np.testing.assert_allclose(grid(frame, result["agreement"]), expected)


def test_the_usual_level_is_the_entitys_own():
    steady = pd.DataFrame({"who": np.repeat(["light", "heavy"], 200), "day": [*range(200)] * 2})
    steady["minutes"] = np.where(steady["who"] == "light", 1.0, 8.0)
    result = rc.decide(known(level_sd=1).filter(sequences(steady)), COSTS).to_frame()
    assert result["usual_level"][[199, 399]].tolist() == pytest.approx([1, 8], rel=0.1)
    assert list(result) == [
        *("who", "day", "minutes", "p_normal", "p_fraud", "expected_cost_pass"),
        *("expected_cost_flag", "action", "expected_gain", "usual_level", "agreement"),
    ]


def test_a_classifiers_probabilities_go_the_same_way(frame):
    belief = known().filter(sequences(frame))
    own = rc.evaluate(rc.decide(belief, COSTS, capacity=3), "state", revenue="minutes")
    probabilities = pd.DataFrame(belief.probabilities.values, columns=["normal", "fraud"])
    decisions = rc.decide(probabilities, COSTS, data=frame, capacity=3, entity="who", time="day")
    other = rc.evaluate(decisions, "state", revenue="minutes")
    pd.testing.assert_frame_equal(other.baselines, own.baselines)
    assert list(decisions.to_frame())[:3] == ["who", "day", "p_normal"]
    with pytest.raises(rc.InputError, match="Leave them out"):
        rc.decide(belief, COSTS, time="day")


def test_data_in_another_order_is_refused(frame):
    with pytest.raises(rc.InputError, match="another order"):
        rc.decide(known().filter(sequences(frame)), COSTS, data=frame.sort_index())


def test_a_smoothed_belief_is_swept_but_not_replayed(frame):
    evaluation = rc.evaluate(rc.decide(known().smooth(sequences(frame)), COSTS), "state")
    few, many = evaluation.sweep([0.01, 0.4]).query("rule == 'decisions'")["interventions"]
    assert few < many
    with pytest.raises(rc.InputError, match=r"fit\.filter"):
        evaluation.replay()


def test_scoring_a_belief_that_was_told_the_answer_warns(frame, caplog):
    frame = frame.assign(next_day=frame["day"] + 1)
    late = sequences(frame, known_state="state", known_at="next_day")
    rc.evaluate(rc.decide(known().filter(late), COSTS), "state")
    assert not caplog.text
    rc.evaluate(rc.decide(known().filter(sequences(frame, known_state="state")), COSTS), "state")
    assert "told the state of 600" in caplog.text
