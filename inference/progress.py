"""Progress: stages are logged to `rarecast`, and a spinner shows the latest."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from rarecast.models.display import printable

log = logging.getLogger("rarecast")
NOTICE = logging.INFO + 5
"""The level of a message that stays on screen after the spinner has moved on."""


@contextmanager
def showing_progress(enabled: bool = True) -> Iterator[None]:
    """Show each logged stage on standard error: by a spinner on a terminal, else as a line."""
    if not enabled:
        yield
        return
    console = Console(stderr=True)
    live = console.is_terminal and not console.is_jupyter
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    progress = Progress(*columns, console=console, transient=True)
    task = progress.add_task("Starting")

    class Shower(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            message = printable(record.getMessage())
            if live and record.levelno == logging.INFO:
                progress.update(task, description=message)
            else:
                print(message, file=console.file, flush=True)

    handler, level = Shower(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with progress if live else nullcontext():
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
