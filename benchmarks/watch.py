"""`Watch`: one event beside a bare SQLite commit, a day of a million entities, and real panels.

`python -m benchmarks.watch speed` or `panels` runs one half.
"""

import logging
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import ROOT, SHARED, show

START = pd.Timestamp("2024-01-01")
OPTIONS = {"entity": "card", "time": "day", "value": "amount", "baseline": "tracking"}
COSTS = {"pass": {"fraud": "amount"}, "flag": {"normal": 200}}
UPWARDS = ("deaths", "pumps", "outbreaks", "tweets", "calls")
_ONE_DAY = """
import resource, sys, time
from rarecast.cli import main
assert main(["watch", sys.argv[1], "--store", sys.argv[2]]) == 0
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, time.process_time())
"""


def day(cards: int, number: int) -> pd.DataFrame:
    level = np.random.default_rng(0).normal(3, 1, cards) + 0.4 * (number % 7 > 4)
    amount = np.exp(np.random.default_rng(number + 1).normal(level, 0.4)).round(2)
    names = pd.Series(np.arange(cards)).astype("str").str.zfill(8).radd("card")
    return pd.DataFrame({"card": names, "day": START + pd.Timedelta(days=number), "amount": amount})


def one_event(store: Path, first: int) -> tuple[float, float]:
    """Median seconds of an update and of a bare upsert, by turns, with the same durability."""
    watch, bare = rc.Watch.open(store), sqlite3.connect(store / "bare.sqlite")
    bare.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
        "CREATE TABLE state (card TEXT PRIMARY KEY, amount)"
    )
    upsert = "INSERT INTO state VALUES (?, ?) ON CONFLICT DO UPDATE SET amount = excluded.amount"
    times = []
    for event in pd.concat([day(500, first + n) for n in range(4)]).to_dict("records"):
        event["day"] = event["day"].isoformat()
        began = time.perf_counter()
        assert watch.update(event).actions
        between = time.perf_counter()
        bare.execute(upsert, (event["card"], event["amount"]))
        bare.commit()
        times.append((between - began, time.perf_counter() - between))
    return tuple(np.median(times, axis=0))


def hundred_days(store: Path, first: int, cards: int = 2000) -> tuple[float, float]:
    """The CPU time of the 100th day over the 10th, and then the bytes of state an entity."""
    copies = {}
    with rc.Watch.open(store) as watch:
        seasons = watch.fit.tracker.season_size / watch.fit.tracker.size
    for number in range(100):
        with rc.Watch.open(store) as watch:
            watch.update(day(cards, first + number))
        if number in (8, 98):
            copies[number + 1] = shutil.copytree(store, store.with_name(f"day {number}"))
    seconds = {number: [] for number in copies}
    for _ in range(5):
        for number, copy in copies.items():
            with rc.Watch.open(shutil.copytree(copy, tempfile.mktemp(dir=store.parent))) as watch:
                rows, _ = day(cards, first + number), watch.fit
                began = time.process_time()
                watch.update(rows)
                seconds[number].append(time.process_time() - began)
    both = "SELECT state FROM entities UNION ALL SELECT state FROM snapshots"
    held = f"SELECT total(length(state)) FROM ({both})"
    size = sqlite3.connect(store / "store.sqlite").execute(held).fetchone()[0]
    return min(seconds[99]) / min(seconds[9]), size * (1 - seasons) / cards


def million(store: Path, first: int) -> tuple[float, float]:
    """Peak gigabytes and CPU seconds of the command, on the second day of a million entities."""
    for number in first, first + 1:
        day(10**6, number).to_csv(file := store.with_name("day.csv"), index=False)
        words = [sys.executable, "-c", _ONE_DAY, file, store]
        printed = subprocess.run(words, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    return tuple(map(float, printed.split()[-2:]))


def speed(folder: Path) -> None:
    history = pd.concat([day(500, number) for number in range(42)])
    rc.Watch.create(folder / "made", history, **OPTIONS, costs=COSTS, random_seed=1).close()
    live, days, large = (shutil.copytree(folder / "made", folder / name) for name in "abc")
    (event, bare), (slowing, state) = one_event(live, 42), hundred_days(days, 42)
    memory, seconds = million(large, 42)
    rows = [
        ("one event, stored durably", f"{1e6 * event:,.0f} µs", ""),
        ("the same, over a bare SQLite upsert and commit", f"{event / bare:.1f} times", "5 times"),
        ("the command on a day of a million entities: memory", f"{memory:.2f} GB", "2 GB"),
        ("the same: CPU time", f"{seconds:.0f} s", ""),
        ("an entity's state and snapshots, without seasons", f"{state:,.0f} bytes", "1,000 bytes"),
        ("the 100th day's time over the 10th's", f"{slowing:.2f} times", "1.3 times"),
    ]
    show("Watch: speed and size", pd.DataFrame(rows, columns=["What", "Measured", "At most"]))


def replayed(path: Path, folder: Path, days: int = 60) -> dict[str, object]:
    panel = pd.read_parquet(path).astype({"entity": "str"})
    dates = panel["time"].dt.floor("D")
    distinct = np.sort(dates.unique())
    later = dates >= distinct[max(len(distinct) - days, len(distinct) // 2)]
    direction = "up" if path.stem in UPWARDS else "both"
    columns = {"entity": "entity", "time": "time", "value": "value", "direction": direction}
    watch = rc.Watch.create(folder / path.stem, panel[~later], **columns, random_seed=1)
    files = panel[later].groupby(dates)
    decisions = pd.concat([watch.update(rows, max_gap=10**6).to_frame() for _, rows in files])
    rows = panel[later].merge(decisions[["entity", "time", "case"]], "left", ["entity", "time"])
    starts = (rows["label"] != rows["label"].shift()) | (rows["entity"] != rows["entity"].shift())
    events = rows["case"].notna()[rows["label"] > 0].groupby(starts.cumsum()).any()
    cases = rows.groupby("case")["label"].any()
    return {
        "Panel": path.stem,
        "Baseline": "fixed" if watch.fit.kind == "hmm" else "tracking",
        "Rows": f"{len(rows):,}",
        "Flagged rows": int(rows["case"].notna().sum()),
        "Cases": len(cases),
        "Cases with an event": f"{cases.mean():.0%}" if len(cases) else "",
        "Events": len(events),
        "Events with a case": f"{events.mean():.0%}" if len(events) else "",
    }


def panels(folder: Path) -> None:
    paths = sorted(SHARED.glob("data/panels/*.parquet"))
    show("Watch: cases on the panels", [replayed(path, folder) for path in paths])


if __name__ == "__main__":
    logging.getLogger("rarecast").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        for half in sys.argv[1:] or ("speed", "panels"):
            {"speed": speed, "panels": panels}[half](Path(scratch))
