"""Carrying out a parsed command."""

import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import rarecast as rc
from rarecast.cli.arguments import Demo, Detect, Rare, Report, Score
from rarecast.cli.folder import Folder, on_stop
from rarecast.cli.outcome import Outcome
from rarecast.cli.partitioned import cluster, is_in_pieces
from rarecast.inference.progress import log, showing_progress
from rarecast.models.display import printable


def run(request: object) -> int:
    """Do what `request` asks, tell the terminal, and return the exit status."""
    if isinstance(request, Demo):
        from rarecast.cli.demo import demo

        return demo(request, run)
    if isinstance(request, Report):
        with _working():
            _report(request)
        print(f"Wrote {printable(request.out)}")
        return 0
    assert isinstance(request, Detect | Rare | Score)
    with _working(), cluster(request.scheduler):
        outcome = _analyse(request)
    outcome.show()
    return outcome.status


@contextmanager
def _working() -> Iterator[None]:
    """Show progress, keep each warning to a line, and let a kill clean up as Ctrl-C does."""
    with showing_progress(), warnings.catch_warnings(), on_stop(signal.default_int_handler):
        warnings.showwarning = lambda message, *_: log.warning("Warning: %s", message)
        yield


def _analyse(request: Detect | Rare | Score) -> Outcome:
    from rarecast.cli import monitoring, rarity
    from rarecast.cli.records import Records

    watching: Any = monitoring
    records: Any = Records
    if is_in_pieces(request):
        from rarecast.cli import partitioned_monitoring
        from rarecast.cli.partitioned_records import RecordsInPieces

        watching, records = partitioned_monitoring, RecordsInPieces
    if isinstance(request, Detect):
        return cast("Outcome", watching.detect(request))
    if isinstance(request, Rare):
        return rarity.rare(request, records(request))
    fit: Any = rc.load(request.fit)
    for problem in fit.settings.get("problems", ()):
        log.warning("Warning: this fit failed a check. %s", problem)
    if fit.kind == "tables":
        return rarity.score(request, fit, records(request))
    return cast("Outcome", watching.score(request, fit))


def _report(request: Report) -> None:
    from rarecast.cli import rarity

    folder = Folder(request.out.parent, [request.out.name], [request.fit])
    fit: Any = rc.load(request.fit)
    results = {}
    if fit.kind == "tables":
        results = {"result": rarity.rare_cells(fit), "risk": rarity.disclosure_risk(fit)}
    log.info("Drawing the report")
    with folder.writing() as staging:
        rc.report(fit, staging / request.out.name, **results)
