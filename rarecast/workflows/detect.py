"""`detect`: fit a model to a file, and decide on each of its rows."""

from contextlib import suppress
from functools import partial
from typing import Any

import rarecast as rc
from rarecast.inference.hmm.monitor import MonitorFit
from rarecast.inference.progress import NOTICE, log
from rarecast.io.options import Role
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import names
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.data.partitioned import PartitionedSequences, naming_sampled_rows
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.specification import state_names
from rarecast.workflows.inputs import Reader
from rarecast.workflows.monitoring import conclude, outputs
from rarecast.workflows.options import DetectOptions, Files, ReadingOptions
from rarecast.workflows.outcome import Outcome, diagnose
from rarecast.workflows.policy import Policy
from rarecast.workflows.sequences import blank_unknown, open_rows, reader_for
from rarecast.workflows.timeline import check_times

_RARE_CHECKS = "rare_state", "distinct_states", "dead_state"


def detect(files: Files, options: DetectOptions) -> Outcome:
    """Write the decisions, the fit, its report, a summary and a checkpoint to `files.out`."""
    policy, columns = Policy.of(options, {}), columns_of(options)
    verdicts = [columns.known_state, policy.truth]
    tidy = partial(blank_unknown, verdicts=verdicts, states=state_names(options.states))
    with outputs(files, policy, ["fit.nc", "report.html"]) as out:
        rows = open_rows(files, reader_of(options, files), columns, tidy, out.scratch)
        check_times(rows)
        parts = rows.sequences
        fit = fit_model(parts if out.scratch else parts.reader(None).read(*parts.events), options)
        fit.settings.update(rows.reader.settings())
        reason = {"baseline_reason": fit.settings.get("baseline_reason")}
        return conclude(fit, rows, policy, out, diagnose(fit), reason)


def columns_of(options: DetectOptions) -> Columns:
    """The part that each column plays."""
    same = "time", "every", "absent", "trials", "exposure", "known_state", "known_at"
    others = {name: getattr(options, name) for name in same}
    return Columns.of(
        names(options.value), options.aggregate, entity=names(options.entity), **others
    )


def reader_of(options: DetectOptions, given: ReadingOptions) -> Reader:
    """How a file is read for a fit with these options."""
    roles: dict[str, Role] = {"auto": "either", "categorical": "labels"}
    policy, role = Policy.of(options, {}), roles.get(options.emission, "numbers")
    return reader_for(columns_of(options), names(options.covariates), policy, given, None, role)


def fit_model(sequences: Sequences | PartitionedSequences, options: DetectOptions) -> MonitorFit:
    """The fit that the options ask for, with their policy in its settings. No file is written."""
    log.info("Fitting")
    baseline, reason = _required_baseline(options)
    is_open = baseline == "auto"
    if is_open:
        baseline, reason = _chosen_baseline(sequences)
    fit = _fitted(sequences, options, baseline, reason)
    failed = (check.name for check in fit.data_checks if check.status == "failed")
    if is_open and baseline == "fixed" and any(name.startswith(_RARE_CHECKS) for name in failed):
        with suppress(InputError):  # categories cannot be tracked
            return _fitted(sequences, options, "tracking", "the fixed one found no rare state")
    return fit


def _fitted(
    sequences: Sequences | PartitionedSequences,
    options: DetectOptions,
    baseline: str,
    reason: str | None,
) -> MonitorFit:
    policy = Policy.of(options, {})
    model = (_tracking if baseline == "tracking" else _fixed)(sequences, options)
    with naming_sampled_rows(sequences):
        policy.rehearse(model.sequences, model.states)
    settings = policy.settings()
    if reason:
        log.log(NOTICE, "Chose the %s baseline, since %s.", baseline, reason)
        settings["baseline_reason"] = reason
    fit: MonitorFit = rc.fit(
        model,
        method=options.method,
        draws=options.draws,
        chains=options.chains,
        random_seed=options.random_seed,
        progressbar=False,
    )
    fit.settings.update(settings)
    return fit


def _required_baseline(options: DetectOptions) -> tuple[str, str | None]:
    """The baseline that was named or, with the reason, that another option needs. Else "auto"."""
    baseline = choose("baseline", options.baseline, ["fixed", "tracking", "auto"])
    direction = choose("direction", options.direction or "up", ["up", "down", "both"])
    if options.order == "decreasing" and options.direction and direction != "down":
        raise InputError(f"--order decreasing means --direction down, not {direction}. Give one.")
    needs = {
        "--emission": ("fixed", options.emission != "auto"),
        "--pooled": ("fixed", options.pooled),
        "--value with several columns": ("fixed", len(names(options.value)) > 1),
        "--states with other than two": ("fixed", len(state_names(options.states)) != 2),
        "--method gibbs": ("fixed", options.method == "gibbs"),
        "--direction both": ("tracking", direction == "both"),
        "--season": ("tracking", options.season not in ("auto", "none")),
    }
    reason = None
    for option, needed in ((option, needed) for option, (needed, given) in needs.items() if given):
        if baseline == "auto":
            baseline, reason = needed, f"{option} was given"
        elif baseline != needed:
            why = f", as {reason}" if reason else ""
            raise InputError(f"{option} needs --baseline {needed}, and it is {baseline}{why}.")
    return baseline, reason


def _chosen_baseline(sequences: Sequences | PartitionedSequences) -> tuple[str, str]:
    from rarecast.inference.hmm.tracking.choice import choose_baseline

    with naming_sampled_rows(sequences):
        if isinstance(sequences, PartitionedSequences):
            sequences = sequences.reader(None).read(sequences.sample)
        return choose_baseline(sequences)


def _fixed(sequences: Any, options: DetectOptions) -> Any:
    return rc.HMM(
        sequences,
        emission=options.emission,
        order="decreasing" if options.direction == "down" else options.order,
        entity_level=False if options.pooled else None,
        **_shared(options),
    )


def _tracking(sequences: Any, options: DetectOptions) -> Any:
    order = choose("order", options.order, ["increasing", "decreasing"])
    direction = options.direction or ("down" if order == "decreasing" else "up")
    return rc.TrackingHMM(sequences, direction=direction, season=options.season, **_shared(options))


def _shared(options: DetectOptions) -> dict[str, Any]:
    return {
        name: getattr(options, name) for name in ("states", "covariates", "prevalence", "duration")
    }
