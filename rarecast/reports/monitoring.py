"""The report on sequences: whom to act on, and how the decisions did."""

from typing import Any

import numpy as np
import pandas as pd

from rarecast.decisions.hmm.costs import Costs
from rarecast.decisions.hmm.decision import Decisions
from rarecast.decisions.hmm.evaluation import Evaluation
from rarecast.inference.hmm.fit import HMMFit
from rarecast.inference.hmm.parameters import parameter_draws, stationary
from rarecast.inference.hmm.residuals import Residuals
from rarecast.models.arrays import Bools
from rarecast.plots._history import History
from rarecast.reports.grounds import parameters, sampling_facts, stated
from rarecast.reports.page import number, render, share

_LISTED = 10
_DRAWS = 1000
# With many rows any misfit is significant, so a caution needs one that is large as well.
_SIGNIFICANT = 4.0
_LARGE_MISFIT = {"sd": 0.15, "share in the top 1%": 0.01, "autocorrelation": 0.1, "mean": 0.2}
_LARGE_RATIO = 1.5
_WORTH_MENTION = 0.02  # of the cost of never intervening


def monitoring_page(
    fit: HMMFit | None, decisions: Decisions | None, evaluation: Evaluation | None
) -> str:
    """The page for a fit, some decisions, or both."""
    history = None if decisions is None else History(evaluation or decisions)
    belief = None if history is None else history.rows.belief
    residuals = None
    if fit is not None and belief is not None:
        residuals = fit.predictive_check(belief.sequences, random_seed=fit.random_seed or 0)
    return render(
        "monitoring.html",
        fit=fit,
        decisions=decisions,
        evaluation=evaluation,
        history=history,
        found=history and _findings(history),
        diagnosis=fit and fit.diagnose(),
        cautions=[*_misfits(residuals), *_disappointments(evaluation)],
        states=fit and _states(fit),
        parameters=fit and parameters(fit),
        residuals=residuals,
        run=_run(fit, decisions),
    )


def _findings(history: History) -> dict[str, Any]:
    decisions, steps, flagged = history.decisions, history.steps, history.flagged
    acted_on = history.entities.query("flags > 0")
    leading = acted_on.head(_LISTED)
    last_flag = pd.Series(history.rows.step[flagged]).groupby(history.rows.entity[flagged]).max()
    shared = steps.query("shared").nlargest(5, "flags")
    in_latest = flagged & (history.rows.step == steps.index[-1])
    first, latest = history.when(steps.index[[0, -1]])
    states = decisions.states
    return {
        "has_costs": decisions.costs
        != Costs({s: {o: 1 for o in states if o != s} for s in states}),
        "flags": int(flagged.sum()),
        "gain": decisions.expected_gain.sum(),
        "true_flags": history.probability[flagged].sum(),
        "missed": history.probability[~flagged].sum(),
        "acted_on": len(acted_on),
        "is_timed": len(steps) > 1,
        "first": first,
        "latest": latest,
        "latest_flags": int(in_latest.sum()),
        "latest_rows": _leading_rows(history, in_latest),
        "rows": _leading_rows(history, flagged),
        "entities": leading.assign(
            name=history.names(leading["row"]), last_flag=history.when(last_flag[leading.index])
        ),
        "shared": shared.assign(when=history.when(shared.index)),
        "shared_steps": int(steps["shared"].sum()),
        "shared_flags": int(steps.query("shared")["flags"].sum()),
    }


def _leading_rows(history: History, among: Bools) -> pd.DataFrame:
    decisions = history.decisions
    rows = np.flatnonzero(among)
    rows = rows[np.argsort(-decisions.expected_gain[rows], kind="stable")[:_LISTED]]
    usual = getattr(history.rows.belief, "usual_level", None)
    return pd.DataFrame(
        {
            "row": rows + 1,
            "name": history.names(rows),
            "when": history.when(history.rows.step[rows]),
            "value": np.nan if history.value is None else history.value[1][rows],
            "usual": np.nan if usual is None else usual[rows],
            "probability": history.probability[rows],
            "action": np.array(decisions.actions)[decisions._chosen[rows]],
            "gain": decisions.expected_gain[rows],
        }
    )


def _states(fit: HMMFit) -> list[dict[str, Any]]:
    """For each state, the median and 95% interval of its mean, duration and long-run share."""
    draws = parameter_draws(fit.to_xarray(), fit._spec, _DRAWS)
    with np.errstate(divide="ignore"):
        quantities = {
            "mean": [draw[fit._spec.name("mean", 0)] for draw in draws],
            "duration": [1 / (1 - np.diag(draw["transition"])) for draw in draws],
            "share": [stationary(draw["transition"]) for draw in draws],
        }
    summaries = {
        name: np.quantile(values, [0.5, 0.025, 0.975], axis=0, method="nearest").T
        for name, values in quantities.items()
    }
    return [
        {"name": state, **{name: summary[position].tolist() for name, summary in summaries.items()}}
        for position, state in enumerate(fit.states)
    ]


def _misfits(residuals: Residuals | None) -> list[str]:
    """The worst way, if it is a large one, in which each column departs from its forecasts."""
    if residuals is None:
        return []
    table = residuals.to_frame()
    kind = table["statistic"].str.replace(r" at lag \d+", "", regex=True)
    table["size"] = (table["observed"] - table["expected"]).abs() / kind.map(_LARGE_MISFIT)
    large = table[(table["size"] > 1) & (table["z"].abs() > _SIGNIFICANT)]
    return [
        f"The model does not capture all of “{row.column}”: its forecast errors have "
        f"{row.statistic} {number(row.observed)}, where {number(row.expected)} is expected. The "
        "probabilities may be too sure. "
        + (
            "Try covariates, entity levels or one more state."
            if "lag" in row.statistic
            else "Try another emission, entity levels or one more state."
        )
        for row in large.sort_values("size").groupby("column").tail(1).itertuples()
    ]


def _disappointments(evaluation: Evaluation | None) -> list[str]:
    """What the truth says against the decisions."""
    if evaluation is None:
        return []
    cautions, rules = [], evaluation.baselines.iloc[1:].dropna(subset="savings")
    if evaluation.savings < 0:
        cautions.append("Against the truth, these decisions cost more than never acting.")
    elif len(rules) and rules["savings"].max() > evaluation.savings + _WORTH_MENTION:
        best = rules.loc[rules["savings"].idxmax()]
        cautions.append(
            f"A simpler rule ({best['description']}) saves {share(best['savings'])}, against "
            f"{share(evaluation.savings)} for these decisions."
        )
    bins = evaluation.calibration
    expected, events = (float(bins["rows"] @ bins[name]) for name in ("predicted", "observed"))
    least, most = sorted([expected, events])
    if most > _LARGE_RATIO * least and most - least > _SIGNIFICANT * most**0.5:
        cautions.append(
            f"The probabilities add up to {number(expected)} events, and there were "
            f"{number(events)}, so the expected gain is unreliable. Try pinning the prevalence."
        )
    return cautions


def _run(fit: HMMFit | None, decisions: Decisions | None) -> dict[str, dict[str, object]]:
    run, saved = {}, {} if fit is None else fit.settings
    if fit is not None:
        spec = fit._spec
        priors = (
            "given for " + ", ".join(own)
            if (own := getattr(fit.model, "_given_priors", ()))
            else None
        )
        run["Columns"] = stated(vars(spec.columns)) if spec.columns else {}
        run["Model"] = spec.facts() | stated({"order": spec.order, "priors": priors})
        run["Sampling"] = sampling_facts(fit)
    if decisions is not None:
        run["Costs"] = {**decisions.costs._card().facts, **stated({"capacity": decisions.capacity})}
    elif saved.get("costs"):
        costs = Costs(saved["costs"])._card().facts
        run["Costs"] = {**costs, **stated({"capacity": saved.get("capacity")})}
    return run
