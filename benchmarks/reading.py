"""How fast `rc.read` types a large clean CSV file, beside `pandas.read_csv`.

Both use every core, so run it on an idle machine. They take turns, and the best turn counts.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import rarecast as rc
from benchmarks.common import show

ROWS = 5_000_000
TURNS = 5


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """By the wall clock, and of CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def main() -> None:
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    files = {
        "daily totals": {
            "who": row // 100,
            "at": np.datetime64("2024-01-01") + row % 100,
            "plan": rng.choice(["prepaid", "contract", "business"], ROWS),
            "amount": rng.lognormal(3, 1, ROWS).round(3),
        },
        "transactions": {
            "who": pa.array([f"card{n}" for n in range(50_000)]).take(
                rng.integers(50_000, size=ROWS)
            ),
            "at": np.datetime64("2024-01-01T00:00:00") + 3 * row,
            "amount": rng.lognormal(3, 1, ROWS).round(2),
        },
    }
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        for name, columns in files.items():
            csv.write_csv(pa.table(columns), path, csv.WriteOptions(quoting_style="none"))
            named = {"labels": "who", "times": "at", "numbers": "amount"}
            for how, ours, theirs in ("no", {}, {}), ("yes", named, {"parse_dates": ["at"]}):
                readers = partial(pd.read_csv, path, **theirs), partial(rc.read, path, **ours)
                peer, own = np.min([list(map(seconds, readers)) for _ in range(TURNS)], axis=0)
                shown = (f"{wall:.2f} ({cpu:.2f})" for wall, cpu in (peer, own))
                results.append([name, how, *shown, *(peer / own)])
    columns = ["File", "Columns named", "`pandas.read_csv`", "`rc.read`"]
    table = pd.DataFrame(results, columns=[*columns, "Times as fast", "By CPU time"])
    show("Seconds (and CPU seconds) to read 5 million rows of CSV", table)


if __name__ == "__main__":
    main()
