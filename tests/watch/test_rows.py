"""What becomes of each kind of row."""

import sqlite3
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from tests.watch.conftest import COSTS, FIRST, cards, on, spiked


def test_the_decisions_are_those_of_decide(store):
    watch, rows = rc.Watch.open(store), spiked(cards(FIRST, FIRST + 2), "c2")[::-1]
    belief = watch.fit.filter(watch.fit.sequences(pd.concat([cards(), rows])))
    expected = rc.decide(belief, COSTS).to_frame()[-len(rows) :].reset_index(drop=True)
    result = watch.update(rows)
    shared = expected.columns.drop(["usual_level", "agreement"])
    pd.testing.assert_frame_equal(result.to_frame()[shared], expected[shared], check_dtype=False)
    assert result.actions.count("flag") == 2
    assert result.to_xarray().sizes == {"row": 12}


def test_the_same_rows_twice_change_nothing(create):
    watch, rows = create(), spiked(cards(FIRST, FIRST + 1), "c1")
    watch.update(rows)
    before = watch.decisions(), watch.cases()
    for again in rows, rows[::2], pd.concat([cards(), rows]):
        result = watch.update(again)
        assert (len(result.to_frame()), len(result.rejects)) == (0, 0)
    pd.testing.assert_frame_equal(watch.decisions(), before[0])
    pd.testing.assert_frame_equal(watch.cases(), before[1])


def test_a_correction_scores_its_entity_again_from_there(create):
    scored = create().update({"card": "c1", "day": on(FIRST - 3), "amount": 900}).to_frame()
    assert scored["day"].tolist() == [on(FIRST - n) for n in (3, 2, 1)]
    assert (set(scored["card"]), scored["action"][0]) == ({"c1"}, "flag")


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"day": "2025-01-25"}, "far in the future"),
        ({"day": "2024-01-02"}, "past the horizon"),
        ({"day": "yesterday"}, "yesterday"),
        ({"day": None}, "'day' is empty"),
        ({"card": None}, "'card' is empty"),
        ({"amount": "lots"}, "lots"),
        ({"amount": -5}, "amount"),
        ({"amount": None}, "cost is undefined"),
    ],
)
def test_a_row_that_cannot_be_used_is_rejected_and_the_rest_go_on(create, cells, cause, alone):
    watch, good = create(), {"card": "c0", "day": "2024-01-25", "amount": 11}
    bad = good | {"card": "c1"} | cells
    result = watch.update(bad if alone else pd.DataFrame([bad, good]))
    assert len(result.to_frame()) == (not alone)
    assert list(result.rejects) == ["card", "day", "amount", "cause"]
    assert result.rejects["cause"].str.contains(cause).tolist() == [True]
    assert watch.update(good | {"card": "c2"}).actions == ["pass"]


def test_an_infinite_value_never_enters_a_baseline(store):
    rows = cards(FIRST, FIRST + 1).assign(amount=[np.inf, 20, 30, 40, 50, 60])
    assert rc.Watch.open(store).update(rows).rejects["cause"].str.contains("finite").tolist() == [
        True
    ]


def test_a_real_pause_is_accepted_when_asked(create):
    watch, rows = create(), cards(FIRST + 20, FIRST + 21)
    assert "--max-gap 21" in watch.update(rows).rejects["cause"][0]
    assert len(watch.update(rows, max_gap=21).to_frame()) == 6


def test_a_mistyped_month_in_a_days_file_is_rejected(create):
    rows = cards(FIRST, FIRST + 1, count=12)
    rows.loc[3, "day"] = on(FIRST + 20)
    assert create(horizon=30).update(rows).rejects["card"].tolist() == ["c3"]


def test_a_mistyped_year_in_the_history_is_left_out(create, caplog):
    history = cards()
    history.loc[7, "day"] = pd.Timestamp("2042-01-02")
    assert create(history).decisions()["day"].max() == on(FIRST - 1)
    assert "far in the future" in caplog.text


def test_a_missed_file_is_a_gap_and_not_zeros(create, caplog):
    watch = create(absent="zero")
    scored = watch.update(cards(FIRST + 1, FIRST + 2)[:4]).to_frame()
    assert "no rows at all for 1 period (2024-01-25)" in caplog.text
    assert set(scored["day"]) == {on(FIRST + 1)}
    assert scored.loc[scored["amount"] == 0, "card"].tolist() == ["c4", "c5"]


def test_events_with_only_dates_and_no_id_are_all_counted(create):
    twice = pd.concat([cards(), cards()]).drop(columns="amount")
    watch = create(twice, value=None, costs=None)
    today = pd.DataFrame({"card": ["c0"] * 3, "day": on(FIRST)})
    assert watch.update(today).to_frame()["count"].tolist() == [3]
    assert watch.update(today).to_frame().empty
    assert watch.refit().to_frame()["count"].tolist()[-7:] == [2] * 7


@pytest.mark.parametrize(
    "day",
    ["2024-01-25", "2024-01-25T00:00", datetime(2024, 1, 25), date(2024, 1, 25), "25 Jan 2024"],
)
def test_one_event_in_any_spelling_is_the_same_row(create, day):
    watch = create(cards().assign(card=lambda rows: rows["card"].str[1:].astype(int)))
    assert watch.update({"card": np.int64(3), "day": day, "amount": np.float32(41)}).actions
    assert (
        watch.update(pd.DataFrame({"card": [" 3"], "day": on(FIRST), "amount": 41})).actions == []
    )
    assert watch.decisions()["card"].dtype == "int64"


def test_a_name_in_another_case_or_width_is_the_same_entity(create, caplog):
    rows = pd.DataFrame(
        {"card": ["C1", "c1", "\uff43\uff12"], "day": on([24, 25, 24]), "amount": 9}
    )
    assert create().update(rows).to_frame()["card"].tolist() == ["c1", "c1", "c2"]
    assert "only in letter case" in caplog.text


def test_times_in_another_zone_fall_on_the_historys_day(create):
    watch = create(cards().assign(day=lambda rows: rows["day"].dt.tz_localize("Asia/Tokyo")))
    event = {"card": "c0", "day": datetime(2024, 1, 24, 15, tzinfo=UTC), "amount": 9}
    assert str(watch.update(event).to_frame()["day"][0]) == "2024-01-25 00:00:00+09:00"
    assert watch.update(pd.DataFrame([event])).actions == []


def test_hours_with_offsets_stay_apart_when_the_clocks_go_back(create):
    hours = pd.date_range("2024-10-26 12:00", periods=20, freq="h", tz="Europe/Berlin")
    rows = pd.DataFrame({"card": "c0", "day": [hour.isoformat() for hour in hours], "amount": 30})
    watch = create(rows[:12])
    watch.update(rows[12:])
    watch.refit()
    assert watch.decisions()["day"].tolist() == hours.tolist()


def test_numbered_steps_and_one_series(create):
    history = pd.DataFrame({"day": range(20), "amount": 30.0})
    watch = create(history, entity=None)
    assert watch.update({"day": 20, "amount": 2000}).actions == ["flag"]
    watch.verdicts({"day": 20, "verdict": "normal"})
    assert watch.cases()[["start", "status"]].values.tolist() == [[20, "dismissed"]]


def test_users_text_stays_text(create):
    name, column = "x'); DROP TABLE entities; --", 'a "b"; c'
    history = cards().replace({"card": {"c0": name}}).rename(columns={"card": column})
    watch = create(history, entity=column)
    watch.update({column: name, "day": on(FIRST), "amount": 900})
    assert watch.cases()[column].tolist() == [name]


def test_old_rows_are_dropped_and_flagged_ones_kept(create, tmp_path):
    watch = create(spiked(cards(0, 3), "c0"), horizon=2)
    for day in range(3, 20):
        watch.update(cards(day, day + 1))
    kept = watch.decisions()
    assert kept.loc[kept["case"].isna(), "day"].min() == on(19 - 2 - 4)
    assert watch.cases()[["rows", "status"]].values.tolist() == [[3, "lapsed"]]
    held = sqlite3.connect(tmp_path / "store/store.sqlite").execute("SELECT * FROM snapshots")
    assert len(held.fetchall()) == 2 * 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizn": 3}, "Did you mean 'horizon'"),
        ({"horizon": 0}, "at least 1"),
        ({"time": None}, "column of times"),
        ({"costs": {"pass": {"frad": 1}, "flag": {}}}, "Did you mean 'fraud'"),
        ({"costs": {"pass": {"fraud": len}, "flag": {}}}, "cannot be saved|not numeric"),
    ],
)
def test_bad_options_leave_no_store(create, tmp_path, options, message):
    with pytest.raises(rc.InputError, match=message):
        create(**options)
    assert not (tmp_path / "store").exists()
