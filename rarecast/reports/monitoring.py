"""The report on sequences: whom to act on, and how the decisions did."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from rarecast.decisions.actions.costs import Costs
from rarecast.decisions.actions.decide import decide
from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.evaluation import Evaluation, headline_gain
from rarecast.inference.fit import Fit
from rarecast.inference.hmm.filtering.belief import Belief
from rarecast.inference.hmm.fit import HMMFit
from rarecast.models.arrays import Bools, Floats
from rarecast.models.errors import InputError
from rarecast.plots.chart import expect
from rarecast.plots.history import History
from rarecast.reports import cautions
from rarecast.reports.grounds import parameters, sampling_facts, stated
from rarecast.reports.page import render, write
from rarecast.reports.verdict import Verdict

if TYPE_CHECKING:
    from rarecast.inference.hmm.tracking.fit import TrackingFit

type _Fit = HMMFit | TrackingFit

_LISTED = 10
_DRAWS = 1000
_HARM = "Against the truth, these decisions cost more than never acting."


def write_report(
    subject: object, path: Path, result: object = None, evaluation: Evaluation | None = None
) -> Verdict:
    """Write the page for a fit, some decisions, or both, and return the verdict that it gives."""
    fit, decisions, evaluation = _completed(subject, result, evaluation)
    history = None if decisions is None else History(evaluation or decisions)
    source = (history and history.rows.belief) or (fit and fit.model)
    sequences, residuals = getattr(source, "sequences", None), None
    if isinstance(fit, HMMFit) and sequences is not None and len(sequences) > 1:
        residuals = fit.predictive_check(sequences, random_seed=fit.random_seed or 0)
        residuals = residuals if residuals.residuals.count("row").all() else None
    misfits = cautions.of_residuals(residuals) if residuals else []
    judged = (
        fit.diagnose() if fit else None,
        [*(cautions.of_evaluation(evaluation) if evaluation else ()), *misfits],
        [_HARM] if evaluation and evaluation.savings < 0 else [],
    )
    page = render(
        "monitoring.html",
        fit=fit,
        decisions=decisions,
        evaluation=evaluation,
        history=history,
        found=history and _findings(history),
        gain=decisions and headline_gain(decisions.expected_gain.sum(), evaluation),
        grounds=judged,
        misfits=misfits,
        states=_states(fit) if isinstance(fit, HMMFit) else [],
        parameters=fit and parameters(fit),
        residuals=residuals,
        run=_run(fit, decisions),
    )
    write(path, page)
    return Verdict.of(*judged)


def _completed(
    subject: object, result: object, evaluation: Evaluation | None
) -> tuple[_Fit | None, Decisions | None, Evaluation | None]:
    """The fit, decisions and evaluation, each of which brings along those before it."""
    decisions = None if result is None else expect(result, Decisions, "decide")
    for kind, option in (Decisions, decisions), (Evaluation, evaluation):
        if isinstance(subject, kind) and option is not None and option is not subject:
            raise InputError(f"A report shows one {kind.__name__}, and two were given. Keep one.")
    decisions = subject if isinstance(subject, Decisions) else decisions
    evaluation = subject if isinstance(subject, Evaluation) else evaluation
    if evaluation is not None:
        judged = expect(evaluation, Evaluation, "evaluate").decisions
        if decisions is not None and decisions is not judged:
            raise InputError("The evaluation is of other decisions. Give the evaluation alone.")
        decisions = judged
    fit = cast(
        "_Fit | None", subject if isinstance(subject, Fit) else getattr(subject, "fit", None)
    )
    if decisions is None:
        belief = subject if isinstance(subject, Belief) else None
        model = getattr(fit, "model", None)
        sequences = getattr(model, "sequences", None)
        # A model of partitioned data holds only a sample, and decisions on that would mislead.
        if fit and belief is None and sequences and not getattr(model, "partitioned", None):
            belief = fit.filter(sequences)
        if belief is None:
            return fit, None, None
        saved = {} if fit is None else fit.settings
        decisions = decide(belief, saved.get("costs"), capacity=saved.get("capacity"))
    source = getattr(decisions.rows.belief, "fit", None)
    if fit and source and source is not fit and not source.to_xarray().equals(fit.to_xarray()):
        raise InputError("The result comes from another fit. Report on each by itself.")
    return fit or source, decisions, evaluation


def _findings(history: History) -> dict[str, object]:
    decisions, steps, flagged = history.decisions, history.steps, history.flagged
    acted_on = history.entities.query("flags > 0")
    leading = acted_on.head(_LISTED)
    last_flag = pd.Series(history.step[flagged]).groupby(history.entity[flagged]).max()
    shared = steps.query("shared").nlargest(5, "flags")
    in_latest = flagged & (history.step == steps.index[-1])
    first, latest = history.when(steps.index[[0, -1]])
    return {
        "has_costs": _has_costs(decisions),
        "flags": int(flagged.sum()),
        "true_flags": history.probability[flagged].sum(),
        "missed": history.probability[~flagged].sum(),
        "acted_on": len(acted_on),
        "is_timed": history.has_timeline,
        "step": "day" if history.by_row and history.is_dated else "time step",
        "is_crowded": steps["rows"].max() > 1 and len(steps) > 1,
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
    doubt = -history.extras["log_odds"][rows] if "log_odds" in history.extras else doubt
    rows = rows[np.lexsort([doubt, -decisions.expected_gain[rows]])[:_LISTED]]
    usual = getattr(history.rows.belief, "usual_level", None)
    usual = history.extras.get("expected", usual)
    band = {end: history.extras[end][rows] for end in history.extras if end.startswith("expected_")}
    return pd.DataFrame(
        {
            "row": rows + 1,
            "name": history.names(rows),
            "when": history.row_when(rows),
            "value": np.nan if history.value is None else history.value[1][rows],
            "usual": np.nan if usual is None else usual[rows],
            **band,
            "probability": history.probability[rows],
            "action": np.array(decisions.actions)[decisions.chosen[rows]],
            "gain": decisions.expected_gain[rows],
        }
    )


def _states(fit: HMMFit) -> list[dict[str, object]]:
    """The median and 95% interval of each fixed state's mean, duration and long-run share."""
    posterior = fit.to_xarray()
    if "transition" not in posterior:
        return []

    def draws(name: str) -> Floats:
        joined = np.concatenate(posterior[name].to_numpy())
        return joined[:: len(joined) // _DRAWS + 1]

    transition = draws("transition")
    # The long-run shares are the least-squares solution of (T' - I) p = 0 and sum(p) = 1.
    moves = transition.mT - np.eye(len(fit.states))
    system = np.concatenate([moves, np.ones_like(moves[:, :1])], axis=1)
    with np.errstate(divide="ignore"):
        quantities = {"duration": 1 / (1 - transition.diagonal(axis1=1, axis2=2))}
    quantities["share"] = np.linalg.pinv(system)[:, :, -1].clip(0)
    if (mean := fit.spec.name("mean", 0)) in posterior and posterior[mean].dims[2:] == ("state",):
        quantities["mean"] = draws(mean)
    summaries = {
        name: np.quantile(values, [0.5, 0.025, 0.975], axis=0, method="nearest").T
        for name, values in quantities.items()
    }
    return [
        {"name": state, **{name: summary[position].tolist() for name, summary in summaries.items()}}
        for position, state in enumerate(fit.states)
    ]


def _run(fit: _Fit | None, decisions: Decisions | None) -> dict[str, dict[str, object]]:
    run, policy = {}, {} if fit is None else fit.settings
    if fit is not None:
        spec, own_priors = fit.spec, list(getattr(fit.model, "given_priors", ()))
        belief = None if decisions is None else decisions.rows.belief
        columns = spec.columns if belief is None else belief.sequences.columns
        run["Columns"] = stated(vars(columns)) if columns else {}
        run["Model"] = spec.facts() | stated(
            {"order": getattr(spec, "order", None), "own priors on": own_priors}
        )
        run["Sampling"] = sampling_facts(fit)
    costs = policy.get("costs") and Costs(policy["costs"])
    capacity = policy.get("capacity")
    if decisions is not None:
        costs, capacity = _has_costs(decisions) and decisions.costs, decisions.capacity
    run["Costs"] = (
        dict(costs.card().facts) if costs else {"costs": "none, so the likeliest state is taken"}
    )
    if capacity is not None:
        run["Costs"]["capacity"] = capacity
    return run


def _has_costs(decisions: Decisions) -> bool:
    """Whether the costs are other than the default, under which every mistake costs 1."""
    states = decisions.states
    return decisions.costs != Costs(
        {s: {other: 1 for other in states if other != s} for s in states}
    )
