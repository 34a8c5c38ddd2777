"""`rarecast watch`."""

from typing import Annotated

from rarecast.workflows.options import ReadingOptions
from rarecast.workflows.watch.options import Request, WatchOptions


def command(
    request: Request, options: Annotated[dict[str, object], WatchOptions], reading: ReadingOptions
) -> int:
    """Take each day's rows and verdicts, and keep a queue of cases.

    The first run takes a history, --time and the other options of detect, and fits. They have the
    defaults of detect, except that --baseline is auto. Each later run needs only the file and the
    store. Writes decisions.csv, cases.csv, rejects.csv, report.html and summary.json.
    """
    from rarecast.cli.terminal import run
    from rarecast.workflows.watch.day import watch

    return run(lambda: watch(request, options, reading))
