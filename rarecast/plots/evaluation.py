"""Figures of decisions against the truth."""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import betaincinv

from rarecast.decisions.actions.evaluation import Evaluation
from rarecast.plots.canvas import (
    BLUE,
    GREY,
    NARROW,
    PALE,
    RED,
    canvas,
    expect,
    labelled_bars,
    log_odds,
    percent,
    styled,
)

_WORST_SHOWN = -0.25
_LEAST_PROBABILITY = 1e-3


@styled
def savings(evaluation: Evaluation, *, width: float = NARROW) -> Figure:
    """The savings of the decisions beside those of simpler rules. A great loss is cut short."""
    rules = expect(evaluation, Evaluation, "evaluate").baselines.set_index("rule")
    shares = rules["savings"].drop("no action")
    ends = shares.fillna(0).clip(_WORST_SHOWN)
    figure, (panel,) = canvas(width, 0.3 * len(shares) + 0.6)
    panel.barh(range(len(ends)), ends, 0.65, color=[BLUE, *[PALE] * (len(ends) - 1)])
    texts = ("undefined" if np.isnan(share) else f"{share:,.1%}" for share in shares)
    labelled_bars(panel, list(shares.index), ends.clip(0), texts)
    panel.get_yticklabels()[0].set_fontweight("bold")
    panel.axvline(0, color=GREY, linewidth=0.6)
    panel.spines["left"].set_visible(False)
    panel.set(xlabel="saved, against never acting", xlim=(min(ends.min(), 0), max(ends.max(), 1)))
    percent(panel.xaxis)
    return figure


@styled
def roc(evaluation: Evaluation, *, width: float = NARROW) -> Figure:
    """Events caught against false alarms at every threshold, and where the decisions lie.

    The false alarms are on a logarithmic scale, since with rare events only low rates are of use.
    """
    curve, truth = expect(evaluation, Evaluation, "evaluate").roc, evaluation.true_states
    ordinary = truth.known & ~truth.event
    count = max(int(ordinary.sum()), 10)
    rate = evaluation.decisions.intervened[ordinary].sum() / count
    least = max(1 / count, min(1e-4, rate / 3))

    figure, (panel,) = canvas(width, 3.0)
    label = "no curve: one class only" if np.isnan(evaluation.auc) else "by probability"
    # Between its points the curve is straight on a linear scale, and so bent on this one.
    rates = np.geomspace(least, 1, 400)
    recall = np.interp(rates, curve["false_alarm_rate"], curve["recall"])
    panel.plot(rates, recall, color=BLUE, label=label)
    panel.plot(rates, rates, ":", color=GREY, linewidth=1, label="by chance")
    point = max(rate, least), evaluation.recall
    panel.plot(*point, "^", color=RED, markersize=7, clip_on=False, label="the decisions")
    panel.set(xscale="log", xlim=(least, 1), ylim=(0, 1.02))
    panel.set(xlabel="ordinary rows flagged", ylabel="events caught")
    panel.minorticks_off()
    percent(panel.xaxis)
    percent(panel.yaxis)
    panel.legend(loc="best")
    return figure


@styled
def calibration(evaluation: Evaluation, *, width: float = NARROW) -> Figure:
    """How often the event happened against how likely it was said to be, with 95% intervals.

    The intervals are Jeffreys's, which take the rows to be independent.
    """
    bins = expect(evaluation, Evaluation, "evaluate").calibration
    events, rows = (bins["observed"] * bins["rows"]).to_numpy(), bins["rows"].to_numpy()
    ends = betaincinv(events + 0.5, rows - events + 0.5, np.array([[0.025], [0.975]]))
    limits = _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY
    said, seen, lower, upper = np.clip([bins["predicted"], bins["observed"], *ends], *limits)

    figure, (panel,) = canvas(width, 3.0)
    panel.plot(limits, limits, ":", color=GREY, linewidth=1, label="perfect")
    panel.vlines(said, np.minimum(lower, seen), np.maximum(upper, seen), color=BLUE, linewidth=0.9)
    panel.plot(said, seen, "o", color=BLUE, markersize=3.5, label="rows of like probability")
    for which in "xy":
        log_odds(panel, which, _LEAST_PROBABILITY)
    panel.set(xlabel="probability given", ylabel="share that were events")
    panel.legend(loc="upper left")
    return figure
