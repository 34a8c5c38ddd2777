"""The experiment of Jones, "Posterior Distributions for Rare Events".

Simulate a Dirichlet population, sample it, fit the complete log-linear model by Bayesian IPF, and
describe the posterior of the minimum count. The paper gives neither its table nor its population's
Dirichlet parameter. Its cells are numbered up to 374, so there are 400 here, with parameter 1/2.

`--figure PATH` also saves the minimum-count figure.
"""

import argparse

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import rarecast as rc
from benchmarks.common import show

POPULATION_SIZE = 2_000_000
SAMPLE_SIZES = (1_000, 10_000)
THRESHOLD = 50
BURN_IN, ITERATIONS = 500, 10_000
PRIORS = ("tiny", "lidstone", "trybula")
LEVELS = {"a": range(4), "b": range(4), "c": range(5), "d": range(5)}
KEYS = list(LEVELS)
SET_SIZE = 5


def simulate(sample_size: int, seed: int = 0, concentration: float = 0.5) -> pd.DataFrame:
    """Steps 1 and 2: one row a cell, with its `population` count and its `sample` count."""
    rng = np.random.default_rng(seed)
    cells = pd.MultiIndex.from_product(LEVELS.values(), names=KEYS).to_frame(index=False)
    population = rng.multinomial(POPULATION_SIZE, rng.dirichlet([concentration] * len(cells)))
    sample = rng.multivariate_hypergeometric(population, sample_size)
    return cells.assign(population=population, sample=sample)


def posterior(cells: pd.DataFrame, prior: str | float, *, by_ipf: bool = False):
    """Step 3: the rare cells under the complete model, in closed form or as the paper draws it."""
    table = rc.Table.from_frame(cells, KEYS, count="sample", levels=LEVELS)
    model, options = rc.Dirichlet(table, prior=prior), {"draws": 1}
    if by_ipf:
        model = rc.LogLinear(table, terms=len(KEYS), prior=prior)
        options = {"method": "gibbs", "tune": BURN_IN, "draws": ITERATIONS}
    fit = rc.fit(model, chains=1, random_seed=1, progressbar=False, **options)
    return rc.rare_cells(fit, population_size=POPULATION_SIZE, threshold=THRESHOLD)


def risk_sets(cells: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The paper's two sets of sample uniques, and truly rare cells that the sample missed."""
    uniques = cells[cells["sample"] == 1].sort_values("population")
    missed = cells[(cells["sample"] == 0) & cells["population"].between(1, THRESHOLD - 1)]
    return {
        "commonest sample uniques": uniques.tail(SET_SIZE),
        "rarest sample uniques": uniques.head(SET_SIZE),
        "rare sampling zeros": missed.head(SET_SIZE),
    }


def skewness_table(cells: pd.DataFrame, drawn: dict) -> pd.DataFrame:
    """The paper's Table 1: the skewness of N p under two constants, for each cell of each set."""
    chosen = pd.concat(risk_sets(cells), names=["set", "cell"])
    table = chosen[["population", "sample"]].copy()
    for prior, result in drawn.items():
        table[f"{prior}, exact"] = posterior(cells, prior).query(chosen)["skewness"].to_numpy()
        table[f"{prior}, IPF"] = [
            stats.skew(result.minimum(chosen[i : i + 1], expected=True, draws=ITERATIONS))
            for i in range(len(chosen))
        ]
    return table.reset_index()


def minimum_counts(cells: pd.DataFrame, result) -> pd.DataFrame:
    """Step 4: draws of min(N p), one column a set of cells."""
    return pd.DataFrame(
        {
            name: result.minimum(chosen, expected=True, draws=ITERATIONS).to_numpy()
            for name, chosen in risk_sets(cells).items()
        }
    )


def describe_minima(cells: pd.DataFrame, minima: pd.DataFrame) -> pd.DataFrame:
    truth = {name: chosen["population"].min() for name, chosen in risk_sets(cells).items()}
    summary = {
        "true minimum": pd.Series(truth),
        "5% quantile": minima.quantile(0.05),
        "median": minima.median(),
        "skewness": minima.skew(),
        f"P(min < {THRESHOLD})": (minima < THRESHOLD).mean(),
    }
    return pd.DataFrame(summary).rename_axis("set").reset_index()


def minimum_by_set_size(cells: pd.DataFrame) -> pd.DataFrame:
    """The 5% quantile of min(N p) over ever more sample uniques, under Trybula's constant."""
    result, uniques = posterior(cells, "trybula"), cells[cells["sample"] == 1]
    quantiles = {
        size: float(result.minimum(uniques[:size], expected=True, draws=200_000).quantile(0.05))
        for size in (1, 2, 4, 8, 16)
    }
    return pd.DataFrame({"cells in the set": list(quantiles), "5% quantile": quantiles.values()})


def minimum_count_figure(cells: pd.DataFrame, minima: pd.DataFrame) -> Figure:
    """The paper's Figure 1: the posterior of min(N p) in its two sets, with the truth marked."""
    sets = list(risk_sets(cells).items())[:2]
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    edges = np.linspace(0, minima[sets[0][0]].quantile(0.995), 50)
    for axes, (name, chosen) in zip(figure.subplots(1, 2, sharey=True), sets, strict=True):
        axes.hist(minima[name], edges, color="#4477aa")
        axes.axvline(THRESHOLD, color="black", linestyle="--", label=f"threshold {THRESHOLD}")
        axes.set(
            title=f"{name.capitalize()}: true minimum {chosen['population'].min():,}",
            xlabel="min(N p)",
        )
        axes.title.set_fontsize(10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    figure.axes[0].set_ylabel("draws")
    return figure


def flattening_sensitivity(sample_size: int, populations: int = 20) -> pd.DataFrame:
    """For each constant, the test of every cell against the truth, pooled over populations."""
    rows = []
    for prior in (*PRIORS, 0.5):
        simulated = (simulate(sample_size, seed) for seed in range(populations))
        cells = pd.concat(c.join(posterior(c, prior).query(c)["p_rare"]) for c in simulated)
        rare, empty, alone = (
            cells["population"] < THRESHOLD,
            *(cells["sample"] == f for f in (0, 1)),
        )
        rows.append(
            {
                "n": sample_size,
                "constant": prior,
                "p_rare, zeros": cells["p_rare"][empty].mean(),
                "truly rare, zeros": rare[empty].mean(),
                "p_rare, uniques": cells["p_rare"][alone].mean(),
                "truly rare, uniques": rare[alone].mean(),
            }
        )
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure")
    path = parser.parse_args().figure
    for sample_size in SAMPLE_SIZES:
        cells = simulate(sample_size)
        drawn = {prior: posterior(cells, prior, by_ipf=True) for prior in ("lidstone", "trybula")}
        minima = minimum_counts(cells, drawn["trybula"])
        show(f"Skewness of N p, n = {sample_size:,}", skewness_table(cells, drawn))
        show(f"The minimum of N p, n = {sample_size:,}", describe_minima(cells, minima))
        show(f"The minimum by size of set, n = {sample_size:,}", minimum_by_set_size(cells))
    if path:
        minimum_count_figure(cells, minima).savefig(path, dpi=110)
    show("The test by flattening constant", pd.concat(map(flattening_sensitivity, SAMPLE_SIZES)))


if __name__ == "__main__":
    main()
