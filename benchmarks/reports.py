"""The size of a report, and the CPU time to make it, from ten thousand rows to a million."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import best_seconds, show

_COSTS = {"pass": {"fraud": "minutes"}, "flag": {"normal": "5 + 0.01 * minutes"}}


def monitoring(entities: int, days: int, fit=None):
    """A fit, made on these simulated calls unless given, and its evaluation on them."""
    truth = rc.HMMFit.from_parameters(
        states=["normal", "fraud"],
        emission="exponential",
        mean=[3, 40],
        transition=[[0.99, 0.01], [0.3, 0.7]],
        initial=[0.97, 0.03],
    )
    rows = np.arange(entities * days)
    frame = pd.DataFrame({"subscriber": rows // days, "day": rows % days, "minutes": 1.0})
    columns = {"entity": "subscriber", "time": "day", "value": "minutes"}
    frame = truth.simulate(rc.Sequences.from_frame(frame, **columns), random_seed=1)
    calls = rc.Sequences.from_frame(frame, **columns)
    if fit is None:
        model = rc.HMM(calls, states=truth.states, emission="exponential", entity_level=False)
        fit = rc.fit(model, random_seed=1, progressbar=False)
    return fit, rc.evaluate(rc.decide(fit.filter(calls), _COSTS), "state")


def table(rows: int):
    """Rare cells among seven skewed keys, under the Dirichlet model."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({key: rng.geometric(0.35, rows) for key in "abcdefg"})
    fit = rc.fit(rc.Dirichlet(rc.Table.from_frame(frame, list(frame))), random_seed=1)
    return rc.rare_cells(fit, population_size=20 * rows)


def measured(name: str, subject) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        seconds = best_seconds(lambda: rc.report(subject, path), repeats=1)
        return {"report": name, "MB": path.stat().st_size / 1e6, "CPU seconds": seconds}


def main() -> None:
    fit, small = monitoring(100, 100)
    results = [measured("100 entities x 100 days", small)]
    for entities, days in (10_000, 100), (1, 1_000_000):
        large = monitoring(entities, days, fit)[1]
        results.append(measured(f"{entities:,} entities x {days:,} days", large))
    for rows in 10_000, 1_000_000:
        cells = table(rows)
        results.append(measured(f"{rows:,} records, {len(cells.fit.table.counts):,} cells", cells))
    show("The size and time of a report", results)


if __name__ == "__main__":
    main()
