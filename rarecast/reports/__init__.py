"""Self-contained HTML reports. Each page is a template, beside the module that fills it."""

from pathlib import Path
from typing import Any

from rarecast.comparisons.samplers import SamplerComparison
from rarecast.decisions.actions.decision import Decisions, decide
from rarecast.decisions.actions.evaluation import Evaluation
from rarecast.decisions.cells.rare import RareCells
from rarecast.decisions.cells.risk import DisclosureRisk
from rarecast.inference.fit import Fit
from rarecast.inference.formats.atomic import PathLike, replacing
from rarecast.inference.hmm.filtering.belief import Belief
from rarecast.models.errors import InputError
from rarecast.plots.canvas import expect
from rarecast.reports.monitoring import monitoring_page
from rarecast.reports.samplers import samplers_page
from rarecast.reports.tables import TABLE_SUBJECTS, tables_page

__all__ = ["report"]


def report(
    subject: Any,
    path: PathLike,
    *,
    result: Decisions | RareCells | None = None,
    evaluation: Evaluation | None = None,
    risk: DisclosureRisk | None = None,
) -> Path:
    """Write one HTML file that gives the answer, whether to trust it, and the grounds for both.

    Parameters
    ----------
    subject
        A fit, a belief, or the result of `decide`, `evaluate`, `rare_cells`, `disclosure_risk`,
        `what_if`, `protect` or `compare_samplers`. A result brings its fit along.
    path
        Where to write. The file is replaced whole or not at all.
    result
        The result of `decide` or `rare_cells`. By default a fit decides on its own rows, under
        the costs or thresholds saved with it. A loaded HMM fit has no rows, so its report
        describes the model alone.
    evaluation, risk
        The results of `evaluate` and `disclosure_risk`. The risk is worked out if it is not given.

    Returns
    -------
    pathlib.Path
        The file that was written.
    """
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(
            f"Cannot write a report to {str(path)!r}. Name a file in a folder that exists."
        )
    if isinstance(subject, SamplerComparison):
        _unused("a comparison of samplers", result=result, evaluation=evaluation, risk=risk)
        page = samplers_page(subject)
    elif isinstance(subject, TABLE_SUBJECTS):
        _unused("a table", evaluation=evaluation)
        page = tables_page(subject, result, risk)
    elif isinstance(subject, Fit | Belief | Decisions | Evaluation):
        _unused("sequences", risk=risk)
        page = _of_sequences(subject, result, evaluation)
    else:
        raise InputError(
            f"Cannot report on {type(subject).__name__}. Give a fit, or the result of decide, "
            "evaluate, rare_cells, disclosure_risk, protect or compare_samplers."
        )
    with replacing(target) as scratch:
        scratch.write_bytes(page.encode())
    return target


def _of_sequences(subject: Any, decisions: Any, evaluation: Any) -> str:
    decisions = _either(subject, decisions, Decisions)
    evaluation = _either(subject, evaluation, Evaluation)
    if evaluation is not None:
        judged = expect(evaluation, Evaluation, "evaluate").decisions
        if decisions is not None and decisions is not judged:
            raise InputError("The evaluation is of other decisions. Give the evaluation alone.")
        decisions = judged
    fit: Any = subject if isinstance(subject, Fit) else getattr(subject, "fit", None)
    # A model of partitioned data holds only a sample, and decisions on that would mislead.
    has_rows = fit is not None and fit.model is not None and fit.model.partitioned is None
    if decisions is None and (isinstance(subject, Belief) or has_rows):
        belief = subject if isinstance(subject, Belief) else fit.filter(fit.model.sequences)
        saved = {} if fit is None else fit.settings
        decisions = decide(belief, saved.get("costs"), capacity=saved.get("capacity"))
    if decisions is not None:
        source = getattr(expect(decisions, Decisions, "decide").rows.belief, "fit", None)
        if fit is not None and source is not None:
            _same_fit(fit, source, "result")
        fit = source if fit is None else fit
    return monitoring_page(fit, decisions, evaluation)


def _either(subject: Any, option: Any, kind: type) -> Any:
    """The result of one kind, whether it came as the subject or as an option."""
    if not isinstance(subject, kind):
        return option
    if option is not None and option is not subject:
        raise InputError(f"A report shows one {kind.__name__}, and two were given. Keep one.")
    return subject


def _same_fit(fit: Fit, other: Fit, option: str) -> None:
    if other is not fit and not other.to_xarray().equals(fit.to_xarray()):
        raise InputError(f"The {option} comes from another fit. Report on each by itself.")


def _unused(what: str, **options: object) -> None:
    for name, option in options.items():
        if option is not None:
            raise InputError(f"A report on {what} has no place for {name}. Leave it out.")
