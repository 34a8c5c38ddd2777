"""`detect`: fit a model to a file, and decide on each of its rows."""

from contextlib import suppress
from typing import cast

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
from rarecast.workflows.sequences import open_rows, reader_for
from rarecast.workflows.timeline import check_times

_RARE_CHECKS = "rare_state", "distinct_states", "dead_state"

type _Input = Sequences | PartitionedSequences


def detect(files: Files, options: DetectOptions) -> Outcome:
    """Write the decisions, the fit, its report, a summary and a checkpoint to `files.out`."""
    policy, columns = Policy.of(options), columns_of(options)
    with outputs(files, policy, ["fit.nc", "report.html"]) as out:
        rows = open_rows(files, reader_of(options, files), columns, out.scratch)
        check_times(rows)
        parts = rows.sequences
        fit = fit_model(parts if out.scratch else parts.reader(None).read(*parts.events), options)
        fit.settings.update(rows.reader.settings())
        reason = {"baseline_reason": fit.settings.get("baseline_reason")}
        return conclude(fit, rows, policy, out, diagnose(fit), reason)


def columns_of(options: DetectOptions) -> Columns:
    """The part that each column plays."""
    same = "time", "every", "aggregate", "absent", "trials", "exposure", "known_state", "known_at"
    others = {name: getattr(options, name) for name in same}
    return Columns(entity=names(options.entity), value=names(options.value), **others)


def reader_of(options: DetectOptions, given: ReadingOptions) -> Reader:
    """How a file is read for a fit with these options."""
    roles: dict[str, Role] = {"auto": "either", "categorical": "labels"}
    named = columns_of(options), names(options.covariates), state_names(options.states)
    value_role = roles.get(options.emission, "numbers")
    return reader_for(*named, Policy.of(options), given, value_role=value_role)


def fit_model(sequences: _Input, options: DetectOptions) -> MonitorFit:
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
    sequences: _Input, options: DetectOptions, baseline: str, why: str | None
) -> MonitorFit:
    policy, model = Policy.of(options), _model(cast("Sequences", sequences), options, baseline)
    with naming_sampled_rows(sequences):
        policy.rehearse(model.sequences, model.states)
    settings = policy.settings()
    if why:
        log.log(NOTICE, "Chose the %s baseline, since %s.", baseline, why)
        settings["baseline_reason"] = why
    sampling = {n: getattr(options, n) for n in ("method", "draws", "chains", "random_seed")}
    fit = cast("MonitorFit", rc.fit(model, progressbar=False, **sampling))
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


def _chosen_baseline(sequences: _Input) -> tuple[str, str]:
    from rarecast.inference.hmm.tracking.choice import choose_baseline

    with naming_sampled_rows(sequences):
        if isinstance(sequences, PartitionedSequences):
            sequences = sequences.reader(None).read(sequences.sample)
        return choose_baseline(sequences)


def _model(
    sequences: Sequences, options: DetectOptions, baseline: str
) -> "rc.HMM | rc.TrackingHMM":
    given = {n: getattr(options, n) for n in ("states", "covariates", "prevalence", "duration")}
    order = choose("order", options.order, ["increasing", "decreasing"])
    direction = options.direction or ("down" if order == "decreasing" else "up")
    if baseline == "tracking":
        return rc.TrackingHMM(sequences, direction=direction, season=options.season, **given)
    order, level = "decreasing" if direction == "down" else order, False if options.pooled else None
    return rc.HMM(sequences, emission=options.emission, order=order, entity_level=level, **given)
