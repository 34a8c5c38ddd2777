"""`rarecast score`."""

from pathlib import Path
from typing import Annotated

from rarecast.workflows.options import FIT, Files, Flag, PolicyOptions


def command(
    fit: Annotated[Path, FIT],
    *,
    resume: Annotated[Path | None, Flag("CHECKPOINT", "An earlier run's checkpoint.nc.")] = None,
    policy: PolicyOptions,
    files: Files,
) -> int:
    """Score new rows with a saved fit.

    Reuses the fit's columns, costs, thresholds and reading options, except those given here.
    Writes summary.json, and either decisions.csv and checkpoint.nc or records.csv.
    """
    from rarecast.cli.terminal import run
    from rarecast.workflows.score import score

    return run(lambda: score(fit, files, policy, resume))
