"""One sweep of Bayesian IPF against one cycle of R's `loglin`, on all two-way terms of a table.

The table is a 5% sample of Adult over all the levels of six keys: 745,920 cells. The answers are
checked first: R and rarecast must reach the same fitted counts after the same cycles of IPF.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import rarecast as rc
from benchmarks.common import best_seconds, show
from rarecast.inference.tables.samplers.chains import TableGibbs
from rarecast.models.tables.loglinear.coefficients import fit_proportionally

KEYS = ["sex", "race", "marital", "workclass", "education", "age"]
SWEEPS = 50
CYCLES = 10

# The time of a cycle is a difference of two runs, which leaves out the setting up.
LOGLIN = """
arguments <- commandArgs(TRUE)
shape <- as.integer(arguments[-(1:2)])
counts <- array(readBin(arguments[1], "double", prod(shape)), shape)
pairs <- combn(length(shape), 2, simplify = FALSE)
run <- function(n) suppressWarnings(
  loglin(counts, pairs, fit = TRUE, iter = n, eps = 1e-300, print = FALSE))
seconds <- function(n) min(replicate(2, sum(system.time(run(n))[1:2])))
cycles <- as.integer(arguments[2])
cat((seconds(cycles) - seconds(1)) / (cycles - 1))
writeBin(as.vector(run(cycles)$fit), arguments[1])
"""


def adult_table() -> rc.Table:
    census = rc.datasets.adult()
    weight = np.zeros(len(census))
    weight[np.random.default_rng(0).choice(len(census), len(census) // 20, replace=False)] = 1
    return rc.Table.from_frame(census.assign(n=weight), KEYS, ordinal="age", count="n")


def loglin(table: rc.Table) -> tuple[float, np.ndarray]:
    """The CPU seconds of a cycle in R, and the fitted counts in the order of the table's cells."""
    counts = np.zeros(table.shape)
    counts[tuple(table.codes.T)] = table.counts
    with tempfile.TemporaryDirectory() as folder:
        script, cells = Path(folder, "loglin.R"), Path(folder, "cells")
        script.write_text(LOGLIN)
        counts.ravel(order="F").tofile(cells)
        command = ["Rscript", script, cells, *map(str, (CYCLES, *table.shape))]
        seconds = float(subprocess.run(command, check=True, capture_output=True).stdout)
        return seconds, np.fromfile(cells).reshape(table.shape, order="F").ravel()


def sweep_seconds(model: rc.LogLinear) -> float:
    chain = TableGibbs(model, np.random.default_rng(0))
    return best_seconds(lambda: [chain.sweep() for _ in range(SWEEPS)]) / SWEEPS


def main() -> None:
    table = adult_table()
    models = {
        "flattening constant": rc.LogLinear(table, prior="trybula"),
        "learned shrinkage, age smoothed": rc.LogLinear(table, clumps=False),
        "the same with clumps (the default)": rc.LogLinear(table),
    }
    with threadpool_limits(1):
        seconds = {name: sweep_seconds(model) for name, model in models.items()}
    rows = [{"sweep": name, "CPU ms": 1000 * value} for name, value in seconds.items()]
    if shutil.which("Rscript") is None:
        print("R is not installed, so there is nothing to compare with.")
    else:
        cycle, fitted = loglin(table)
        design = models["flattening constant"].design
        ours, _ = fit_proportionally(design, lambda: design.observed, CYCLES)
        print(
            f"Largest gap in a fitted count after {CYCLES} cycles: {abs(ours - fitted).max():.2g}"
        )
        np.testing.assert_allclose(ours, fitted, atol=0.01)
        rows = [row | {"times faster": 1000 * cycle / row["CPU ms"]} for row in rows]
        rows.append({"sweep": "one cycle of R's loglin", "CPU ms": 1000 * cycle, "times faster": 1})
    show(f"One pass over {table.size:,} cells", rows)


if __name__ == "__main__":
    main()
