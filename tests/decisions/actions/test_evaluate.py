import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

import rarecast as rc
from rarecast.decisions.actions.evaluation import headline_gain
from tests.decisions.actions.test_decide import COSTS, belief_of


@pytest.fixture(scope="module")
def rows():
    """Forty entities on fifty days, with probabilities that are calibrated and often tie."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"entity": np.arange(2000) // 50, "time": np.arange(2000) % 50})
    frame["p"] = rng.beta(0.4, 1.2, 2000).round(2)
    frame["fraud"] = rng.random(2000) < frame["p"]
    frame["amount"] = rng.exponential(4 + 8 * frame["fraud"]).round()
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def decisions_on(rows, costs=COSTS, **options):
    belief = belief_of(rows["p"], entity=rows["entity"], time=rows["time"])
    return rc.decide(belief, costs, data=rows, **options)


def cost_of(rows, flagged):
    return 5 * (flagged & ~rows["fraud"]).sum() + rows["amount"][~flagged & rows["fraud"]].sum()


def test_costs_and_baselines_match_a_count_by_hand(rows):
    result = rc.evaluate(decisions_on(rows), truth="fraud")
    p, amount, fraud = rows["p"], rows["amount"], rows["fraud"]
    past = rows.sort_values("time").groupby("entity")["amount"]
    past_mean = ((past.cumsum() - amount) / past.cumcount()).replace(0, np.nan)
    flagged = (p * amount).round(9) > (5 * (1 - p)).round(9)
    expected = {
        "decisions": cost_of(rows, flagged),
        "equal costs": cost_of(rows, p > 0.5),
        "fixed costs": cost_of(rows, p / p.mean() > 1 - p),
        "average costs": cost_of(rows, p * amount[fraud].mean() > 5 * (1 - p)),
        "threshold": min(cost_of(rows, amount >= cut) for cut in amount.unique()),
        "flag everyone": 5 * (~fraud).sum(),
        "no action": amount[fraud].sum(),
    }
    costs = result.to_xarray()["cost"].to_series()
    assert costs.drop("relative threshold").to_dict() == pytest.approx(expected)
    ratio = amount / past_mean
    coarse = min(cost_of(rows, ratio >= cut) for cut in np.arange(0.5, 3, 0.05))
    assert 0.98 * coarse < costs["relative threshold"] <= coarse
    assert result.savings == pytest.approx(1 - expected["decisions"] / expected["no action"])
    assert result.precision == fraud[flagged].mean()
    assert result.recall == flagged[fraud].mean()
    assert result.profit is None
    assert "equal costs" in repr(result)


def test_baselines_keep_to_the_capacity(rows):
    table = rc.evaluate(decisions_on(rows, capacity=2), truth="fraud").baselines
    assert table["interventions"].max() == 2 * 50


def test_a_threshold_may_flag_low_values(rows):
    result = rc.evaluate(decisions_on(rows.assign(low=-rows["amount"])), "fraud", value="low")
    table, rising = result.to_xarray(), rc.evaluate(decisions_on(rows), "fraud").to_xarray()
    assert table["cost"].sel(rule="threshold") == rising["cost"].sel(rule="threshold")
    assert "low <=" in table["description"].sel(rule="threshold").item()


def test_curves_match_their_definitions(rows):
    result = rc.evaluate(decisions_on(rows), truth="fraud")
    p, fraud = rows["p"], rows["fraud"]
    pairs = fraud.sum() * (~fraud).sum()
    assert result.auc == pytest.approx(mannwhitneyu(p[fraud], p[~fraud]).statistic / pairs)
    assert result.average_precision == pytest.approx(
        np.mean([fraud[p >= cut].mean() for cut in p[fraud]])
    )
    point = result.roc.set_index("threshold").loc[0.3]
    assert point.tolist() == pytest.approx(
        [(p[~fraud] >= 0.3).mean(), (p[fraud] >= 0.3).mean(), fraud[p >= 0.3].mean()]
    )
    bins = result.calibration
    error = np.sqrt(bins["predicted"] * (1 - bins["predicted"]) / bins["rows"])
    assert ((bins["observed"] - bins["predicted"]).abs() <= 4 * error).all()
    assert bins["rows"].sum() == 2000
    timid = rc.evaluate(decisions_on(rows.assign(p=p / 2)), truth="fraud")
    assert timid.calibration_error == pytest.approx(fraud.mean() - p.mean() / 2, abs=0.005)


def test_a_long_curve_is_thinned_and_keeps_its_ends():
    rng = np.random.default_rng(0)
    p = rng.random(5000)
    roc = rc.evaluate(rc.decide(belief_of(p)), truth=rng.random(5000) < p).roc
    assert 900 < len(roc) <= 1000
    assert roc[["false_alarm_rate", "recall"]].iloc[[0, -1]].values.tolist() == [[0, 0], [1, 1]]


def test_profit_matches_a_ledger_kept_day_by_day(rows):
    decisions = decisions_on(rows)
    result = rc.evaluate(decisions, "fraud", revenue="amount", inquiry_cost=2, discount=0.9)

    def ledger(flagged):
        total = 0
        for _, days in rows.assign(flagged=flagged).sort_values("time").groupby("entity"):
            goodwill, cut_off = 1, False
            for day in days.itertuples():
                cut_off = day.fraud and (cut_off or day.flagged)
                if day.fraud:
                    total -= 0 if cut_off else day.amount
                else:
                    goodwill *= 0.9 if day.flagged else 1
                    total += goodwill * day.amount - 2 * day.flagged
        return total

    none, perfect = ledger(False), ledger(rows["fraud"])
    assert result.profit == pytest.approx((ledger(decisions.intervened) - none) / (perfect - none))


@pytest.mark.parametrize(
    "spelling", [("normal", "fraud"), (0, 1), (0.0, 1.0), ("0", "1"), ("No", "Yes")]
)
def test_truth_in_any_spelling_and_states_in_any_order(rows, spelling):
    expected = rc.evaluate(decisions_on(rows), truth="fraud").to_dict()
    belief = belief_of(rows["p"], entity=rows["entity"], time=rows["time"])[:, ::-1]
    truth = np.array(spelling)[rows["fraud"].astype(int)]
    result = rc.evaluate(rc.decide(belief, COSTS, data=rows), truth=truth)
    assert (result.savings, result.auc) == pytest.approx((expected["savings"], expected["auc"]))


def test_rows_without_a_truth_are_left_out(rows):
    truth = rows["fraud"].astype("boolean").where(rows.index < 900)
    part = rc.evaluate(decisions_on(rows), truth=truth, revenue="amount")
    whole = rc.evaluate(decisions_on(rows[:900]), truth="fraud", revenue="amount")
    for figure in "cost", "savings", "profit", "auc", "precision", "calibration_error":
        assert getattr(part, figure) == pytest.approx(getattr(whole, figure))


def test_with_no_event_the_undefined_figures_are_null_in_json(rows):
    result = rc.evaluate(decisions_on(rows.assign(fraud=False)), "fraud", revenue="amount")
    figures = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert [figures[name] for name in ("savings", "profit", "auc", "recall")] == [None] * 4
    assert figures["cost"] == 5 * result.decisions.intervened.sum()


@pytest.mark.parametrize("codes", [[1, 1, 1], [1.0, None, 1.0], ["1", "2", "1"], [2, 1, 1]])
def test_a_truth_that_may_count_from_one_is_refused(codes):
    with pytest.raises(rc.InputError, match="unclear whether 1 marks an event"):
        rc.evaluate(rc.decide(belief_of([0.1, 0.9, 0.2])), codes)


def test_codes_from_one_are_settled_by_naming_the_states():
    decisions = rc.decide(belief_of([0.1, 0.9, 0.2], states=(1, 2)))
    assert [rc.evaluate(decisions, t).to_dict()["events"] for t in ([1, 1, 1], [1, 2, 1])] == [0, 1]
    assert rc.evaluate(rc.decide(belief_of([0.1, 0.9])), [True, True]).recall == 0.5
    with pytest.raises(rc.InputError, match="unclear"):
        rc.evaluate(rc.decide(belief_of([0.1, 0.9], states=(0, 1))), [1, 1])


def test_the_headline_gain_cannot_exceed_the_losses():
    data = pd.DataFrame({"amount": [100, 100, 30], "fraud": [0, 0, 1]})
    decisions = rc.decide(belief_of([0.9, 0.9, 0.9]), COSTS, data=data)
    label, amount, note = headline_gain(205.5, rc.evaluate(decisions, "fraud"))
    assert (label, amount) == ("Saved", 30 - 2 * 5)
    assert "of 30 in losses" in note
    assert "too high" in note


def test_three_states():
    belief = pd.DataFrame([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.1, 0.5, 0.4]], columns=list("abc"))
    decisions = rc.decide(belief)
    assert rc.evaluate(decisions, ["a", "b", "c"]).savings == 0.5
    assert rc.evaluate(decisions, [0, 1, 2], event="c").precision == 0.5
    with pytest.raises(rc.InputError, match="Name each row's state"):
        rc.evaluate(decisions, [0, 1, 1])


def test_sweep_moves_a_classifiers_probabilities_by_bayes_rule(rows):
    p = rows["p"]
    swept = rc.evaluate(decisions_on(rows), "fraud").sweep([0.02]).set_index("rule")
    factor = (0.02 / 0.98) / (p.mean() / (1 - p.mean()))
    assert swept.loc["equal costs", "cost"] == cost_of(rows, factor * p > 1 - p)
    assert swept.loc["fixed costs", "cost"] == cost_of(rows, factor * p / 0.02 > 1 - p)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": "frad"}, "Did you mean 'fraud'"),
        ({"truth": ["normal"] * 1999 + ["Fraud!"]}, "row 2000: Unknown state 'Fraud!'"),
        ({"truth": [0, 1]}, "each of the 2,000 rows"),
        ({"truth": [None] * 2000}, "no true state"),
        ({"truth": "fraud", "revenue": "amount", "discount": 2}, "between 0 and 1"),
    ],
)
def test_bad_input_is_refused(rows, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.evaluate(decisions_on(rows), **options)
