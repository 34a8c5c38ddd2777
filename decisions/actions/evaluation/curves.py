"""How well a probability ranks events, and whether it means what it says."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rarecast.models.arrays import Bools, Floats, Ints

_MOST_POINTS = 1000
# Rare events crowd near zero, so the bins are finer there.
_BIN_EDGES = np.array([0, 0.001, 0.01, 0.05, *np.arange(1, 11) / 10])


class Ranking(NamedTuple):
    """The ROC and precision-recall curves, and the area under each. NaN where undefined."""

    curve: pd.DataFrame
    auc: float
    average_precision: float


def descending(score: Floats) -> tuple[Ints, Ints]:
    """The rows from highest score to lowest, and the last place of each run of equal scores."""
    order = np.argsort(-score)
    ranked = score[order]
    return order, np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))


def ranking(probability: Floats, event: Bools) -> Ranking:
    """Flag from the highest probability down, ties together. The curve keeps 1,000 points."""
    order, ends = descending(probability)
    flagged = np.append(0, ends + 1)
    caught = np.append(0, np.cumsum(event[order])[ends])
    with np.errstate(invalid="ignore"):
        recall = caught / caught[-1]
        false_alarm_rate = (flagged - caught) / (flagged[-1] - caught[-1])
    precision = np.append(1, caught[1:] / flagged[1:])

    points = np.arange(len(flagged))
    if len(points) > _MOST_POINTS:
        # Evenly spaced along the ROC curve, so that its steep start is kept.
        path = np.nan_to_num(recall) + np.nan_to_num(false_alarm_rate)
        marks = np.searchsorted(path, np.linspace(0, path[-1], _MOST_POINTS - 1))
        points = np.union1d(marks, points[-1])
    curve = {
        "threshold": np.append(np.inf, probability[order[ends]]),
        "false_alarm_rate": false_alarm_rate,
        "recall": recall,
        "precision": precision,
    }
    auc, precise = np.trapezoid(recall, false_alarm_rate), np.diff(recall) @ precision[1:]
    thinned = pd.DataFrame({name: values[points] for name, values in curve.items()})
    return Ranking(thinned, float(auc), float(precise))


def calibration(probability: Floats, event: Bools) -> tuple[pd.DataFrame, float]:
    """The predicted and observed rates in each occupied bin, and their mean distance."""
    bins = np.searchsorted(_BIN_EDGES[1:-1], probability, side="right")
    sums = [np.bincount(bins, w, len(_BIN_EDGES) - 1) for w in (None, probability, event)]
    table = pd.DataFrame({"lower": _BIN_EDGES[:-1], "upper": _BIN_EDGES[1:], "rows": sums[0]})
    table = table.assign(predicted=sums[1] / table["rows"], observed=sums[2] / table["rows"])
    distance = float(np.abs(sums[1] - sums[2]).sum() / len(bins))
    return table[sums[0] > 0].reset_index(drop=True), distance
