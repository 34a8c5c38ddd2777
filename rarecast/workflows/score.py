"""`score`: a saved fit of either job, applied to new rows."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

from rarecast.inference.loading import load
from rarecast.inference.progress import log
from rarecast.models.errors import InputError
from rarecast.workflows.options import Files, PolicyOptions
from rarecast.workflows.outcome import Outcome

if TYPE_CHECKING:
    import rarecast as rc
    from rarecast.inference.hmm.monitor import MonitorFit


def score(path: Path, files: Files, policy: PolicyOptions, resume: Path | None = None) -> Outcome:
    """Score a file with the fit at `path`. Only the job that the fit needs is imported."""
    fit = load(path)
    for problem in fit.settings.get("problems", ()):
        log.warning("Warning: this fit failed a check. %s", problem)
    if hasattr(fit, "filter"):
        from rarecast.workflows.monitoring import score_sequences

        return score_sequences(cast("MonitorFit", fit), path, files, policy, resume)
    if fit.kind != "tables":
        raise InputError("This fit is of a PyMC model, which names no columns. Use it in Python.")
    from rarecast.workflows.rare import score_records

    given = {"resume": resume, "cost": policy.costs} | vars(policy)
    for flag in (flag for flag, value in given.items() if value is not None):
        raise InputError(f"--{flag} is for a fit from detect, not of a table. Leave it out.")
    return score_records(cast("rc.TableFit", fit), path, files)
