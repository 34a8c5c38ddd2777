"""Self-contained HTML reports. Each page is a template, beside the module that fills it."""

from pathlib import Path
from typing import TYPE_CHECKING

from rarecast.inference.formats.atomic import PathLike
from rarecast.models.errors import InputError

if TYPE_CHECKING:
    from rarecast.decisions.actions.decision import Decisions
    from rarecast.decisions.actions.evaluation import Evaluation
    from rarecast.decisions.cells.rare import RareCells
    from rarecast.decisions.cells.risk import DisclosureRisk

__all__ = ["report"]


def report(
    subject: object,
    path: PathLike,
    *,
    result: "Decisions | RareCells | None" = None,
    evaluation: "Evaluation | None" = None,
    risk: "DisclosureRisk | None" = None,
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
    from rarecast.inference.fit import Fit
    from rarecast.reports.page import write

    # Each job's modules take a while to load, so the subject is known by its classes' names.
    kinds = {kind.__name__ for kind in type(subject).__mro__}
    if kinds & {"MonitorFit", "Belief", "Decisions", "Evaluation"}:
        from rarecast.reports.monitoring import write_report

        _unused("sequences", risk=risk)
        write_report(subject, target, result, evaluation)
    elif kinds & {"TableFit", "RareCells", "DisclosureRisk", "WhatIf", "Protection"}:
        from rarecast.reports.tables import tables_page

        _unused("a table", evaluation=evaluation)
        write(target, tables_page(subject, result, risk))
    elif "SamplerComparison" in kinds:
        from rarecast.reports.samplers import samplers_page

        _unused("a comparison of samplers", result=result, evaluation=evaluation, risk=risk)
        write(target, samplers_page(subject))
    elif isinstance(subject, Fit):
        from rarecast.reports.grounds import fit_page

        _unused("a plain PyMC fit", result=result, evaluation=evaluation, risk=risk)
        write(target, fit_page(subject))
    else:
        raise InputError(
            f"Cannot report on {type(subject).__name__}. Give a fit, or the result of decide, "
            "evaluate, rare_cells, disclosure_risk, protect or compare_samplers."
        )
    return target


def _unused(what: str, **options: object) -> None:
    for name, option in options.items():
        if option is not None:
            raise InputError(f"A report on {what} has no place for {name}. Leave it out.")
