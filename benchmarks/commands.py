"""How long a new process takes to show the help, and to score 10,000 rows with a saved fit."""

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
TIMED = {
    "`--help`": "--help",
    f"`score`, {ROWS:,} flight days": "score days/fit.nc new_days.csv --out scored",
    f"`score`, {ROWS:,} Adult records": "score sample/fit.nc new_people.csv --out scored",
}


def run(words: str, folder: Path) -> tuple[float, float]:
    """The wall and CPU seconds of one command."""
    began, cpu = time.perf_counter(), sum(os.times()[2:4])
    command = [sys.executable, "-m", "rarecast", *words.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        raise SystemExit(done.stderr)
    return time.perf_counter() - began, sum(os.times()[2:4]) - cpu


def main() -> None:
    days, adult = rc.datasets.flight_days(), rc.datasets.adult()
    files = {
        "days": days,
        "new_days": days[:ROWS],
        "sample": adult.sample(frac=0.05, random_state=1),
        "new_people": adult[:ROWS],
    }
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), list[dict[str, object]]()
        for stem, frame in files.items():
            frame.to_csv(folder / f"{stem}.csv", index=False)
        run(DETECT, folder)
        run(RARE, folder)
        for label, words in TIMED.items():
            wall, cpu = min(run(words, folder) for _ in range(3))
            rows.append({"Command": label, "Seconds": round(wall, 2), "CPU seconds": round(cpu, 2)})
    show("Commands, best of three runs", rows)


if __name__ == "__main__":
    main()
