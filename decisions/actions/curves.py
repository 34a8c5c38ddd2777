"""How well a probability ranks events, and whether it means what it says."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarecast.models.arrays import Bools, Floats, Ints

_MOST_POINTS = 1000
# Rare events crowd near zero, so the bins are finer there.
_BIN_EDGES = np.array([0, 0.001, 0.01, 0.05, *np.arange(1, 11) / 10])


@dataclass(frozen=True)
class Ranking:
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
    return Ranking(
        curve=pd.DataFrame({name: values[points] for name, values in curve.items()}),
        auc=float(np.trapezoid(recall, false_alarm_rate)),
        average_precision=float(np.diff(recall) @ precision[1:]),
    )


def calibration(probability: Floats, event: Bools) -> pd.DataFrame:
    """For each occupied bin of probability: its `rows`, their mean `predicted`, the `observed`."""
    bins = np.searchsorted(_BIN_EDGES[1:-1], probability, side="right")
    rows, predicted, observed = (
        np.bincount(bins, weights, len(_BIN_EDGES) - 1) for weights in (None, probability, event)
    )
    used = rows > 0
    return pd.DataFrame(
        {
            "lower": _BIN_EDGES[:-1][used],
            "upper": _BIN_EDGES[1:][used],
            "rows": rows[used],
            "predicted": predicted[used] / rows[used],
            "observed": observed[used] / rows[used],
        }
    )
