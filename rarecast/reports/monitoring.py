"""The report on sequences: whom to act on, and how the decisions did."""

from typing import Any

import numpy as np
import pandas as pd

from rarecast.decisions.actions.costs import Costs
from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.evaluation import Evaluation
from rarecast.inference.hmm.fit import HMMFit
from rarecast.inference.hmm.parameters import parameter_draws, stationary
from rarecast.models.arrays import Bools
from rarecast.plots.history import History
from rarecast.reports import cautions
from rarecast.reports.grounds import parameters, sampling_facts, stated
from rarecast.reports.page import render

_LISTED = 10
_DRAWS = 1000


def monitoring_page(
    fit: HMMFit | None, decisions: Decisions | None, evaluation: Evaluation | None
) -> str:
    """The page for a fit, some decisions, or both."""
    history = None if decisions is None else History(evaluation or decisions)
    residuals = None
    source = fit and ((history and history.rows.belief) or fit.model)
    if fit and source and len(source.sequences) > 1:
        residuals = fit.predictive_check(source.sequences, random_seed=fit.random_seed or 0)
        residuals = residuals if residuals.residuals.count("row").all() else None
    return render(
        "monitoring.html",
        fit=fit,
        decisions=decisions,
        evaluation=evaluation,
        history=history,
        found=history and _findings(history),
        diagnosis=fit and fit.diagnose(),
        misfits=cautions.of_residuals(residuals) if residuals else [],
        disappointments=cautions.of_evaluation(evaluation) if evaluation else [],
        states=fit and _states(fit),
        parameters=fit and parameters(fit),
        residuals=residuals,
        run=_run(fit, decisions),
    )


def _findings(history: History) -> dict[str, Any]:
    decisions, steps, flagged = history.decisions, history.steps, history.flagged
    acted_on = history.entities.query("flags > 0")
    leading = acted_on.head(_LISTED)
    last_flag = pd.Series(history.rows.step[flagged]).groupby(history.entity[flagged]).max()
    shared = steps.query("shared").nlargest(5, "flags")
    in_latest = flagged & (history.rows.step == steps.index[-1])
    first, latest = history.when(steps.index[[0, -1]])
    return {
        "has_costs": _has_costs(decisions),
        "flags": int(flagged.sum()),
        "gain": decisions.expected_gain.sum(),
        "true_flags": history.probability[flagged].sum(),
        "missed": history.probability[~flagged].sum(),
        "acted_on": len(acted_on),
        "is_timed": len(steps) > 1,
        "is_crowded": steps["rows"].max() > 1,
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
    # Where probabilities round to 1 and gains tie, what is left for the other states still ranks.
    doubt = history.rows.probabilities[rows] @ ~history.event_states
    rows = rows[np.lexsort([doubt, -decisions.expected_gain[rows]])[:_LISTED]]
    usual = getattr(history.rows.belief, "usual_level", None)
    return pd.DataFrame(
        {
            "row": rows + 1,
            "name": history.names(rows),
            "when": history.when(history.rows.step[rows]),
            "value": np.nan if history.value is None else history.value[1][rows],
            "usual": np.nan if usual is None else usual[rows],
            "probability": history.probability[rows],
            "action": np.array(decisions.actions)[decisions.chosen[rows]],
            "gain": decisions.expected_gain[rows],
        }
    )


def _states(fit: HMMFit) -> list[dict[str, Any]]:
    """For each state, the median and 95% interval of its mean, duration and long-run share."""
    draws = parameter_draws(fit.to_xarray(), fit.spec, _DRAWS)
    with np.errstate(divide="ignore"):
        quantities = {
            "mean": [draw[fit.spec.name("mean", 0)] for draw in draws],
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


def _run(fit: HMMFit | None, decisions: Decisions | None) -> dict[str, dict[str, object]]:
    run, policy = {}, {} if fit is None else fit.settings
    if fit is not None:
        spec, own_priors = fit.spec, list(getattr(fit.model, "given_priors", ()))
        belief = None if decisions is None else decisions.rows.belief
        columns = spec.columns if belief is None else belief.sequences.columns
        run["Columns"] = stated(vars(columns)) if columns else {}
        run["Model"] = spec.facts() | stated({"order": spec.order, "own priors on": own_priors})
        run["Sampling"] = sampling_facts(fit)
    costs = policy.get("costs") and Costs(policy["costs"])
    capacity = policy.get("capacity")
    if decisions is not None:
        costs, capacity = _has_costs(decisions) and decisions.costs, decisions.capacity
    run["Costs"] = dict(costs.card().facts) if costs else {"costs": "none: the likeliest state"}
    if capacity is not None:
        run["Costs"]["capacity"] = capacity
    return run


def _has_costs(decisions: Decisions) -> bool:
    """Whether the costs are other than the default, under which every mistake costs 1."""
    states = decisions.states
    return decisions.costs != Costs(
        {s: {other: 1 for other in states if other != s} for s in states}
    )
