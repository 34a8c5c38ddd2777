"""The library's main jobs beside the release, in CPU seconds, so that none grows slower unseen.

Each version works in a process of its own, and they take turns. The jobs use public names alone.
Give words from their names to run only some.
"""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.common import ROOT, SHARED, released, show

QUIET = {"random_seed": 1, "progressbar": False}


def gradient(rc, folder, case):
    return peers.rarecast(case)


def monitoring(rc, folder, job, case):
    who, day = np.divmod(np.arange(case.values.size), case.steps)
    frame = pd.DataFrame({"who": who, "day": day, "x": case.values.ravel()})
    sequences = rc.Sequences.from_frame(frame, entity="who", time="day", value="x")
    model = partial(rc.HMM, sequences, emission="exponential", entity_level=False)
    if job == "fit":
        return lambda: rc.fit(model(), **QUIET)
    fit = rc.fit(model(), **QUIET)
    if job == "decide":
        return lambda: rc.decide(fit.filter(sequences, draws=20)).to_frame()
    return partial(rc.report, rc.decide(fit.filter(sequences)), folder / "report.html")


def table_fit(rc, folder, model):
    from benchmarks.table_decisions import SIX_KEYS

    sample = rc.datasets.adult().sample(frac=0.05, random_state=1)
    table = rc.Table.from_frame(sample, SIX_KEYS, ordinal="age")
    return lambda: rc.rare_cells(rc.fit(getattr(rc, model)(table), **QUIET)).to_frame()


def table_decisions(rc, folder):
    from benchmarks.table_decisions import SIX_KEYS, census, seconds_by_step

    return partial(seconds_by_step, census(1_000_000), SIX_KEYS)


def table_report(rc, folder):
    from benchmarks.reports import table

    return partial(rc.report, table(100_000), folder / "report.html")


def surprise(rc, folder):
    from benchmarks.surprise import FITTED_ROWS, KEYS

    rows = pd.read_parquet(SHARED / "data/shipments.parquet")[KEYS].sample(frac=1, random_state=1)
    fit = rc.fit(rc.Stack(rc.Table.from_frame(rows[:FITTED_ROWS], KEYS, ordinal="year")), **QUIET)
    return lambda: rc.rare_cells(fit).records(rows[FITTED_ROWS:])


def reading(rc, folder, form):
    rows = pd.concat([pd.read_parquet(SHARED / "data/calls.parquet")] * 10)
    getattr(rows, f"to_{form}")(path := folder / f"calls.{form}", index=False)
    return partial(rc.read, path, labels="subscriber", times="day", numbers="minutes")


def jobs():
    from benchmarks.kernel import CASES

    paper = CASES["the paper's model"]
    for case in CASES.values():
        assert case.values.size  # simulated here, so that both versions get the same values
    return {f"gradient, {name}": (gradient, case) for name, case in CASES.items()} | {
        "HMM fit, a million rows": (monitoring, "fit", paper),
        "filter 20 draws and decide": (monitoring, "decide", paper),
        "monitoring report": (monitoring, "report", paper),
        "`LogLinear` and its cells, 5% of Adult": (table_fit, "LogLinear"),
        "`Stack` and its cells, 5% of Adult": (table_fit, "Stack"),
        "table decisions, a million records": (table_decisions,),
        "table report": (table_report,),
        "surprise of new shipments": (surprise,),
        "read CSV": (reading, "csv"),
        "read Parquet": (reading, "parquet"),
    }


@cache
def prepared(source, folder, make, *arguments):
    import rarecast as rc

    assert Path(rc.__file__).is_relative_to(source)
    (work := make(rc, folder, *arguments))()  # which compiles
    return work


def seconds(*job):
    """The least CPU time of as many runs as fit in half a second."""
    work, times = prepared(*job), []
    while sum(times) < 0.5:
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def look_first_in(source):
    sys.path.insert(0, str(source))


def main(words):
    rows, sources = [], (ROOT, released())
    for name, job in jobs().items():
        if words and not any(word in name for word in words):
            continue
        pools = [ProcessPoolExecutor(1, get_context("spawn"), look_first_in, [s]) for s in sources]
        with tempfile.TemporaryDirectory() as folder, pools[0], pools[1]:
            turns = [
                pool.submit(seconds, source, Path(folder), *job).result()
                for pool, source in [*zip(pools, sources, strict=True)] * 3
            ]
        now, then = np.reshape(turns, (-1, 2)).min(axis=0).tolist()
        rows.append({"Job": name, "Now": now, "The release": then, "Times as fast": then / now})
    show("CPU seconds beside the release", rows)


if __name__ == "__main__":
    main(sys.argv[1:])
