"""`rarecast watch`."""

from pathlib import Path
from typing import Annotated, Any

from rarecast.workflows.options import DetectOptions, Flag, Format, ReadingOptions
from rarecast.workflows.watch.options import WatchOptions

_FILE = Flag(
    "[FILE]", "New, late or corrected rows. On the first run, the history.", positional=True
)
_STORE = Flag(
    "DIR",
    "The folder that is kept from run to run. It holds entity names and rows, so "
    "protect it like the data.",
)
_VERDICTS = Flag("FILE", "A filled-in cases.csv, or verdicts by entity and time.")
_REFIT = Flag(None, "Fit again, to the rows that are kept and their verdicts.")
_OUT = Flag("DIR", "The folder to write to. [default: a new one in the store, and STORE/latest]")
_FORMAT = Flag(None, "The format of the decisions. [default: csv]")
_MAX_GAP = Flag("N", "On this run, accept rows after a pause of up to N periods.", min=1)


def command(
    file: Annotated[Path | None, _FILE] = None,
    *,
    store: Annotated[Path, _STORE],
    verdicts: Annotated[Path | None, _VERDICTS] = None,
    refit: Annotated[bool, _REFIT] = False,
    out: Annotated[Path | None, _OUT] = None,
    max_gap: Annotated[int | None, _MAX_GAP] = None,
    lengths: Annotated[dict[str, Any], WatchOptions],
    options: Annotated[dict[str, Any], DetectOptions],
    format: Annotated[Format | None, _FORMAT] = None,
    reading: ReadingOptions,
) -> int:
    """Take each day's rows and verdicts, and keep a queue of cases.

    The first run takes a history, --time and the other options of detect, and fits. They have the
    defaults of detect, except that --baseline is auto. Each later run needs only the file and the
    store. Writes decisions.csv, cases.csv, rejects.csv, report.html and summary.json.
    """
    from rarecast.cli.terminal import run
    from rarecast.workflows.watch.day import Request, watch

    request = Request(
        store=store,
        file=file,
        verdicts=verdicts,
        refit=refit,
        out=out,
        format=format,
        max_gap=max_gap,
        options=options | lengths,
        reading=reading,
    )
    return run(lambda: watch(request))
