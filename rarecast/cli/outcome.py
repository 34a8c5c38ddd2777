"""What a finished command tells the terminal and `summary.json`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rarecast.cli.folder import Folder
from rarecast.inference.fit import Fit
from rarecast.inference.progress import log
from rarecast.io.labels import cell_text
from rarecast.models.display import printable

ROWS_SHOWN = 5

_DIAGNOSTICS_FAILED = 3
_WIDTH_OF_A_LOG = 120


@dataclass(frozen=True)
class Outcome:
    """A headline, a few facts, and the leading rows under their caption.

    `diagnostics` is the verdict of a fit that this command made.
    """

    headline: str
    facts: Mapping[str, str]
    caption: str
    leading: pd.DataFrame
    folder: Folder
    diagnostics: Mapping[str, Any] | None = None

    @property
    def status(self) -> int:
        """The exit status."""
        return _DIAGNOSTICS_FAILED if self.diagnostics and not self.diagnostics["ok"] else 0

    def show(self) -> None:
        """Print it. Everything goes through `_text`, so that no user's text is read as markup."""
        console = Console()
        if not console.is_terminal:
            console.width = _WIDTH_OF_A_LOG
        console.print(_text(self.headline, "bold"))
        facts = Table.grid(padding=(0, 2))
        for name, fact in {**self.facts, **self._verdict()}.items():
            facts.add_row(_text(f"  {name}", "dim"), _text(fact))
        console.print(facts)
        if len(self.leading):
            console.print(Text(), _text(self.caption, "bold"), _table(self.leading), sep="\n")
        if self.status and self.diagnostics:
            console.print(Text(), _text("Do not act on these results yet", "bold red"), sep="\n")
            for problem in self.diagnostics["problems"]:
                console.print(_text(f"- {problem}"))
        written = f"Wrote {', '.join(self.folder.names)} to {self.folder.path}"
        console.print(Text(), _text(written), sep="\n", soft_wrap=True)

    def _verdict(self) -> dict[str, str]:
        if self.diagnostics is None:
            return {}
        statuses = [check["status"] for check in self.diagnostics["checks"]]
        counts = {status: statuses.count(status) for status in ("failed", "passed", "skipped")}
        return {"Checks": ", ".join(f"{n} {status}" for status, n in counts.items() if n)}


def diagnose(fit: Fit) -> dict[str, Any]:
    """The fit's diagnosis as JSON. Its problems are saved too, for `score` to recall."""
    log.info("Checking the fit")
    diagnosis = fit.diagnose()
    fit.settings["problems"] = diagnosis.problems
    checks = [asdict(check) for check in diagnosis.checks]
    return {"ok": diagnosis.ok, "problems": diagnosis.problems, "checks": checks}


def figure(number: float) -> str:
    """A number to three significant digits, or to the unit."""
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 row" and "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _text(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def _table(frame: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, header_style="dim")
    for name, column in frame.items():
        table.add_column(_text(name), justify="right" if column.dtype.kind in "iuf" else "left")
    for row in frame.astype(object).where(frame.notna(), None).itertuples(index=False):
        table.add_row(*(_text(figure(c) if isinstance(c, float) else cell_text(c)) for c in row))
    return table
