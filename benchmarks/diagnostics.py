"""How often the checks cry wolf, how small a fault they find, and the earthquakes' states."""

import argparse

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import rarecast as rc
from benchmarks.common import SHARED, show
from rarecast.inference.diagnostics.convergence import convergence_checks
from rarecast.inference.diagnostics.differences import differences
from rarecast.inference.samplers.chains import as_tree

CHAINS, DRAWS, PARAMETERS = 4, 1000, 8
CORRELATION = 0.6  # 4,000 draws are then worth 1,000


def tree(draws):
    return as_tree({"x": draws}, dims={}, coords={})


def healthy(rng):
    """Stationary autoregressive chains whose target is a standard normal."""
    noise = rng.normal(size=(CHAINS, DRAWS, PARAMETERS))
    noise[:, 1:] *= np.sqrt(1 - CORRELATION**2)
    return lfilter([1], [1, -CORRELATION], noise, axis=1)


def samplers_differ(rng, shift):
    ours, theirs = healthy(rng), healthy(rng)
    theirs[:, :, 0] += shift
    pair = {"ours": ours, "theirs": theirs}
    table = differences({name: tree(x)["posterior"].to_dataset() for name, x in pair.items()})
    return table["differs"].any()


def diagnosis_fails(rng, shift):
    draws = healthy(rng)
    draws[0, :, 0] += shift
    return any(check.status == "failed" for check in convergence_checks(tree(draws)))


def alarms(runs):
    rng, rows = np.random.default_rng(0), []
    for shift, count in {0: runs, 0.1: runs // 8, 0.25: runs // 8, 0.5: runs // 8}.items():
        rows.append(
            {
                "shift, in sds": shift,
                "runs": count,
                "samplers differ": sum(samplers_differ(rng, shift) for _ in range(count)),
                "diagnosis fails": sum(diagnosis_fails(rng, shift) for _ in range(count)),
            }
        )
    return pd.DataFrame(rows).astype(object)


def earthquakes():
    years = pd.read_csv(SHARED / "data/earthquakes.csv")
    series = rc.Sequences.from_frame(years, time="year", value="count")
    found = rc.compare_states(series, 4, emission="poisson", random_seed=1, progressbar=False)
    return found.to_frame()[["elpd_diff", "dse", "verdict"]].rename_axis("states").reset_index()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--only", choices=["alarms", "earthquakes"])
    options = parser.parse_args()
    if options.only != "earthquakes":
        show("Alarms on simulated chains", alarms(options.runs))
    if options.only != "alarms":
        show("One to four Poisson states on the earthquakes", earthquakes())


if __name__ == "__main__":
    main()
