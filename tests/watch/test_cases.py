"""Cases, the capacity, verdicts and refitting."""

import pandas as pd
import pytest

import rarecast as rc
from tests.watch.conftest import FIRST, cards, on, spiked


def day(number, *names, amount=900.0):
    return spiked(cards(FIRST + number, FIRST + number + 1), *names, amount=amount)


def statuses(watch):
    return dict(watch.cases()[["case", "status"]].values)


def test_flags_that_belong_together_are_one_case(create):
    watch = create(case_gap=2, horizon=20)
    scored = [
        watch.update(day(0, "c1")),
        watch.update(day(1)),
        watch.update(day(2, "c1", amount=1500)),
    ]
    flags = pd.concat([result.to_frame() for result in scored]).query("action == 'flag'")
    (case,) = watch.cases().itertuples()
    assert (case.start, case.peak, case.end) == (on(FIRST), on(FIRST + 2), on(FIRST + 2))
    assert (case.card, case.status, case.rows) == ("c1", "open", 2)
    assert (case.seen, case.at_stake) == (1500, 2400)
    assert case.expected_gain == pytest.approx(flags["expected_gain"].sum())
    assert case.expected == flags["usual_level"].iloc[-1]

    watch.update(pd.concat([day(3), day(4), day(5, "c1", "c2", amount=5000)]))
    queue = watch.cases()
    assert queue["status"].tolist() == ["new", "new", "open"]
    assert queue["expected_gain"].is_monotonic_decreasing
    assert " ".join(queue).startswith("case card start end peak expected_gain status verdict")
    assert queue["verdict"].isna().all()


def test_the_capacity_holds_across_files(create):
    watch, rows = create(capacity=2), day(0).assign(amount=[900, 2000, 1500, 3000, 4000, 5000])
    assert watch.update(rows[:1]).actions == ["flag"]
    assert watch.update(rows[1:4]).actions == ["pass", "pass", "flag"]
    watch.verdicts({"case": 1, "verdict": "normal"})
    assert watch.update(rows[4:]).actions == ["pass", "pass"]
    assert watch.update(rows[3:4].assign(amount=3100)).actions == ["flag"]
    assert watch.update(day(1, "c0", "c1", "c2")).actions.count("flag") == 2


def test_a_verdict_moves_the_belief_and_can_be_changed(create):
    watch = create()
    watch.update(pd.concat([day(0, "c1"), day(1, "c1", amount=45)]))
    before = watch.decisions().query("card == 'c1'")["p_fraud"].tolist()[-2:]
    for verdict, belief, status in ("Normal", 0, "dismissed"), ("fraud", 1, "confirmed"):
        scored = watch.verdicts(watch.cases().assign(verdict=verdict)).to_frame()
        assert (scored["p_fraud"][0], statuses(watch)) == (pytest.approx(belief), {1: status})
        assert (scored["p_fraud"][1] < before[1] / 5) == (verdict == "Normal")
    taken_back = watch.verdicts({"case": 1, "verdict": "unknown"}).to_frame()
    assert taken_back["p_fraud"].tolist() == pytest.approx(before)


def test_a_confirmed_case_raises_no_new_alert_and_a_dismissed_one_does(create):
    watch = create()
    watch.update(day(0, "c1", "c2"))
    verdicts = pd.DataFrame({"case": [1, 2], "verdict": ["fraud", "normal"]})
    watch.verdicts(verdicts)
    watch.update(day(1, "c1", "c2"))
    assert statuses(watch) == {3: "new", 1: "confirmed", 2: "dismissed"}
    assert watch.verdicts(verdicts).to_frame().empty


def test_a_correction_withdraws_a_case(create):
    watch = create()
    watch.update(day(0, "c1"))
    watch.update(day(0))
    assert statuses(watch) == {1: "withdrawn"}


def test_a_verdict_may_come_before_its_row_or_long_after(create, caplog):
    watch = create()
    watch.verdicts({"card": "c3", "day": on(FIRST), "verdict": "fraud"})
    assert "no row yet for 1 verdict" in caplog.text
    assert watch.update(day(0)).to_frame()["p_fraud"][3] == pytest.approx(1)
    watch = rc.Watch.open(watch._db.folder)
    scored = watch.verdicts({"card": "c4", "day": on(2), "verdict": "fraud"}).to_frame()
    assert (len(scored), scored["p_fraud"][0]) == (FIRST - 1, pytest.approx(1))


def test_bad_verdicts_are_rejected_and_the_rest_go_on(create):
    watch = create()
    watch.update(day(0, "c1"))
    lines = [
        (1, None, None, "frad", "Did you mean 'fraud'"),
        (9, None, None, "fraud", "no case '9'"),
        (None, "nobody", "2024-01-25", "fraud", "no entity"),
        (None, "c0", "soon", "fraud", "soon"),
        (None, "c0", None, "fraud", "neither"),
        (1, "c1", "#####", "fraud", ""),
    ]
    frame = pd.DataFrame(lines, columns=["case", "card", "day", "verdict", "why"])
    rejects = watch.verdicts(frame).rejects
    assert len(rejects) == 5
    assert all(row.why in row.cause for row in rejects.itertuples())
    assert statuses(watch) == {1: "confirmed"}
    with pytest.raises(rc.InputError, match="need the column 'case'"):
        watch.verdicts(frame[["card", "verdict"]])


def test_a_refit_learns_from_verdicts_and_keeps_the_cases(store):
    watch, other = rc.Watch.open(store), rc.Watch.open(store)
    watch.update(day(0, "c1", "c2"))
    watch.verdicts({"case": 1, "verdict": "fraud"})
    before, old = statuses(watch), other.fit.fingerprint
    watch.refit()
    assert statuses(watch).items() >= before.items()
    assert rc.load(store / "fits/1.nc").fingerprint == old != watch.fit.fingerprint
    assert watch.fit.columns.known_state == "verdict"

    found = other.update(day(1)).to_frame()  # another process takes up the new fit
    rows = pd.concat([cards(), day(0, "c1", "c2"), day(1)], ignore_index=True)
    rows["verdict"] = pd.Series({6 * FIRST + 1: "fraud"})
    expected = watch.fit.filter(watch.fit.sequences(rows)).to_frame()[-6:]
    assert found["p_fraud"].tolist() == pytest.approx(expected["p_fraud"].tolist(), abs=1e-9)
