"""`detect`: fit a model to a file, and decide on each of its rows."""

from functools import partial

import rarecast as rc
from rarecast.inference.hmm.monitor import MonitorFit
from rarecast.inference.progress import log
from rarecast.io.options import Role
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
        return conclude(fit, rows, policy, out, diagnose(fit), {})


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
    policy = Policy.of(options, {})
    model = rc.HMM(
        sequences,  # type: ignore[arg-type]
        states=options.states,
        emission=options.emission,
        order=options.order,
        covariates=options.covariates or None,
        prevalence=options.prevalence,
        duration=options.duration,
        entity_level=False if options.pooled else None,
    )
    with naming_sampled_rows(sequences):
        policy.rehearse(model.sequences, model.states)
    settings = policy.settings()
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
