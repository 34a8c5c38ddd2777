"""Disclosure risk from a sample, against the population that it was drawn from.

Each sample is fitted at the default settings in a process of its own, and its figures are kept in
`--results`. A run that is stopped goes on where it left off. Delete the folder to start afresh.
"""

import argparse
import json
import math
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import SHARED, peak_gigabytes, show
from rarecast.models.tables.loglinear.coefficients import fit_proportionally, possible_cells
from rarecast.models.tables.loglinear.design import Design

THRESHOLDS = (10, 50)
CALIBRATION_BINS = 10
# As in R's loglin.
IPF_CYCLES = 20


class Population(NamedTuple):
    file: str
    fraction: float
    keys: list[str]
    ordinal: list[str]


ADULT_KEYS = ["sex", "race", "marital", "workclass", "education", "age"]
MORE_KEYS = ["occupation", "relationship", "country", "hours", "income"]
POPULATIONS = {
    "adult": Population("adult", 0.05, ADULT_KEYS, ["age"]),
    "adult-11": Population("adult", 0.05, ADULT_KEYS + MORE_KEYS, ["age", "hours"]),
    "shipments": Population(
        "shipments", 0.1, ["mode", "product_group", "year", "country", "vendor"], ["year"]
    ),
    "flights": Population(
        "flights", 0.01, ["origin", "month", "carrier", "hour", "dest"], ["month", "hour"]
    ),
}


def auc(score: np.ndarray, truth: np.ndarray) -> float:
    """The chance that a true case outranks a false one, ties counting half."""
    ranks, true = pd.Series(score).rank()[truth], truth.sum()
    return float((ranks.mean() - (true + 1) / 2) / (len(truth) - true))


def calibration_error(chance: np.ndarray, truth: np.ndarray) -> float:
    """The gap between mean probability and frequency, over even bins weighted by their cells."""
    bins = (chance * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, chance - truth)).sum() / len(chance))


def draw_sample(population: Population, seed: int) -> tuple[rc.Table, np.ndarray, int]:
    """A simple random sample's table, the true count F of each of its cells, and N."""
    everyone = pd.read_parquet(SHARED / "data" / f"{population.file}.parquet")[population.keys]
    size = round(population.fraction * len(everyone))
    rows = np.random.default_rng(seed).choice(len(everyone), size, replace=False)
    table = rc.Table.from_frame(everyone.iloc[rows], population.keys, ordinal=population.ordinal)
    cell = table.find(table.encode(everyone))
    return table, np.bincount(cell[cell >= 0]), len(everyone)


def two_way_fitted_counts(table: rc.Table) -> np.ndarray:
    """The maximum-likelihood fit of all two-way terms, at the occupied cells."""
    pairs = [(a, b) for a in range(len(table.keys)) for b in range(a)]
    design = Design(table, pairs, smooth=False)
    margins = design.matrix(table.codes).T @ table.counts
    fitted, _ = fit_proportionally(design, lambda: margins, IPF_CYCLES)
    return fitted[table.find(possible_cells(design)) >= 0]


def peers(table: rc.Table, population_size: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """P(F = 1) and E[1/F] of each sample unique, by the methods in common use."""
    unique, fraction = table.counts == 1, table.sample_size / population_size
    # Benedetti and Franconi's negative binomial, which is sdcMicro's individual risk.
    individual = fraction, -fraction / (1 - fraction) * math.log(fraction)
    found = {"individual risk": tuple(np.full(unique.sum(), risk) for risk in individual)}

    fit = rc.fit(rc.Dirichlet(table), draws=1, chains=1, random_seed=0, progressbar=False)
    cells = rc.rare_cells(fit, population_size=population_size).to_frame()[unique]
    found["Dirichlet"] = cells["p_unique"].to_numpy(), cells["match_risk"].to_numpy()

    if table.size <= 2_000_000:
        unsampled = two_way_fitted_counts(table)[unique] * (1 / fraction - 1)
        found["two-way MLE"] = np.exp(-unsampled), -np.expm1(-unsampled) / unsampled
    return found


def measure(name: str, seed: int) -> list[dict[str, object]]:
    """The figures of one sample: a row for the stack, then one for each peer."""
    table, counts, population_size = draw_sample(POPULATIONS[name], seed)
    unique = table.counts == 1
    alone = counts[unique] == 1

    def row(method: str, p_unique: np.ndarray, match_risk: np.ndarray) -> dict[str, object]:
        return {
            "population": name,
            "seed": seed,
            "method": method,
            "uniques": int(unique.sum()),
            "true_tau1": int(alone.sum()),
            "true_tau2": (1 / counts[unique]).sum(),
            "tau1": p_unique.sum(),
            "tau2": match_risk.sum(),
            "auc": auc(p_unique, alone),
        }

    began = time.process_time()
    fit = rc.fit(rc.Stack(table), random_seed=seed, progressbar=False)
    tau1 = rc.disclosure_risk(fit, population_size=population_size).population_uniques
    seconds = time.process_time() - began

    errors = {}
    for threshold in THRESHOLDS:
        cells = rc.rare_cells(fit, population_size=population_size, threshold=threshold).to_frame()
        open_question = table.counts < threshold
        errors[f"F < {threshold}"] = calibration_error(
            cells["p_rare"].to_numpy()[open_question], counts[open_question] < threshold
        )
    ours = row("Stack", *cells.loc[unique, ["p_unique", "match_risk"]].to_numpy().T) | errors
    ours |= {"lower": tau1.lower, "upper": tau1.upper, "problems": fit.diagnose().problems}
    ours |= {"seconds": seconds, "gigabytes": peak_gigabytes()}
    return [ours, *(row(peer, *risks) for peer, risks in peers(table, population_size).items())]


def summarise(runs: pd.DataFrame) -> None:
    runs = runs.assign(
        error1=runs["tau1"] / runs["true_tau1"] - 1,
        error2=runs["tau2"] / runs["true_tau2"] - 1,
        of_uniques=(runs["tau1"] - runs["true_tau1"]) / runs["uniques"],
        covered=runs["true_tau1"].between(runs["lower"], runs["upper"]),
    )
    accuracy = [
        {
            "population": population,
            "method": method,
            "samples": len(own),
            "error of tau1": f"{own['error1'].mean():+.1%}",
            "its mean size": f"{own['error1'].abs().mean():.1%}",
            "as a share of sample uniques": f"{own['of_uniques'].mean():+.1%}",
            "error of tau2": f"{own['error2'].mean():+.1%}",
            "AUC": f"{own['auc'].mean():.3f}",
        }
        for (population, method), own in runs.groupby(["population", "method"], sort=False)
    ]
    show("Mean errors", accuracy)
    trust = [
        {
            "population": population,
            "sample uniques": round(own["uniques"].mean()),
            "true tau1": round(own["true_tau1"].mean()),
            "interval's width": round((own["upper"] - own["lower"]).mean()),
            "covered": f"{own['covered'].sum()} of {len(own)}",
            **{f"calibration, F < {t}": f"{own[f'F < {t}'].mean():.3f}" for t in THRESHOLDS},
            "diagnosis failed": int(own["problems"].map(bool).sum()),
            "CPU seconds": round(own["seconds"].mean()),
            "peak GB": f"{own['gigabytes'].max():.2f}",
        }
        for population, own in runs[runs["method"] == "Stack"].groupby("population", sort=False)
    ]
    show("The stack's intervals, calibration and cost", trust)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--populations", nargs="+", choices=POPULATIONS, default=list(POPULATIONS))
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--results", type=Path, default=Path("build/disclosure"))
    parser.add_argument("--at-most", type=int, help="stop after this many new samples")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)

    files = {
        (name, seed): options.results / f"{name}-{seed}.json"
        for seed in range(options.samples)
        for name in options.populations
    }
    missing = [run for run, file in files.items() if not file.exists()]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for run in missing[: options.at_most]:
            files[run].write_text(json.dumps(pool.submit(measure, *run).result()))
    done = [json.loads(file.read_text()) for file in files.values() if file.exists()]
    summarise(pd.DataFrame([row for rows in done for row in rows]))


if __name__ == "__main__":
    main()
