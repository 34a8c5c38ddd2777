"""How long each command takes in a new process, and what it compiles.

The caches begin empty, as on a new machine.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rarecast as rc
from benchmarks.common import show

ROWS = 10_000
DETECT = (
    "detect days.csv --entity carrier,origin --time date --value cancelled --trials scheduled "
    "--states normal,disrupted --pooled --seed 1 --out days"
)
RARE = (
    "rare sample.csv --keys sex,race,marital,workclass,education,age --ordinal age "
    "--population-size 48842 --seed 1 --out sample"
)
FITS = {
    "`detect`, first on the machine": DETECT,
    "`detect`, on another file": DETECT.replace("days.csv", "new_days.csv") + "2",
    "`rare`, first on the machine": RARE,
}
TIMED = {
    "`--help`": "--help",
    f"`score`, {ROWS:,} flight days": "score days/fit.nc new_days.csv --out scored",
    f"`score`, {ROWS:,} Adult records": "score sample/fit.nc new_people.csv --out scored",
}


def run(words: str, folder: Path) -> tuple[float, float, int]:
    """The wall and CPU seconds of one command, and the number of functions that it compiled."""
    caches = {
        "NUMBA_CACHE_DIR": str(folder / "numba"),
        "PYTENSOR_FLAGS": f"base_compiledir={folder / 'pytensor'}",
    }
    before = set(folder.rglob("*.nbc"))
    began, cpu = time.perf_counter(), sum(os.times()[2:4])
    command = [sys.executable, "-m", "rarecast", *words.split()]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | caches, capture_output=True, text=True
    )
    if done.returncode not in (0, 3):
        raise SystemExit(done.stderr)
    wall, cpu = time.perf_counter() - began, sum(os.times()[2:4]) - cpu
    return round(wall, 2), round(cpu, 2), len(set(folder.rglob("*.nbc")) - before)


def main() -> None:
    days, adult = rc.datasets.flight_days(), rc.datasets.adult()
    files = {
        "days": days,
        "new_days": days[:ROWS],
        "sample": adult.sample(frac=0.05, random_state=1),
        "new_people": adult[:ROWS],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for stem, frame in files.items():
            frame.to_csv(folder / f"{stem}.csv", index=False)
        runs = {label: run(words, folder) for label, words in FITS.items()}
        runs |= {label: min(run(words, folder) for _ in range(3)) for label, words in TIMED.items()}
    columns = ("Command", "Seconds", "CPU seconds", "Functions compiled")
    rows = [dict(zip(columns, (label, *figures), strict=True)) for label, figures in runs.items()]
    show("Commands; those that fit nothing are the best of three runs", rows)


if __name__ == "__main__":
    main()
