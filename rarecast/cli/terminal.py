"""What a command shows while it works, and when it is done."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rarecast.inference.progress import log, showing_progress
from rarecast.io.labels import cell_text
from rarecast.models.display import figure, printable
from rarecast.workflows.outcome import Outcome

_DIAGNOSTICS_FAILED = 3
_WIDTH_OF_A_LOG = 120


def run(workflow: Callable[[], Outcome]) -> int:
    """Run a workflow, print its outcome, and return the exit status."""
    with working():
        outcome = workflow()
    show(outcome)
    return _DIAGNOSTICS_FAILED if outcome.problems else 0


@contextmanager
def working() -> Iterator[None]:
    """Show progress, and keep each warning to a line."""
    with showing_progress(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: log.warning("Warning: %s", message)
        yield


def show(outcome: Outcome) -> None:
    """Print an outcome. All of it goes through `_text`, so no user's text is read as markup."""
    console = Console()
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_LOG
    console.print(_text(outcome.headline, "bold"))
    facts = Table.grid(padding=(0, 2))
    for name, fact in {**outcome.facts, **outcome.verdict}.items():
        facts.add_row(_text(f"  {name}", "dim"), _text(fact))
    console.print(facts)
    if len(outcome.leading):
        console.print(Text(), _text(outcome.caption, "bold"), _table(outcome.leading), sep="\n")
    for title, colour, points in (
        ("Do not act on these results yet", "red", [*outcome.harms, *outcome.problems]),
        ("Use these results with care", "yellow", outcome.cautions),
    ):
        if points:
            lines = (_text(f"- {point}") for point in points)
            console.print(Text(), _text(title, f"bold {colour}"), *lines, sep="\n")
    written = f"Wrote {', '.join(outcome.folder.names)} to {outcome.folder.path}"
    console.print(Text(), _text(written), sep="\n", soft_wrap=True)


def _text(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def _table(frame: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, header_style="dim")
    for name, column in frame.items():
        table.add_column(_text(name), justify="right" if column.dtype.kind in "iuf" else "left")
    for row in frame.astype(object).where(frame.notna(), None).itertuples(index=False):
        table.add_row(*(_text(figure(c) if isinstance(c, float) else cell_text(c)) for c in row))
    return table
