"""Disclosure risk from a sample, against the population that it was drawn from.

Each sample is fitted at the default settings. The fits are kept in build/disclosure, where other
benchmarks find them, so delete that folder after a change to the models.
"""

import argparse
import math
import time
from typing import NamedTuple

import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import ROOT, SHARED, show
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


def everyone_in(name: str) -> pd.DataFrame:
    """The whole of a population."""
    return pd.read_parquet(SHARED / "data" / f"{POPULATIONS[name].file}.parquet")


def cached_fit(label: str, table: rc.Table, seed: int) -> rc.TableFit:
    """The default fit, with the CPU seconds that it took in its settings."""
    path = ROOT / "build" / "disclosure" / f"{label}-{seed}.nc"
    if not path.exists():
        began = time.process_time()
        fit = rc.fit(rc.Stack(table), random_seed=seed, progressbar=False)
        fit.settings["seconds"] = time.process_time() - began
        path.parent.mkdir(parents=True, exist_ok=True)
        fit.save(path)
    return rc.load(path)


def fitted(name: str, fraction: float, seed: int) -> tuple[rc.TableFit, pd.DataFrame, pd.DataFrame]:
    """The fit of a simple random sample, that sample, and its population."""
    _, _, keys, ordinal = POPULATIONS[name]
    everyone = everyone_in(name)[keys]
    size = round(fraction * len(everyone))
    sample = everyone.iloc[np.random.default_rng(seed).choice(len(everyone), size, replace=False)]
    table = rc.Table.from_frame(sample, keys, ordinal=ordinal)
    return cached_fit(f"{name}-{fraction:g}", table, seed), sample, everyone


def true_counts(table: rc.Table, everyone: pd.DataFrame) -> np.ndarray:
    """The population's count F in each occupied cell."""
    cell = table.find(table.encode(everyone))
    return np.bincount(cell[cell >= 0])


def sampling_chances(adult: pd.DataFrame, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Each person's chance of being sampled, under designs whose weights are not equal."""
    leaning = 0.02 * (adult["age"] - adult["hours"]) + 0.5 * (adult["sex"] == "Female")
    rich = adult["income"] == adult["income"].value_counts().idxmin()
    return {
        "strata on a key": np.where(adult["race"] == "White", 0.03, 0.2),
        "a small region sampled at 80%": np.where(rng.random(len(adult)) < 0.025, 0.8, 0.025),
        "strata on income, which is no key": np.where(rich, 0.15, 0.02),
        "continuous weights": np.exp(rng.normal(leaning - 3.3, 0.6)).clip(max=1),
    }


def measure_weighted(seed: int) -> list[dict[str, object]]:
    """The figures of one sample of Adult under each design, with exact weights."""
    everyone, rng, rows = everyone_in("adult"), np.random.default_rng(seed), []
    for number, (design, chance) in enumerate(sampling_chances(everyone, rng).items()):
        sample = everyone.assign(weight=1 / chance)[rng.random(len(everyone)) < chance]
        table = rc.Table.from_frame(sample, ADULT_KEYS, ordinal="age", weight="weight")
        fit, counts = cached_fit(f"weighted{number}", table, seed), true_counts(table, everyone)
        tau1, truth = rc.disclosure_risk(fit).population_uniques, (counts == 1).sum()
        flagged = rc.rare_cells(fit, fdr=0.05).to_frame()["is_rare"].to_numpy()
        rows.append(
            {
                "design": design,
                "error": tau1.mean / truth - 1,
                "covered": tau1.lower <= truth <= tau1.upper,
                "false": (counts[flagged] >= 5).mean(),
            }
        )
    return rows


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
    fit, _, everyone = fitted(name, POPULATIONS[name].fraction, seed)
    table, counts, population_size = fit.table, true_counts(fit.table, everyone), len(everyone)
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

    tau1 = rc.disclosure_risk(fit, population_size=population_size).population_uniques
    errors = {}
    for threshold in THRESHOLDS:
        cells = rc.rare_cells(fit, population_size=population_size, threshold=threshold).to_frame()
        open_question = table.counts < threshold
        errors[f"F < {threshold}"] = calibration_error(
            cells["p_rare"].to_numpy()[open_question], counts[open_question] < threshold
        )
    ours = row("Stack", *cells.loc[unique, ["p_unique", "match_risk"]].to_numpy().T) | errors
    ours |= {"lower": tau1.lower, "upper": tau1.upper, "problems": fit.diagnose().problems}
    ours |= {"seconds": fit.settings["seconds"]}
    return [ours, *(row(peer, *risks) for peer, risks in peers(table, population_size).items())]


def summarise(runs: pd.DataFrame) -> None:
    runs = runs.assign(
        error1=runs["tau1"] / runs["true_tau1"] - 1,
        error2=runs["tau2"] / runs["true_tau2"] - 1,
        covered=runs["true_tau1"].between(runs["lower"], runs["upper"]),
    )
    accuracy = [
        {
            "population": population,
            "method": method,
            "samples": len(own),
            "mean error of tau1": f"{own['error1'].mean():+.1%}",
            "mean absolute error": f"{own['error1'].abs().mean():.1%}",
            "of tau2": f"{own['error2'].mean():+.1%}",
            "AUC": f"{own['auc'].mean():.3f}",
        }
        for (population, method), own in runs.groupby(["population", "method"], sort=False)
    ]
    show("Errors of disclosure risk", accuracy)
    trust = [
        {
            "population": population,
            "sample uniques": round(own["uniques"].mean()),
            "true tau1": round(own["true_tau1"].mean()),
            "interval's width": round((own["upper"] - own["lower"]).mean()),
            "covered": f"{own['covered'].sum()} of {len(own)}",
            **{f"calibration, F < {t}": f"{own[f'F < {t}'].mean():.3f}" for t in THRESHOLDS},
            "diagnosis failed": int(own["problems"].map(bool).sum()),
            "CPU seconds to fit": round(own["seconds"].mean()),
        }
        for population, own in runs[runs["method"] == "Stack"].groupby("population", sort=False)
    ]
    show("The stack's intervals, calibration and cost", trust)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--populations", nargs="+", choices=POPULATIONS, default=list(POPULATIONS))
    parser.add_argument("--samples", type=int, default=5)
    options = parser.parse_args()
    seeds = range(options.samples)
    runs = [row for name in options.populations for seed in seeds for row in measure(name, seed)]
    summarise(pd.DataFrame(runs))
    if "adult" in options.populations:
        weighted = pd.DataFrame([row for seed in seeds for row in measure_weighted(seed)])
        rows = [
            {
                "design": design,
                "mean error of tau1": f"{own['error'].mean():+.1%}",
                "worst": f"{max(own['error'], key=abs):+.1%}",
                "covered": f"{own['covered'].sum()} of {len(own)}",
                "flagged cells that are false": f"{own['false'].mean():.1%}",
                "at worst": f"{own['false'].max():.1%}",
            }
            for design, own in weighted.groupby("design", sort=False)
        ]
        show("Disclosure risk under survey weights", rows)


if __name__ == "__main__":
    main()
