"""Whole commands as new processes, beside the release, and where their time goes.

Name `detect`, `rare`, `score` or `growth` to run only those parts. Each version has its own
caches, which begin empty for a first run. A figure is the best of a few, taken in turns, except
that a million rows are scored once. `million` has the release score them too, which takes minutes.
"""

import compileall
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import ROOT, SHARED, released, show

FLIGHTS = (
    "detect days.csv --entity carrier,origin --time date --value cancelled --trials scheduled "
    "--states normal,disrupted --pooled --seed 1 --out days"
)
CALLS = (
    "detect calls.parquet --entity subscriber --time day --value minutes "
    "--cost pass:fraud=minutes --cost flag:normal=20 --seed 1 --out calls"
)
RARE = (
    "rare sample.csv --keys sex,race,marital,workclass,education,age --ordinal age "
    "--population-size 48842 --seed 1 --out sample"
)
# The line of progress that begins each stage.
STAGES = {
    "Reading": "Reading",
    "Fitting": "Fitting",
    "Weighing": "Fitting",
    "Sampling": "Fitting",
    "Checking the fit": "Checking",
    "Scoring": "Scoring",
    "Testing": "Scoring",
    "Drawing": "Report",
}


@dataclass(frozen=True, order=True)
class Run:
    seconds: float
    cpu_seconds: float
    gigabytes: float
    stages: Counter[str]
    import_seconds: float


@dataclass(frozen=True)
class Version:
    source: Path
    folder: Path

    def run(self, words: str, caches: str = "detect") -> Run:
        return self.python(["-m", "rarecast", *words.split()], caches)

    def python(self, words: list[str], caches: str = "detect") -> Run:
        cache = self.folder / f"caches-{caches}"
        settings = {
            "PYTHONPATH": str(self.source),
            "NUMBA_CACHE_DIR": str(cache / "numba"),
            "PYTENSOR_FLAGS": f"base_compiledir={cache / 'pytensor'}",
            "XDG_CACHE_HOME": str(cache),
            "MPLCONFIGDIR": matplotlib.get_cachedir(),
        }
        began = since = time.perf_counter()
        stage, stages, imports, said = "Starting", Counter[str](), 0, []
        with subprocess.Popen(
            [sys.executable, "-P", "-X", "importtime", *words],
            cwd=self.folder,
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            for line in process.stderr or ():
                if imported := re.match(r"import time:\s+(\d+)", line):
                    imports += int(imported[1])
                    continue
                said.append(line)
                for start in filter(line.startswith, STAGES):
                    stages[stage] += time.perf_counter() - since
                    stage, since = STAGES[start], time.perf_counter()
            _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 3):
            raise SystemExit("".join(said))
        stages[stage] += (ended := time.perf_counter()) - since
        cpu = usage.ru_utime + usage.ru_stime
        return Run(ended - began, cpu, usage.ru_maxrss / 1e6, stages, imports / 1e6)


def write_inputs(folder: Path) -> None:
    days, calls = rc.datasets.flight_days(), pd.read_parquet(SHARED / "data/calls.parquet")
    days.to_csv(folder / "days.csv", index=False)
    days[:1000].to_csv(folder / "new_days.csv", index=False)
    rc.datasets.adult().sample(frac=0.05, random_state=1).to_csv(folder / "sample.csv", index=False)
    calls.to_parquet(folder / "calls.parquet")
    calls[:1000].to_csv(folder / "new_calls.csv", index=False)
    calls[calls["subscriber"].isin(calls["subscriber"].unique()[:100])].to_parquet(
        folder / "few.parquet"
    )
    # The same minutes again and again, as 100 days each of 10,000 subscribers.
    subscriber, day = np.divmod(np.arange(1_000_000), 100)
    minutes = np.resize(calls.sort_values(["subscriber", "day"])["minutes"], len(day))
    dates = pd.Timestamp(calls["day"].min()) + pd.to_timedelta(day, "D")
    many = pd.DataFrame({"subscriber": subscriber, "day": dates, "minutes": minutes})
    for entities in (1000, 10_000):
        many[many["subscriber"] < entities].to_parquet(folder / f"{entities}.parquet", index=False)


def compared(work: str, now: Run, other: Run | None, against: str = "the release") -> dict:
    row = {"Work": work, "Seconds": now.seconds, "Peak GB": now.gigabytes}
    if other is None:
        return row
    return row | {
        "Against": against,
        "Its seconds": other.seconds,
        "Its peak GB": other.gigabytes,
        "Times as fast": other.seconds / now.seconds,
        "By CPU time": other.cpu_seconds / now.cpu_seconds,
    }


def main(parts: list[str]) -> None:
    rows, runs = [], {}
    with tempfile.TemporaryDirectory() as name:
        new, old = Version(ROOT, Path(name, "new")), Version(released(), Path(name, "old"))
        for version in (new, old):
            version.folder.mkdir()
            with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from this process's
                pool.submit(write_inputs, version.folder).result()
            for layer in ("models", "inference", "decisions", "rarecast"):  # as installing does
                compileall.compile_dir(version.source / layer, quiet=2)

        def best(work: str, turns: list[tuple[Run, Run]], against: str = "the release") -> None:
            runs[work], other = map(min, zip(*turns, strict=True))
            rows.append(compared(work, runs[work], other, against))

        def beside(work: str, words: str, caches: Sequence[str] = ("detect",) * 2) -> None:
            """One turn for each folder of caches. A folder is empty when it is first named."""
            best(work, [(new.run(words, folder), old.run(words, folder)) for folder in caches])

        if "detect" in parts:
            beside("first `detect`, flights", FLIGHTS, ["detect once", "detect"])
            beside("warm `detect`, flights", FLIGHTS)
            beside("warm `detect`, calls", CALLS)
        elif "score" in parts:
            new.run(FLIGHTS), new.run(CALLS)
        if "rare" in parts:
            beside("first `rare`, 5% of Adult", RARE, ["rare once", "rare"])
            beside("warm `rare`, 5% of Adult", RARE, ["rare"] * 3)
        if "score" in parts:
            for data, stem in (("flights", "days"), ("calls", "calls")):
                score = f"score {stem}/fit.nc new_{stem}.csv --out scored"
                bare = ["-c", "import pandas, xarray"]
                turns = [(new.run(score), new.python(bare)) for _ in range(5)]
                best(f"warm `score`, 1,000 rows of the {data}", turns, "`import pandas, xarray`")
        if "growth" in parts or "million" in parts:
            # A small fit is the dearest to score with, since it needs the most draws.
            words = "score few/fit.nc {}.parquet --out scored".format
            for version in (new, old):
                version.run(CALLS.replace("calls", "few"))
            beside(work := "`score`, 100,000 rows of 1,000 entities", words(1000))
            tenth, work = runs[work], "`score`, a million rows of 10,000 entities"
            runs[work] = new.run(words(10_000))
            rows.append(compared(work, runs[work], tenth, "a tenth of them"))
            if "million" in parts:
                rows.append(compared(work, runs[work], old.run(words(10_000))))
    show("Whole commands", rows)
    stages = ["Starting", *dict.fromkeys(STAGES.values())]
    seconds = [
        {"Work": work, **{stage: run.stages.get(stage, float("nan")) for stage in stages}}
        | {"Of all this, imports": run.import_seconds}
        for work, run in runs.items()
    ]
    show("Where a command's seconds go", seconds)


if __name__ == "__main__":
    main(sys.argv[1:] or ["detect", "rare", "score", "growth"])
