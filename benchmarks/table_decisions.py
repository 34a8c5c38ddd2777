"""CPU time of each decision about a table of a million records, under the Dirichlet model."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import peak_gigabytes, show

RECORDS = 1_000_000
SIX_KEYS = ["sex", "race", "marital", "workclass", "education", "age"]
ELEVEN_KEYS = [*SIX_KEYS, "occupation", "relationship", "hours", "country", "income"]


def census(records: int, seed: int = 0) -> pd.DataFrame:
    """Adult resampled, with a fifth of each column from other rows, so that cells multiply."""
    adult, rng = rc.datasets.adult(), np.random.default_rng(seed)
    own = rng.integers(len(adult), size=records)
    columns = {}
    for key in ELEVEN_KEYS:
        rows = np.where(rng.random(records) < 0.2, rng.permutation(own), own)
        columns[key] = adult[key].take(rows).reset_index(drop=True)
    return pd.DataFrame(columns)


def seconds_by_step(rows: pd.DataFrame, keys: list[str]) -> dict[str, object]:
    times: dict[str, object] = {}

    def timed[T](name: str, work: Callable[[], T]) -> T:
        began = time.process_time()
        result = work()
        times[name] = round(time.process_time() - began, 1)
        return result

    table = timed("Table", lambda: rc.Table.from_frame(rows, keys, ordinal="age"))
    fit = timed("fit", lambda: rc.fit(rc.Dirichlet(table), random_seed=1, progressbar=False))
    cells = rc.rare_cells(fit, population_size=2 * len(rows))
    timed("rare_cells", cells.to_frame)
    timed("records", cells.records)
    risk = timed("disclosure_risk", lambda: rc.disclosure_risk(fit, population_size=2 * len(rows)))
    timed("by_key", risk.by_key)
    timed("suda", risk.suda)
    return {"keys": len(keys), "occupied cells": len(table.counts), **times}


def main() -> None:
    rows = census(RECORDS)
    seconds_by_step(rows[:1000], SIX_KEYS)
    results = [
        seconds_by_step(rows, keys) | {"peak GB": peak_gigabytes()}
        for keys in (SIX_KEYS, ELEVEN_KEYS)
    ]
    show(f"CPU seconds on {RECORDS:,} records", results)


if __name__ == "__main__":
    main()
