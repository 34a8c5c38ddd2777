"""Reasons for care that convergence cannot show: a model that misfits, or decisions that did badly.

With many rows any departure is significant, so a caution needs one that is large as well.
"""

import numpy as np
from scipy.special import ndtri, pdtrc

from rarecast.decisions.actions.evaluation import Evaluation
from rarecast.inference.hmm.residuals import Residuals
from rarecast.reports.page import number, share

_SIGNIFICANT_Z, _SIGNIFICANT_P = 4.0, 1e-5
_LARGE_DEPARTURE = {"mean": 0.2, "sd": 0.15, "autocorrelation": 0.1}
_EXTREME, _LARGE_EXCESS = 0.001, 4.0
_LARGE_RATIO = 1.5
_LARGE_SAVINGS = 0.02


def of_residuals(residuals: Residuals) -> list[str]:
    """For each column, a large departure from the model's forecasts, if there is one."""
    table = residuals.to_frame()
    kind = table["statistic"].str.partition(" ")[0]
    table["size"] = (table["observed"] - table["expected"]).abs() / kind.map(_LARGE_DEPARTURE)
    table["is_rhythm"] = kind == "autocorrelation"  # it points to a mend, so it is named first
    large = table[(table["size"] > 1) & (table["z"].abs() > _SIGNIFICANT_Z)]
    worst = {row.column: row for row in large.sort_values(["is_rhythm", "size"]).itertuples()}
    cautions = []
    for name in residuals.residuals["column"].to_numpy():
        scores = residuals.residuals.sel(column=name).dropna("row").to_numpy()
        extreme, due = np.sum(np.abs(scores) > -ndtri(_EXTREME / 2)), _EXTREME * len(scores)
        row, mend = worst.get(name), "another emission, entity levels or one more state"
        if row is not None and row.is_rhythm:
            finding = f"has a rhythm that the model misses ({row.statistic}: {row.observed:.2f})"
            mend = "covariates, entity levels or one more state"
        elif extreme > _LARGE_EXCESS * due and pdtrc(extreme - 1, due) < _SIGNIFICANT_P:
            finding = (
                f"is more extreme than the model allows: {extreme:,} of {len(scores):,} values "
                f"lie far outside its forecasts, where {number(due)} should"
            )
        elif row is not None:
            finding = (
                f"departs from the model's forecasts: the residuals' {row.statistic} is "
                f"{row.observed:.2f}, and should be {row.expected:g}"
            )
        else:
            continue
        cautions.append(f"“{name}” {finding}. The probabilities may be too sure. Try {mend}.")
    return cautions


def of_evaluation(evaluation: Evaluation) -> list[str]:
    """A simpler rule that saves more, and probabilities that miscount the events."""
    cautions = []
    better = evaluation.baselines.query(f"savings > {_LARGE_SAVINGS}")
    better = better[better["savings"] > evaluation.savings + _LARGE_SAVINGS]
    for rule in better.nlargest(1, "savings").itertuples():
        cautions.append(
            f"A simpler rule ({rule.description}) saves {share(rule.savings)}, against "
            f"{share(evaluation.savings)} for these decisions."
        )
    bins = evaluation.calibration
    expected, events = (float(bins["rows"] @ bins[name]) for name in ("predicted", "observed"))
    least, most = sorted([expected, events])
    if most > _LARGE_RATIO * least and most - least > _SIGNIFICANT_Z * most**0.5:
        cautions.append(
            f"The probabilities add up to {number(expected)} events, and there were "
            f"{number(events)}, so the expected gain is unreliable."
        )
    return cautions
