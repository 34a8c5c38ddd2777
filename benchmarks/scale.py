"""Throughput and peak memory of the commands on Parquet that is larger than memory.

    python -m benchmarks.scale [--rows 16000000] [--folder DIR] [CASE ...]

Each command runs in a process of its own, pinned to one core where the system allows, and is
charged its CPU time, start-up included. The data is simulated into a temporary folder, which needs
about 100 bytes a row.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

import rarecast as rc
from benchmarks.common import show

CHUNK = 1_000_000
DAYS = 100
KEYS = ["age", "sex", "education", "race", "marital", "occupation"]
RARE = f"--keys {','.join(KEYS)} --model dirichlet --seed 1"
DETECT = (
    "--entity subscriber --time day --value minutes --emission exponential --seed 1 "
    "--cost pass:fraud=minutes --cost flag:normal=20"
)
MODELS = {"pooled": "--pooled", "entity levels": ""}


def census(rows: int) -> Iterator[pd.DataFrame]:
    """Adult resampled, one value in twenty taken from another record so that new cells appear."""
    adult, rng = rc.datasets.adult()[KEYS].astype("category"), np.random.default_rng(1)
    for start in range(0, rows, CHUNK):
        size = min(CHUNK, rows - start)
        own = rng.integers(len(adult), size=size)
        donors = (
            np.where(rng.random(size) < 0.05, rng.integers(len(adult), size=size), own)
            for _ in KEYS
        )
        yield pd.DataFrame({k: adult[k].array.take(d) for k, d in zip(KEYS, donors, strict=True)})


def calls(subscribers: int, days: int) -> Iterator[pd.DataFrame]:
    """A frame a day, so that each subscriber's rows are as far apart as they can be."""
    rng = np.random.default_rng(2)
    level, fraud = np.exp(rng.normal(0, 0.3, subscribers)), np.zeros(subscribers, bool)
    for day in pd.date_range("2024-01-01", periods=days):
        fraud = rng.random(subscribers) < np.where(fraud, 0.8, 0.003)
        minutes = rng.exponential(level * np.where(fraud, 30, 3))
        yield pd.DataFrame(
            {"subscriber": 4_400_000_000 + np.arange(subscribers), "day": day, "minutes": minutes}
        )


def write(path: Path, frames: Iterator[pd.DataFrame]) -> Path:
    path.parent.mkdir(exist_ok=True)
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema) as file:
        file.write_table(first)
        for table in tables:
            file.write_table(table)
    return path


def run(name: str, out: Path, *paths: Path, options: str = "") -> dict[str, object]:
    words = [name, *map(str, paths), *shlex.split(options), "--out", str(out)]
    child = subprocess.Popen([sys.executable, "-m", "rarecast", *words], stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise SystemExit(f"rarecast {shlex.join(words)} failed")
    rows = json.loads((out / "summary.json").read_text())["rows"]
    seconds = usage.ru_utime + usage.ru_stime
    return {
        "rows": f"{rows:,}",
        "rows a core-second": f"{rows / seconds:,.0f}",
        "core-hours for 100 million": seconds / rows * 1e8 / 3600,
        "peak GB": round(usage.ru_maxrss * 1024 / 1e9, 2),
        "written GB": round(sum(f.stat().st_size for f in out.rglob("*")) / 1e9, 2),
    }


def small_fit(folder: Path, model: str) -> Path:
    """A fit to just enough rows for the 20 draws, and the 25 levels, of any larger one."""
    out = folder / f"fit {model}"
    if not out.exists():
        file = write(folder / "small.parquet", calls(10_000 if MODELS[model] else 3_200, DAYS))
        run("detect", out, file, options=f"{DETECT} {MODELS[model]} --draws 50 --chains 2")
    return out / "fit.nc"


def table(folder: Path, rows: int) -> Iterator[dict[str, object]]:
    file = write(folder / "census.parquet", census(rows))
    yield {"case": "rare, 6 keys", **run("rare", folder / "rare", file, options=RARE)}
    fit = folder / "rare" / "fit.nc"
    yield {"case": "score, a table's fit", **run("score", folder / "out", fit, file)}


def history(folder: Path, rows: int, model: str, options: str = "") -> Iterator[dict[str, object]]:
    fit = small_fit(folder, model)
    file = write(folder / "days" / "calls.parquet", calls(rows // DAYS, DAYS))
    measured = run("score", folder / "out", fit, file.parent, options=options)
    yield {"case": f"score {DAYS} days, {model} {options}".strip(), **measured}


def daily(folder: Path, subscribers: int, model: str) -> Iterator[dict[str, object]]:
    """One row for each subscriber, from yesterday's checkpoint to today's."""
    fit, days = small_fit(folder, model), []
    for number, frame in enumerate(calls(subscribers, 2)):
        days.append(folder / f"day {number}")
        write(days[-1] / "calls.parquet", iter([frame]))
    run("score", folder / "yesterday", fit, days[0])
    resume = f"--resume {shlex.quote(str(folder / 'yesterday' / 'checkpoint.nc'))}"
    for capacity in ("", "--capacity 1000"):
        measured = run("score", folder / "out", fit, days[1], options=f"{resume} {capacity}")
        yield {"case": f"score one day, resumed, {model} {capacity}".strip(), **measured}


def fitting(folder: Path, rows: int) -> Iterator[dict[str, object]]:
    parts = write(folder / "days" / "calls.parquet", calls(rows // DAYS, DAYS)).parent
    measured = run("detect", folder / "out", parts, options=f"{DETECT} --pooled")
    yield {"case": "detect, pooled", **measured}


CASES = {
    "table": table,
    "pooled": lambda folder, rows: history(folder, rows, "pooled"),
    "levels": lambda folder, rows: history(folder, rows // 16, "entity levels"),
    "capacity": lambda folder, rows: history(folder, rows // 16, "pooled", "--capacity 100"),
    "daily-pooled": lambda folder, rows: daily(folder, rows // 16, "pooled"),
    "daily-levels": lambda folder, rows: daily(folder, rows // 160, "entity levels"),
    "fit": lambda folder, rows: fitting(folder, rows // 16),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rows", type=int, default=16_000_000, help="of the largest cases")
    parser.add_argument("--folder", help="where the temporary folder goes")
    given = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    results = []
    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        for case in given.cases or CASES:
            for result in CASES[case](Path(folder), given.rows):
                print(result, file=sys.stderr, flush=True)
                results.append(result)
            shutil.rmtree(Path(folder) / "out")
    show("Past memory, on one core", results)


if __name__ == "__main__":
    main()
