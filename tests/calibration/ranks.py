"""Simulation-based calibration (Talts et al., 2018).

Draw parameters from the prior, data from the model, and then the posterior. If the sampler is
right, the parameters' rank among their posterior draws is uniform:

    def trial(rng):
        truth = {"rate": rng.gamma(2.0)}
        return truth, sample(simulate(truth, rng))   # a DataTree, or (chain, draw, ...) arrays

    assert_calibrated(trial, replications=40)

RARECAST_CALIBRATE=full multiplies the replications by ten.
"""

import os

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

FULL = os.environ.get("RARECAST_CALIBRATE") == "full"
FALSE_ALARMS = 0.002
THINNED = 50


def scaled(replications):
    return replications * (10 if FULL else 1)


def relative_ranks(truth, draws, rng, thinned=THINNED):
    """Each scalar's rank among evenly thinned draws, spread so as to be uniform on (0, 1).

    Ties are broken at random, so discrete and constant quantities are uniform too.
    """
    truth, draws = np.ravel(truth), np.asarray(draws)
    draws = draws.reshape(draws.shape[0] * draws.shape[1], truth.size)
    assert not np.isnan(draws).any() and not np.isnan(truth).any(), "NaN cannot be ranked"
    kept = draws[np.unique(np.linspace(0, len(draws) - 1, thinned).astype(int))]
    tied = np.isclose(kept, truth, rtol=1e-12, atol=0)
    below = ((kept < truth) & ~tied).sum(axis=0)
    return (below + rng.random(truth.size) * (tied.sum(axis=0) + 1)) / (len(kept) + 1)


def collect_ranks(trial, replications, *, seed=0, thinned=THINNED):
    """One row a replication, and one column for each scalar that `trial` gives a truth for."""
    rows = []
    for rng in np.random.default_rng(seed).spawn(scaled(replications)):
        truth, posterior = trial(rng)
        if isinstance(posterior, xr.DataTree):
            posterior = posterior["posterior"]
        rows.append(
            {
                f"{name}[{i}]": rank
                for name, value in truth.items()
                for i, rank in enumerate(relative_ranks(value, posterior[name], rng, thinned))
            }
        )
    return pd.DataFrame(rows)


def uniformity(ranks):
    """Exact p-values for each column: of a shift, of a wrong spread, and of any other shape."""
    z, n = stats.norm.ppf(ranks), len(ranks)
    spread = stats.chi2.cdf((z**2).sum(axis=0), n)
    tests = {
        "shift": 2 * stats.norm.sf(np.abs(z.sum(axis=0)) / np.sqrt(n)),
        "spread": 2 * np.minimum(spread, 1 - spread),
        "shape": stats.ks_1samp(ranks.to_numpy(), stats.uniform.cdf, axis=0).pvalue,
    }
    return pd.DataFrame(tests, ranks.columns)


def assert_uniform(ranks):
    """Fail if any column is not uniform. A right sampler fails once in 500 runs, or less."""
    assert ranks.size and ranks.notna().all(axis=None), "every replication must rank everything"
    p_values = uniformity(ranks)
    failing = p_values[p_values.min(axis=1) < FALSE_ALARMS / p_values.size]
    assert failing.empty, f"Not uniform over {len(ranks)} replications. P-values:\n{failing}"


def assert_calibrated(trial, replications, **options):
    assert_uniform(collect_ranks(trial, replications, **options))
