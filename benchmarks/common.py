"""What the benchmarks share: where the data lies, clocks, and Markdown tables."""

import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
RELEASED = "38013ad"


def best_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The least CPU time of several runs, after one that warms the caches."""
    work()
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def peak_gigabytes(who: int = resource.RUSAGE_SELF) -> float:
    """The most memory that this process, or its largest child, has held."""
    return resource.getrusage(who).ru_maxrss / 1e6


@cache
def released() -> Path:
    """A checkout of the released commit, to put on `PYTHONPATH` for a run beside this one."""
    folder = Path(tempfile.gettempdir(), f"rarecast-{RELEASED}")
    if not folder.exists():
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
        subprocess.run(["git", "-C", folder, "checkout", "--quiet", RELEASED], check=True)
    return folder


def show(title: str, rows: list[dict[str, object]] | pd.DataFrame) -> None:
    """Print a Markdown table, and write it into the page of the manual that has a place for it.

    The place is the lines between `<!-- table: TITLE -->` and `<!-- end -->`.
    """
    table = pd.DataFrame(rows).map(_cell)
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    body = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    print(f"\n### {title}\n\n{body}", flush=True)
    for page in ROOT.glob("docs/**/*.md"):
        before, opening, rest = page.read_text("utf-8").partition(f"<!-- table: {title} -->")
        if opening:
            after = rest[rest.index("<!-- end -->") :]
            page.write_text(f"{before}{opening}\n\n{body}\n\n{after}", "utf-8")


def _cell(value: object) -> object:
    if not isinstance(value, float):
        return value
    if pd.isna(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
