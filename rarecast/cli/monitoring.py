"""`detect`, and `score` with the fit of a hidden Markov model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

import rarecast as rc
from rarecast.cli.arguments import Acting, Detect, Files, Score
from rarecast.cli.export import write_summary, write_table
from rarecast.cli.folder import Folder
from rarecast.cli.inputs import in_role, listed, read_input, reading_settings
from rarecast.cli.outcome import ROWS_SHOWN, Outcome, counted, diagnose, figure
from rarecast.decisions.actions.costs import Costs
from rarecast.decisions.actions.decision import Decisions, decide
from rarecast.inference.progress import log
from rarecast.io.distinct import spelt_missing
from rarecast.io.labels import spell
from rarecast.io.options import Role
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.data.partitioned import naming_sampled_rows
from rarecast.models.hmm.data.sequences import Sequences

if TYPE_CHECKING:
    from rarecast.inference.hmm.filtering.belief import Belief
    from rarecast.inference.hmm.fit import HMMFit

_DERIVED_COVARIATES = ("weekend",)


@dataclass(frozen=True)
class Policy:
    """How beliefs become actions, and the column of true states that judges them."""

    costs: Costs | None
    capacity: int | None
    truth: str | None

    @classmethod
    def of(cls, request: Acting, saved: dict[str, Any]) -> "Policy":
        """The policy that `request` gives, completed from a fit's `saved` settings."""
        costs = Costs(saved["costs"]) if saved.get("costs") else None
        capacity = saved.get("capacity") if request.capacity is None else request.capacity
        return cls(Costs.parse(request.cost) if request.cost else costs, capacity, request.truth)

    @property
    def cost_columns(self) -> tuple[str, ...]:
        """The columns that the costs read."""
        return self.costs.columns if self.costs else ()

    def settings(self) -> dict[str, Any]:
        """What a fit saves of it."""
        return {"costs": self.costs and self.costs.to_dict(), "capacity": self.capacity}

    def apply(self, belief: Any, frame: pd.DataFrame) -> tuple[Decisions, Any]:
        """The decisions on a belief about `frame`, and their evaluation where there is truth."""
        decisions = decide(belief, self.costs, data=frame, capacity=self.capacity)
        return decisions, None if self.truth is None else rc.evaluate(decisions, truth=self.truth)

    def rehearse(self, sequences: Sequences, states: Sequence[str]) -> None:
        """Decide on even odds, to find a bad cost or truth before a fit and not after it."""
        frame = sequences.frame
        decisions = decide(
            pd.DataFrame(1 / len(states), frame.index, list(states)), self.costs, data=frame
        )
        if self.truth is not None:
            merged = sequences.columns.aggregate and frame[self.truth].dtype.kind in "if"
            flags = merged and len(states) == 2  # merging has summed or averaged ones and zeros
            rc.evaluate(decisions, truth=np.sign(frame[self.truth]) if flags else self.truth)


@dataclass(frozen=True)
class Acted:
    """What a command says of some decisions."""

    rows: int
    entities: int
    actions: dict[str, int]
    interventions: int
    expected_gain: float
    leading: pd.DataFrame

    @classmethod
    def of(cls, decisions: Decisions, table: pd.DataFrame) -> "Acted":
        """From the decisions and their frame."""
        return cls(
            len(table),
            len(np.unique(decisions.rows.entity)),
            decisions.counts,
            int(decisions.intervened.sum()),
            float(decisions.expected_gain.sum()),
            _leading(decisions, table),
        )


def detect(request: Detect) -> Outcome:
    """Fit a model to a file, and decide on each of its rows."""
    policy = Policy.of(request, {})
    folder = _folder(request, request.out, [request.file], "fit.nc", "report.html")
    columns, roles, optional = to_detect(request, policy)
    reading = read_input(request.file, roles, request, others="drop", optional=optional)
    verdicts = [columns.known_state, policy.truth]
    frame = blank_unknown(reading.frame, verdicts, listed([request.states]))
    sequences = Sequences.from_frame(frame, **vars(columns))
    fit = fitted(request, sequences, policy, reading_settings(reading))
    return _conclude(fit, _filter(fit, sequences), policy, folder, diagnose(fit))


def to_detect(request: Detect, policy: Policy) -> tuple[Columns, dict[str, Role], set[str]]:
    """The part that each column plays, how it is read, and those that may be absent."""
    covariates = listed(request.covariates)
    columns = Columns(
        entity=tuple(listed(request.entity)),
        time=request.time,
        value=tuple(listed(request.value)),
        every=request.every,
        aggregate=request.aggregate,
        absent=request.absent,
        trials=request.trials,
        exposure=request.exposure,
        known_state=request.known_state,
        known_at=request.known_at,
    )
    value_role: Role = "either"
    if request.emission != "auto":
        value_role = "labels" if request.emission == "categorical" else "numbers"
    roles = _roles(columns, value_role, covariates, policy)
    return columns, roles, _optional(columns, policy)


def fitted(request: Detect, sequences: Sequences, policy: Policy, settings: dict[str, Any]) -> Any:
    """The fit that `request` asks for, with the policy and these `settings` saved in it."""
    states, covariates = listed([request.states]), listed(request.covariates)
    model = rc.HMM(
        sequences,
        states=int(request.states) if request.states.isdecimal() else states,
        emission=request.emission,
        order=request.order,
        covariates=covariates or None,
        prevalence=request.prevalence,
        duration=request.duration,
        entity_level=False if request.pooled else None,
    )
    with naming_sampled_rows(sequences):
        policy.rehearse(model.sequences, model.states)

    fit = rc.fit(
        model,
        method=request.method,
        draws=request.draws,
        chains=request.chains,
        random_seed=request.seed,
        progressbar=False,
    )
    fit.settings.update(settings | policy.settings())
    return fit


def score(request: Score, fit: "HMMFit") -> Outcome:
    """Decide on new rows, from where a checkpoint left off if there is one."""
    policy = Policy.of(request, fit.settings)
    folder = _folder(request, request.out, [request.file, request.fit])
    checkpoint = request.resume and rc.Checkpoint.load(request.resume)
    roles, optional = to_score(fit, policy)
    reading = read_input(
        request.file,
        roles,
        request,
        saved=fit.settings,
        known=names_in(checkpoint),
        others="drop",
        optional=optional,
    )
    frame = blank_unknown(reading.frame, [fit.columns.known_state, policy.truth], fit.states)
    return _conclude(fit, _filter(fit, fit.sequences(frame), checkpoint), policy, folder, None)


def to_score(fit: "HMMFit", policy: Policy) -> tuple[dict[str, Role], set[str]]:
    """How each column that a fit needs is read, and those that may be absent."""
    columns = fit.columns
    roles = _roles(columns, "either", fit.covariates, policy)
    return roles, _optional(columns, policy, columns.known_state, columns.known_at)


def names_in(checkpoint: Any) -> Any:
    """The entities' names in a checkpoint, if there is one. New rows are held to their spelling."""
    return checkpoint and {name: labels.unique() for name, labels in checkpoint.entities.items()}


def _folder(request: Files, out: Path, inputs: list[Path], *others: str) -> Folder:
    decisions = f"decisions.{request.format or 'csv'}"
    return Folder(out, [decisions, *others, "summary.json", "checkpoint.nc"], inputs)


def _roles(
    columns: Columns, value_role: Role, covariates: Sequence[str], policy: Policy
) -> dict[str, Role]:
    """Each named column's role. A column named twice takes the later one."""
    return (
        in_role("either", *covariates, policy.truth)
        | in_role(value_role, *columns.value)
        | in_role("numbers", *policy.cost_columns, columns.trials, columns.exposure)
        | in_role("labels", *columns.entity, columns.known_state)
        | in_role("times", columns.time, columns.known_at)
    )


def _optional(columns: Columns, policy: Policy, *others: str | None) -> set[str]:
    """Columns that may be made later on, or whose absence the costs explain better."""
    made = columns.value if columns.aggregate == "count" and columns.value == ("count",) else ()
    needed = {*columns.entity, columns.time, *columns.value, policy.truth} - set(made)
    return {
        name for name in (*_DERIVED_COVARIATES, *policy.cost_columns, *made, *others) if name
    } - needed


def blank_unknown(
    frame: pd.DataFrame, verdicts: list[str | None], states: Sequence[str]
) -> pd.DataFrame:
    """With NA and its like made missing in columns of verdicts, unless a state has that name."""
    for name in frame.columns.intersection(verdicts):
        unknown = spelt_missing(
            spell(pa.array(frame[name].astype("string"), pa.string())).fill_null("")
        )
        frame = frame.assign(**{name: frame[name].mask(unknown & ~frame[name].isin(states))})
    return frame


def _filter(fit: "HMMFit", sequences: Sequences, checkpoint: Any = None) -> "Belief":
    log.info("Scoring %s", counted(len(sequences), "row"))
    return fit.filter(sequences, resume=checkpoint)


def _conclude(
    fit: "HMMFit",
    belief: "Belief",
    policy: Policy,
    folder: Folder,
    diagnostics: dict[str, Any] | None,
) -> Outcome:
    """Decide, and write the outputs. There are `diagnostics` if this command made the fit."""
    decisions, evaluation = policy.apply(belief, belief.sequences.frame)
    table = decisions.to_frame()
    acted, results = Acted.of(decisions, table), {"result": decisions, "evaluation": evaluation}
    assert belief.checkpoint is not None  # a filtered belief has one
    log.info("Writing to %s", folder.path)
    with folder.writing() as staging:
        write_table(staging / folder.names[0], table)
        belief.checkpoint.save(staging / "checkpoint.nc")
        return summed_up(fit, acted, policy, folder, staging, diagnostics, **results)


def summed_up(
    fit: "HMMFit",
    acted: Acted,
    policy: Policy,
    folder: Folder,
    staging: Path,
    diagnostics: dict[str, Any] | None,
    **results: Any,
) -> Outcome:
    """Write the summary and, if this command made the fit, the fit and its report on `results`."""
    evaluation = results.get("evaluation")
    summary = {
        "command": "score" if diagnostics is None else "detect",
        "outputs": folder.names,
        "rows": acted.rows,
        "entities": acted.entities,
        "states": fit.states,
        "method": fit.method,
        "random_seed": fit.random_seed,
        **policy.settings(),
        "actions": acted.actions,
        "interventions": acted.interventions,
        "expected_gain": acted.expected_gain,
        "evaluation": evaluation and evaluation.to_dict(),
        "diagnostics": diagnostics,
    }
    write_summary(staging / "summary.json", summary)
    if diagnostics is not None:
        fit.save(staging / "fit.nc")
        rc.report(fit, staging / "report.html", **results)

    headline = (
        f"Act on {acted.interventions:,} of {counted(acted.rows, 'row')}, "
        f"from {counted(acted.entities, 'entity', 'entities')}"
    )
    facts = _facts(acted, evaluation)
    return Outcome(headline, facts, "Greatest expected gain", acted.leading, folder, diagnostics)


def _facts(acted: Acted, evaluation: Any) -> dict[str, str]:
    facts = {
        "Actions": ", ".join(f"{action} {count:,}" for action, count in acted.actions.items()),
        "Expected gain": figure(acted.expected_gain),
    }
    if evaluation is not None:
        facts["Against the truth"] = (
            f"savings {evaluation.savings:.2f}, precision {evaluation.precision:.2f}, "
            f"recall {evaluation.recall:.2f}, AUC {evaluation.auc:.3f}"
        )
    return facts


def _leading(decisions: Decisions, table: pd.DataFrame) -> pd.DataFrame:
    """The interventions of greatest gain, without the columns that a glance does not need."""
    details = [f"p_{decisions.states[0]}", *(f"expected_cost_{a}" for a in decisions.actions)]
    chosen = table[decisions.intervened].nlargest(ROWS_SHOWN, "expected_gain")
    return chosen.loc[:, :"expected_gain"].drop(columns=details)
