"""How fast `rc.read` types a large clean CSV file, beside `pandas.read_csv`."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import rarecast as rc
from benchmarks.common import best_seconds, show

ROWS = 5_000_000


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
                peer = best_seconds(partial(pd.read_csv, path, **theirs), repeats=2)
                own = best_seconds(partial(rc.read, path, **ours), repeats=2)
                results.append([name, how, peer, own, peer / own])
    columns = ["File", "Columns named", "`pandas.read_csv`", "`rc.read`", "times as fast"]
    show("CPU seconds to read 5 million rows of CSV", pd.DataFrame(results, columns=columns))


if __name__ == "__main__":
    main()
