"""Figures of decisions against the truth."""

import numpy as np
from scipy.special import betaincinv

from rarecast.decisions.actions.evaluation import Evaluation
from rarecast.plots.chart import (
    BLUE,
    GREY,
    NARROW,
    PALE,
    RED,
    Axis,
    Chart,
    Mark,
    Panel,
    expect,
    named_bars,
)
from rarecast.plots.deferred import plot

_WORST_SHOWN = -0.25
_LEAST_PROBABILITY = 1e-3


@plot
def savings(evaluation: Evaluation, *, width: float = NARROW) -> Chart:
    """The savings of the decisions beside those of simpler rules. A great loss is cut short."""
    rules = expect(evaluation, Evaluation, "evaluate").baselines.set_index("rule")
    bars = {
        rule: (0, "undefined")
        if np.isnan(share)
        else (max(share, _WORST_SHOWN), f"{share:,.{int(share > -10)}%}")
        for rule, share in rules["savings"].drop("no action").items()
    }
    axis = Axis("saved, against never acting", (0, 1), form="percent")
    return Chart([named_bars(bars, [BLUE, *[PALE] * len(bars)], axis)], width)


@plot
def roc(evaluation: Evaluation, *, width: float = NARROW) -> Chart:
    """Events caught against false alarms at every threshold, and where the decisions lie.

    The false alarms are on a logarithmic scale, since with rare events only low rates are of use.
    """
    curve, truth = expect(evaluation, Evaluation, "evaluate").roc, evaluation.true_states
    ordinary = truth.known & ~truth.event
    count = max(int(ordinary.sum()), 10)
    rate = evaluation.decisions.intervened[ordinary].sum() / count
    least = max(1 / count, min(1e-4, rate / 3))
    # Between its points the curve is straight on a linear scale, and so bent on this one.
    rates = np.geomspace(least, 1, 400)
    recall = np.interp(rates, curve["false_alarm_rate"], curve["recall"])
    label = "no curve: one class only" if np.isnan(evaluation.auc) else "by probability"
    marks = [
        Mark("line", rates, recall, BLUE, label),
        Mark("line", rates, rates, GREY, "by chance", ":", 1),
        Mark("points", [max(rate, least)], [evaluation.recall], RED, "the decisions", "^", 7),
    ]
    x = Axis("ordinary rows flagged", (0.8 * least, 1.2), "log", "percent")
    return Chart([Panel(x, Axis("events caught", (-0.02, 1.03), form="percent"), marks)], width)


@plot
def calibration(evaluation: Evaluation, *, width: float = NARROW) -> Chart:
    """How often the event happened against how likely it was said to be, with 95% intervals.

    The intervals are Jeffreys's, which take the rows to be independent.
    """
    bins = expect(evaluation, Evaluation, "evaluate").calibration
    events, rows = (bins["observed"] * bins["rows"]).to_numpy(), bins["rows"].to_numpy()
    ends = betaincinv(events + 0.5, rows - events + 0.5, np.array([[0.025], [0.975]]))
    limits = _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY
    said, seen, lower, upper = np.clip([bins["predicted"], bins["observed"], *ends], *limits)
    marks = [
        Mark("line", limits, limits, GREY, "perfect", ":", 1),
        Mark("rules", said, np.minimum(lower, seen), z=np.maximum(upper, seen)),
        Mark("points", said, seen, BLUE, "rows of like probability"),
    ]
    x, y = (
        Axis(label, (limits[0] / 1.6, 1 - limits[0] / 1.6), "logit", "percent")
        for label in ("probability given", "share that were events")
    )
    return Chart([Panel(x, y, marks)], width)
