"""How fast `rc.read` types a large file, beside a bare `pandas.read_csv`."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

import rarecast as rc

ROWS = 2_000_000


def main() -> None:
    rng = np.random.default_rng(0)
    calls = pa.table(
        {
            "subscriber": np.arange(ROWS) // 100,
            "day": np.datetime64("2024-01-01") + np.arange(ROWS) % 100,
            "plan": rng.choice(["prepaid", "contract", "business"], ROWS),
            "minutes": rng.lognormal(3, 1, ROWS).round(3),
        }
    )
    read = partial(rc.read, labels=["subscriber", "plan"], times="day", numbers="minutes")
    print(f"| Reader, {ROWS:,} rows | CPU seconds |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        text, columnar = Path(folder, "calls.csv"), Path(folder, "calls.parquet")
        csv.write_csv(calls, text)
        parquet.write_table(calls, columnar)
        for name, work in {
            "`pandas.read_csv`": partial(pd.read_csv, text, parse_dates=["day"]),
            "`rc.read`, CSV": partial(read, text),
            "`rc.read`, Parquet": partial(read, columnar),
        }.items():
            began = time.process_time()
            work()
            print(f"| {name} | {time.process_time() - began:.1f} |")


if __name__ == "__main__":
    main()
