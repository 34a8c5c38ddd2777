"""What `detect` and `score` do alike: filter each partition, decide, write, and sum up."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import rarecast as rc
from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.evaluation import headline_gain
from rarecast.decisions.actions.partitioned import PartitionedDecisions, added
from rarecast.inference.hmm.filtering.resuming import part_names
from rarecast.inference.hmm.monitor import MonitorFit, filter_partitions
from rarecast.inference.progress import log
from rarecast.models.arrays import Json
from rarecast.models.display import counted, figure
from rarecast.models.errors import InputError
from rarecast.scale.cluster import cluster
from rarecast.workflows.export import table_name, write_frames, write_summary
from rarecast.workflows.folder import Folder
from rarecast.workflows.inputs import is_in_pieces
from rarecast.workflows.options import Files, PolicyOptions
from rarecast.workflows.outcome import ROWS_SHOWN, Outcome
from rarecast.workflows.policy import Policy
from rarecast.workflows.sequences import Rows, open_rows, reader_for
from rarecast.workflows.timeline import check_times

_OF_ONE_RUN = "report.html", "decisions.csv", "decisions.parquet"


class Outputs(NamedTuple):
    """The output folder, where its files are staged, and a `scratch` folder for input in pieces."""

    folder: Folder
    staging: Path
    scratch: Path | None


@dataclass(frozen=True)
class _Acted:
    """What a command says of one partition. The `decisions` are kept if it is the whole file."""

    rows: int
    entities: int
    entities_acted_on: int
    actions: dict[str, int]
    interventions: int
    expected_gain: float
    leading: pd.DataFrame
    decisions: Decisions | None


def score_sequences(
    fit: MonitorFit, path: Path, files: Files, options: PolicyOptions, resume: Path | None
) -> Outcome:
    """Decide on new rows with the fit saved at `path`, from where a checkpoint left off."""
    policy, columns = Policy.of(options, fit.settings), fit.columns
    reader = reader_for(columns, fit.covariates, fit.states, policy, files, fit)
    with outputs(files, policy, [], [path], resume) as out:
        rows = open_rows(files, reader, columns, out.scratch, fit, resume)
        missed = check_times(rows, fit.spec.clock)
        return conclude(fit, rows, policy, out, None, {"missed_steps": missed})


@contextmanager
def outputs(
    files: Files,
    policy: Policy,
    others: Sequence[str],
    inputs: Sequence[Path] = (),
    resume: Path | None = None,
) -> Iterator[Outputs]:
    """Stage the decisions, some `others`, the summary and the checkpoint, in that order."""
    parts = resume is not None and resume.is_dir()
    in_pieces = is_in_pieces(files, whole=policy.truth is not None, pieces=parts)
    if in_pieces and policy.truth is not None:
        raise InputError(
            "--truth ranks all the rows at once, so it needs a single file and no --scheduler. "
            "Leave it out, or evaluate on some of the entities."
        )
    checkpoint = "checkpoint.nc/" if in_pieces else "checkpoint.nc"
    names = [table_name("decisions", files, in_pieces), *others, "summary.json", checkpoint]
    folder = Folder(files.out, names, [files.file, *inputs])
    with cluster(files.scheduler), folder.writing(_OF_ONE_RUN) as staging:
        if in_pieces:
            (staging / checkpoint).mkdir()
            (staging / "regrouped").mkdir()
        yield Outputs(folder, staging, staging / "regrouped" if in_pieces else None)


def conclude(
    fit: MonitorFit, rows: Rows, policy: Policy, out: Outputs, diagnostics: Json | None, more: Json
) -> Outcome:
    """Decide, and write the outputs, with `more` in the summary.

    There are `diagnostics` if this command made the fit.
    """
    log.info("Scoring")
    folder, staging, whole = out.folder, out.staging, out.scratch is None
    belief = filter_partitions(fit, rows.sequences, rows.earlier, divided=rows.divided)
    checkpoint = staging / "checkpoint.nc"
    made = PartitionedDecisions(rows.sequences, belief, policy.costs, policy.capacity).each(
        partial(_tabulated, policy, whole),
        [checkpoint] if whole else part_names(checkpoint, rows.sequences.slots),
    )
    parts = write_frames(made, staging, folder.names[0])
    decisions, evaluation = parts[0].decisions, None
    if decisions is not None and policy.truth is not None:
        evaluation = rc.evaluate(decisions, truth=policy.truth)
    summary: Json = {
        "command": "score" if diagnostics is None else "detect",
        "outputs": folder.names,
        "rows": sum(part.rows for part in parts),
        "entities": sum(part.entities for part in parts),
        "time_step": str(belief.clock),
        "baseline": "tracking" if fit.kind == "tracking" else "fixed",
        **more,
        "states": fit.states,
        "method": fit.method,
        "random_seed": fit.random_seed,
        **policy.settings(),
        "actions": added(part.actions for part in parts),
        "interventions": sum(part.interventions for part in parts),
        "expected_gain": sum(part.expected_gain for part in parts),
        "evaluation": evaluation and evaluation.to_dict(),
        "diagnostics": diagnostics,
    }
    write_summary(staging / "summary.json", summary)
    verdict = None
    if diagnostics is not None:
        from rarecast.reports.monitoring import write_report

        log.info("Drawing the report")
        fit.save(staging / "fit.nc")
        verdict = write_report(fit, staging / "report.html", decisions, evaluation)

    headline = (
        f"Act on {summary['interventions']:,} of {counted(summary['rows'], 'row')}, "
        f"from {sum(part.entities_acted_on for part in parts):,} of "
        f"{counted(summary['entities'], 'entity', 'entities')}"
    )
    label, amount, note = headline_gain(summary["expected_gain"], evaluation)
    reason = more.get("baseline_reason")
    facts = {
        "Time step": summary["time_step"],
        "Baseline": summary["baseline"] + (f", since {reason}" if reason else ""),
        "Actions": ", ".join(f"{name} {count:,}" for name, count in summary["actions"].items()),
        label: f"{figure(amount)}, {note}",
    }
    if evaluation is not None:
        facts["Against the truth"] = (
            f"savings {evaluation.savings:.2f}, precision {evaluation.precision:.2f}, "
            f"recall {evaluation.recall:.2f}, AUC {evaluation.auc:.3f}"
        )
    leading = _leading(pd.concat([part.leading for part in parts]))
    leading = leading.drop(columns="log_odds", errors="ignore")
    outcome = Outcome(headline, facts, "Greatest expected gain", leading, folder, diagnostics)
    if verdict is None:
        return outcome
    facts["Verdict"] = verdict.title
    harms = [problem for problem in verdict.problems if problem not in outcome.problems]
    return replace(outcome, cautions=verdict.cautions, harms=harms)


def _leading(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of greatest gain. Log-odds still rank those whose probability rounds to 1."""
    return table.nlargest(ROWS_SHOWN, list(table.filter(["expected_gain", "log_odds"])))


def _tabulated(policy: Policy, whole: bool, decisions: Decisions) -> tuple[pd.DataFrame, _Acted]:
    assert decisions.rows.belief is not None
    table = policy.with_kept(decisions.to_frame(), decisions.rows.belief.sequences)
    details = [f"p_{decisions.states[0]}", *(f"expected_cost_{a}" for a in decisions.actions)]
    details += ["usual_level", "agreement", "expected_low", "expected_high"]
    return table, _Acted(
        rows=len(table),
        entities=len(np.unique(decisions.rows.entity)),
        entities_acted_on=len(np.unique(decisions.rows.entity[decisions.intervened])),
        actions=decisions.counts,
        interventions=int(decisions.intervened.sum()),
        expected_gain=float(decisions.expected_gain.sum()),
        leading=_leading(table[decisions.intervened]).drop(columns=details, errors="ignore"),
        decisions=decisions if whole else None,
    )
