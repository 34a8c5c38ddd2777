"""What the benchmarks share: where the data lies, clocks, and Markdown tables."""

import resource
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

SHARED = Path(__file__).resolve().parents[2] / "shared"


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


def show(title: str, rows: list[dict[str, object]] | pd.DataFrame) -> None:
    """Print a Markdown table."""
    table = pd.DataFrame(rows).map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell)
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    body = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    print(f"\n### {title}\n\n{body}", flush=True)
