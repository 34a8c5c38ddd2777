import warnings

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from tests.hmm import oracle

from_frame = rc.Sequences.from_frame
EVENTS = pd.DataFrame(
    {
        "shop": ["a", "a", "a", "b"],
        "at": pd.to_datetime(["2024-01-01", "2024-01-03", "2024-01-17", "2024-01-09"]),
        "spent": [2.0, 4.0, 5.0, 1.0],
    }
)
WEEKLY = {"entity": "shop", "time": "at", "value": "spent", "every": "1W"}


@pytest.mark.parametrize(
    ("aggregate", "absent", "expected"),
    [
        ("sum", "missing", [6, 5, 1]),
        ("mean", "missing", [3, 5, 1]),
        ("count", "missing", [2, 1, 1]),
        ("sum", "zero", [6, 0, 5, 1, 0]),
    ],
)
def test_events_become_steps(aggregate, absent, expected):
    sequences = from_frame(EVENTS, **WEEKLY, aggregate=aggregate, absent=absent)
    assert sequences.frame["spent"].tolist() == expected
    assert (sequences.frame["at"].dt.day_name() == "Monday").all()


def test_without_a_value_the_rows_are_counted():
    counted = from_frame(EVENTS, entity="shop", time="at", every="1M")
    assert counted.frame["count"].tolist() == [3, 1]


def test_a_column_named_count_stays_the_users():
    frame = EVENTS.assign(count=[5, None, 7, 8])
    counted = from_frame(frame, entity="shop", time="at", every="1M").frame
    assert counted[["count", "row_count"]].to_numpy().tolist() == [[12, 3], [8, 1]]
    named = from_frame(frame, **WEEKLY | {"value": "count", "every": "1M"}, aggregate="count")
    assert named.frame["count"].tolist() == [2, 1]


def test_a_step_that_leaves_mostly_gaps_is_warned_of():
    with pytest.warns(UserWarning, match="In steps of 1 day, 78% of the steps have no row"):
        from_frame(EVENTS, entity="shop", time="at", value="spent")
    with warnings.catch_warnings(action="error"):
        from_frame(EVENTS, **WEEKLY, aggregate="sum")
        from_frame(EVENTS, **WEEKLY | {"every": "1D"}, absent="zero")


@pytest.mark.parametrize("form", [list, pd.to_datetime, lambda days: np.array(days, "M8[D]")])
def test_verdicts_may_be_dated(form):
    weeks = from_frame(EVENTS, **WEEKLY, aggregate="sum")
    told = weeks.with_known(["high", None, "low"], form(["2024-01-16", None, "2024-01-09"]))
    assert (told.verdicts[1] - weeks.step).tolist() == [2, 0, 0]
    with pytest.raises(rc.InputError, match="row 2: a verdict has no time"):
        weeks.with_known(["high"] * 3, form(["2024-01-16", None, "2024-01-09"]))


def test_verdicts_without_their_column_of_times_are_refused():
    frame = EVENTS.assign(verdict="high")
    with pytest.raises(rc.InputError, match="no column 'came'"):
        from_frame(frame, **WEEKLY, aggregate="sum", known_state="verdict", known_at="came")


PURCHASES = pd.DataFrame(
    {
        "card": ["a", "b", "a", "a", "b", "a"],
        "at": pd.to_datetime(
            ["2024-01-06 09:00"] * 3 + ["2024-01-02 08:00"] + ["2024-03-01 07:00"] * 2
        ),
        "spent": [30.0, 2, 40, 1, 25, 3],
    }
)
BY_ROW = {"entity": "card", "time": "at", "value": "spent", "every": "row"}
KNOWN = {"states": 2, "emission": "exponential", "mean": [3, 20], "initial": [0.9, 0.1]}
CHAIN = [[0.9, 0.1], [0.4, 0.6]]


def test_each_row_is_a_step_in_order_of_time_and_then_of_the_input():
    rows = from_frame(PURCHASES, **BY_ROW)
    assert rows.step.tolist() == [1, 0, 2, 0, 1, 3]
    assert (rows.period - rows.period.min()).tolist() == [4, 4, 4, 0, 59, 59]
    assert rows.covariate("weekend").tolist() == [1, 1, 1, 0, 0, 0]
    came = ["2024-01-07", None, "2024-04-01", "2024-01-06 09:00", None, None]
    told = rows.with_known(["1", None, "1", "0", None, None], pd.to_datetime(came, format="mixed"))
    assert told.verdicts[1].tolist() == [3, 0, 4, 1, 1, 3]
    with pytest.raises(rc.InputError, match="each row a step"):
        from_frame(PURCHASES, **BY_ROW, absent="zero")


def test_rows_as_steps_resume_at_any_instant_but_never_twice(tmp_path):
    fit = rc.HMMFit.from_parameters(**KNOWN, transition=CHAIN)
    numbered = PURCHASES.assign(at=[1, 0, 2, 0, 1, 3])
    expected = fit.filter(from_frame(numbered, **BY_ROW | {"every": None})).probabilities
    early, late = (from_frame(PURCHASES.loc[rows], **BY_ROW) for rows in ([0, 1, 3], [2, 4, 5]))
    fit.filter(early).checkpoint.save(tmp_path / "checkpoint.nc")
    resumed = fit.filter(late, resume=tmp_path / "checkpoint.nc")
    np.testing.assert_allclose(resumed.probabilities, expected[[2, 4, 5]], rtol=1e-12)
    for again in (late, from_frame(PURCHASES[4:], **BY_ROW)):
        with pytest.raises(rc.InputError, match="already scored"):
            fit.filter(again, resume=resumed.checkpoint)


def test_two_rows_in_one_step_are_refused_unless_aggregated():
    with pytest.raises(rc.InputError, match=r"row 2: shop 'a' already has row 1.*aggregate"):
        from_frame(EVENTS, **WEEKLY)


def test_timestamps_keep_their_own_zones_days():
    times = pd.to_datetime(["2024-03-09 23:30", "2024-03-10 00:30", "2024-03-10 23:30"])
    frame = pd.DataFrame({"at": times.tz_localize("America/New_York"), "n": [1, 2, 4]})
    daily = from_frame(frame, time="at", value="n", every="1D", aggregate="sum")
    assert daily.frame["n"].tolist() == [1, 6]


def test_no_hour_repeats_when_the_clocks_go_back():
    times = pd.date_range("2024-11-03", periods=5, freq="h", tz="America/New_York")
    hourly = from_frame(pd.DataFrame({"at": times, "n": 1}), time="at", value="n")
    assert np.diff(hourly.step).tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("times", "steps"),
    [
        (["2024-01-31", "2024-02-29", "2024-04-30"], [0, 1, 3]),
        (["2024-01-01", "2024-01-08", "2024-01-29"], [0, 1, 4]),
        ([19971231, 19980101, 19980104], [0, 1, 4]),
        ([0.1, 0.2, 0.5], [0, 1, 4]),
    ],
)
def test_the_step_is_the_rhythm_of_the_times(times, steps):
    found = from_frame(pd.DataFrame({"at": times, "n": 1}), time="at", value="n").step
    assert (found - found[0]).tolist() == steps


def test_an_entity_may_have_several_columns():
    frame = pd.DataFrame({"a": [1, 1, 11], "b": [11, 1, 1], "n": 1})
    assert len(from_frame(frame, entity=["a", "b"], value="n").entities) == 3


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (lambda rng: rng.poisson(4, 400), "poisson"),
        (lambda rng: rng.negative_binomial(1, 0.1, 400), "negative_binomial"),
        (lambda rng: rng.gamma(2, 3, 400), "gamma"),
        (lambda rng: rng.gamma(2, 3, 400) * rng.integers(0, 2, 400), "hurdle_gamma"),
        (lambda rng: np.ceil(rng.gamma(2, 900, 400)) * rng.integers(0, 2, 400), "hurdle_gamma"),
        (lambda rng: rng.normal(size=400), "normal"),
        (lambda rng: rng.standard_t(1.5, 400), "student_t"),
        (lambda rng: rng.choice(["web", "shop", "phone"], 400), "categorical"),
    ],
)
def test_the_emission_is_chosen_from_the_data(values, expected):
    frame = pd.DataFrame({"x": values(np.random.default_rng(0))})
    assert rc.HMM(from_frame(frame, value="x")).emission == expected


@pytest.mark.parametrize(
    ("emission", "values", "message"),
    [
        ("gamma", [1, -2, 9], "Column 'x', row 2: -2 cannot come from the gamma"),
        ("poisson", [1, 2, 2.5], "row 3: 2.5 cannot come from the poisson"),
        ("normal", [1, np.inf, 2], "row 2: 'inf' is not a finite number"),
        ("auto", [4, 4, 4], "never varies"),
        ("gama", [1, 2, 3], "Did you mean 'gamma'"),
    ],
)
def test_bad_values_are_named(emission, values, message):
    with pytest.raises(rc.InputError, match=message):
        rc.HMM(from_frame(pd.DataFrame({"x": values}), value="x"), emission=emission)


def test_a_zero_under_gamma_gets_a_hurdle_when_fitting_and_is_named_when_scoring():
    sequences = from_frame(pd.DataFrame({"x": [1, 0, 9]}), value="x")
    assert rc.HMM(sequences, emission="gamma").emission == "hurdle_gamma"
    with pytest.raises(rc.InputError, match=r"row 2: 0 cannot .* 'hurdle_gamma'"):
        rc.HMMFit.from_parameters(**oracle.parameters("gamma")).filter(sequences)
