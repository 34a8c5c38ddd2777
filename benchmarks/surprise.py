"""How well `surprise` finds shipments in which one key has been changed.

A model is fitted to 7,000 random shipments. In 5% of the others, one key takes another row's value.
"""

import argparse

import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import SHARED, show

KEYS = ["mode", "product_group", "year", "country", "vendor"]
FITTED_ROWS = 7_000
SHARE_CHANGED = 0.05


def with_planted_errors(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """The rows, some with one key changed to another row's different value. `changed` names it."""
    planted = rows.reset_index(drop=True).assign(changed="")
    for row in rng.choice(len(rows), round(SHARE_CHANGED * len(rows)), replace=False):
        key = rng.choice(KEYS)
        others = rows[key][rows[key] != rows[key].iloc[row]]
        planted.loc[row, [key, "changed"]] = others.iloc[rng.integers(len(others))], key
    return planted


def average_precision(score: pd.Series, truth: pd.Series) -> float:
    """The precision at each distinct score, weighted by the recall that it adds."""
    by_score = truth.groupby(-score).agg(["sum", "size"])
    precision = by_score["sum"].cumsum() / by_score["size"].cumsum()
    return float(precision @ by_score["sum"] / truth.sum())


def one_split(shipments: pd.DataFrame, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    shuffled = shipments.iloc[rng.permutation(len(shipments))]
    table = rc.Table.from_frame(shuffled[:FITTED_ROWS], KEYS, ordinal="year")
    new = with_planted_errors(shuffled[FITTED_ROWS:], rng)
    counts = new.astype(object).merge(table.to_frame().astype(object), how="left")["sample_count"]
    changed = new["changed"] != ""
    figures = {
        "Average precision of raw counts": average_precision(
            -counts.astype(float).fillna(0), changed
        )
    }
    for model in (rc.Dirichlet, rc.Stack):
        cells = rc.rare_cells(rc.fit(model(table), random_seed=seed, progressbar=False))
        scored = cells.records(new)
        figures[f"Average precision of {model.__name__}"] = average_precision(
            scored["surprise"], changed
        )
    explained = scored[changed & scored["reason"].str.startswith("surprising")]
    return figures | {
        "Reasons that name the changed key": np.mean(
            [f"{r.changed}=" in r.reason for r in explained.itertuples()]
        ),
        # If leaving a row out works, fitted rows are as often surprising as sound new ones.
        "Sound new rows called surprising": (scored["surprise"][~changed] >= 1).mean(),
        "Fitted rows called surprising": (cells.records()["surprise"] >= 1).mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=3)
    shipments = pd.read_parquet(SHARED / "data" / "shipments.parquet")[KEYS]
    results = pd.DataFrame(one_split(shipments, s) for s in range(parser.parse_args().splits))
    means = results.mean().rename_axis("Measure").reset_index(name=f"Mean of {len(results)} splits")
    show("Finding changed shipments", means)


if __name__ == "__main__":
    main()
