from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rarecast as rc
from rarecast.inference.diagnostics.diagnosis import Check, Diagnosis
from rarecast.inference.plain import PyMCFit
from rarecast.reports.cautions import of_residuals
from rarecast.reports.monitoring import write_report
from rarecast.reports.verdict import Verdict


def numeric(column):
    return column.str.replace("[,%]", "", regex=True).astype(float).to_numpy()


def test_it_leads_with_the_flags_and_their_gain(full_pages, evaluation):
    page, rows = full_pages["monitoring"], evaluation.decisions.to_frame()
    flagged = rows[rows["action"] == "flag"]
    entities = flagged["subscriber"].nunique()
    assert page.text("h1") == f"Act on {len(flagged)} of 3,600 rows, from {entities} of 60 entities"
    assert f"expected to save {flagged['expected_gain'].sum():,.0f}" in page.text(".tiles")
    assert page.text("header #verdict h2") == "No check found a fault"


def test_it_lists_the_entities_and_rows_of_greatest_gain(full_pages, evaluation):
    page, rows = full_pages["monitoring"], evaluation.decisions.to_frame()
    flagged = rows[rows["action"] == "flag"]
    by_entity = flagged.groupby("subscriber").agg({"expected_gain": "sum", "day": "max"})
    best, shown = by_entity.nlargest(10, "expected_gain"), page.table("#whom", -2)
    assert list(shown["subscriber"]) == list(best.index)
    assert list(shown["Last flagged"]) == list(best["day"].astype(str))
    np.testing.assert_allclose(numeric(shown["Gain"]), best["expected_gain"], rtol=5e-3)

    best, shown = flagged.nlargest(10, "expected_gain"), page.table("#whom", -1)
    assert list(shown["day"]) == list(best["day"].astype(str))
    np.testing.assert_allclose(numeric(shown["minutes"]), best["minutes"], rtol=5e-3)

    latest = flagged[flagged["day"] == "2024-02-29"]
    assert set(page.table("#whom", 0)["subscriber"]) == set(latest["subscriber"])


def test_savings_are_those_counted_by_hand(full_pages, evaluation, calls):
    flagged, fraud = evaluation.decisions.intervened, calls["state"] == "fraud"
    minutes = calls["minutes"]
    cost = minutes[fraud & ~flagged].sum() + (5 + 0.01 * minutes[~fraud & flagged]).sum()
    shown = full_pages["monitoring"].table("#truth").set_index("Rule")
    assert numeric(shown["Savings"])[0] == pytest.approx(
        100 * (1 - cost / minutes[fraud].sum()), abs=0.05
    )
    assert {"threshold", "average costs", "no action"} <= set(shown.index)


def test_a_shared_event_is_named_only_where_there_is_one(full_pages, page, calls, decided):
    assert "no sign of a shared event" in full_pages["monitoring"].text("#when")
    outage = calls.assign(minutes=calls["minutes"].mask(calls["day"] == "2024-02-03", 80))
    assert "2024-02-03 (60 of 60)" in page(decided(outage)).text("#when")
    assert "can hide a shared event" in page(decided(outage, capacity=2)).text("#when")


def test_weeks_are_named_by_the_dates_of_their_rows(page, decided):
    sundays = pd.date_range("2020-03-01", periods=6, freq="W")
    frame = pd.DataFrame({"subscriber": "a", "day": sundays, "minutes": [1, 1, 1, 1, 1, 90]})
    assert page(decided(frame)).table("#whom")["day"].tolist() == ["2020-04-05"]


def test_a_fit_alone_describes_its_states(page, sampled):
    made = page(sampled())
    # The chain enters at 0.01 and leaves at 0.3.
    assert made.text("h1") == "“fraud” takes up 3.2% of the time, in spells of 3.33 steps"
    assert "could not be checked" in made.text("#verdict")
    assert "random seed7" in made.text("#repeat")
    mean = made.table("#posterior", 1).set_index("Parameter").loc["mean[fraud]"]
    ends = [float(end) for end in mean["95% interval"].split(" to ")]
    np.testing.assert_allclose(ends, 40 * np.exp([-1.96 * 0.02, 1.96 * 0.02]), atol=0.25)


def test_failed_checks_stand_at_the_top_with_their_advice(page, sampled):
    fit = sampled(apart=2.0)
    verdict = page(fit).text("header #verdict")
    assert verdict.startswith("Do not act on these results yet")
    assert all(problem in verdict for problem in fit.diagnose().problems)


def test_skipped_checks_are_no_ground_for_trust(page, known):
    assert page(known).text("#verdict h2") == "These results are unchecked"


def test_decisions_that_lose_money_are_condemned(page, calls, decided):
    elsewhere = np.roll(calls["state"], 30)
    made = page(rc.evaluate(decided(calls), truth=elsewhere))
    assert made.text("#verdict h2") == "Do not act on these results yet"
    assert "cost more than never acting" in made.text("#verdict")


@pytest.mark.parametrize(
    ("spoil", "caution"),
    [
        (lambda f: f["minutes"] * np.where(f["day"].dt.day % 8 < 4, 0.3, 1), "has a rhythm"),
        (lambda f: f["minutes"].mask(f.index % 97 == 0, 5000), "more extreme than the model"),
    ],
)
def test_a_misfit_is_a_caution(calls, decided, known, spoil, caution):
    def cautions(frame):
        sequences = decided(frame).rows.belief.sequences
        return pd.Series(of_residuals(known.predictive_check(sequences, random_seed=0)), dtype=str)

    assert cautions(calls).empty
    assert cautions(calls.assign(minutes=spoil(calls))).str.contains(caution).any()


def test_another_classifier_gets_names_and_dates(page, calls, costs):
    fraud = np.where(calls["state"] == "fraud", 0.9, 0.2)
    belief = pd.DataFrame({"normal": 1 - fraud, "fraud": fraud})
    data = calls.assign(day=calls["day"].astype(str))
    decisions = rc.decide(belief, costs, data=data, entity="subscriber", time="day")
    made = page(rc.evaluate(decisions, "state"))
    assert "from 2024-01-01 to 2024-02-29" in made.text(".lead")
    assert "there is no fit to check" in made.text("#verdict")
    assert f"there were {(calls['state'] == 'fraud').sum()}" in made.text("#verdict")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("frame", "columns", "headline"),
    [
        ({"x": [1.0]}, {}, "None of 1 row calls for action"),
        ({"x": [1, None, 90, 2]}, {}, "1 of 4 rows is probably “fraud”"),
        (
            {"x": [1, 90], "who": ["a", "b"], "t": [5, 5]},
            {"entity": "who", "time": "t"},
            "1 of 2 rows is probably “fraud”, from 1 of 2 entities",
        ),
        (
            {"x": [1, 90, 1], "t": pd.date_range("2024-03-31", periods=3, freq="h", tz="CET")},
            {"time": "t"},
            "1 of 3 rows is probably “fraud”",
        ),
    ],
)
def test_the_smallest_inputs(page, known, frame, columns, headline):
    sequences = rc.Sequences.from_frame(pd.DataFrame(frame), value="x", **columns)
    made = page(known.filter(sequences))
    assert made.text("h1") == headline
    assert "nan" not in made.text().lower().split()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_rows_with_no_value_skip_the_forecast_check(page, known):
    sequences = rc.Sequences.from_frame(pd.DataFrame({"x": [np.nan] * 3}), value="x")
    assert "This check was skipped" in page(known.filter(sequences)).text("#checks")


def test_bare_probabilities(page):
    belief = xr.DataArray([[0.9, 0.1], [0.2, 0.8]], {"state": ["ok", "bad"]}, ("row", "state"))
    shown = page(rc.decide(belief)).table("#whom")
    assert shown.to_dict("records") == [{"Row": "2", "Probability": "80%"}]


def test_savings_stand_beside_those_of_flagging_everyone(full_pages, calls):
    fraud, minutes = calls["state"] == "fraud", calls["minutes"]
    extra = (5 + 0.01 * minutes[~fraud]).sum() / minutes[fraud].sum() - 1
    assert f"Flagging everyone would cost {extra:.1%} more" in full_pages["monitoring"].text(
        ".tiles"
    )


def test_a_tracking_model_explains_each_flag_by_its_band(full_pages, tracked, page):
    made, row = full_pages["tracking"], tracked.to_frame().loc[300]
    shown = made.table("#whom", -1).iloc[0]
    assert (shown["card"], shown["at"]) == (row["card"], f"{row['at']:%Y-%m-%d %H:%M}")
    ends = [float(word) for word in shown["Expected"].split() if word != "to"]
    np.testing.assert_allclose(ends, list(row[["expected", "expected_low", "expected_high"]]), 5e-3)
    assert "usual range (95%)" in made.text("#when")
    alone = page(replace(tracked.rows.belief.fit, model=None))
    assert "tracks each entity's own baseline" in alone.text("h1")


def test_draws_that_were_not_checked_come_first_whatever_else_passed(page, sampled, calls, decided):
    fit, passed = sampled(), Check("dead_state", "passed", "Every state holds some rows.")
    short = replace(fit, idata=fit.idata.isel(chain=[0], draw=[0, 1]), data_checks=(passed,))
    made = page(rc.evaluate(decided(calls, fit=short), "state"))
    assert made.text("#verdict h2") == "These results are unchecked"
    skipped = Diagnosis((Check("r_hat", "skipped", "There is one draw."), passed))
    assert Verdict.of(skipped, ["A misfit."]).title == "These results are unchecked"


def test_the_terminal_is_given_the_verdict_of_the_page(tmp_path, calls, decided, sampled):
    spoilt = calls.assign(minutes=calls["minutes"].mask(calls.index % 97 == 0, 5000))
    verdict = write_report(decided(spoilt, fit=sampled()), tmp_path / "r.html")
    assert verdict.title == "Use these results with care"
    assert all(
        text in (tmp_path / "r.html").read_text()
        for text in (verdict.title, verdict.cautions[0][-60:])
    )


def test_any_pymc_fit_gets_its_draws_checked(page, sampled):
    made = page(PyMCFit(idata=sampled(apart=2.0).idata, method="nuts"))
    assert made.text("#verdict h2") == "Do not act on these results yet"
