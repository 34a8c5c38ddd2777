"""Small tables and quick fits that the tests of table decisions share."""

import numpy as np
import pandas as pd
import xarray as xr

import rarecast as rc

KEYS = ["region", "product", "size"]


def orders(records=300, seed=0):
    """Rows in which the product mostly follows the region."""
    rng = np.random.default_rng(seed)
    region = rng.choice(5, records, p=[0.4, 0.3, 0.15, 0.1, 0.05])
    product = np.where(rng.random(records) < 0.8, region, rng.integers(6, size=records))
    return pd.DataFrame(
        {
            "region": np.array(list("NESWC"))[region],
            "product": [f"p{i}" for i in product],
            "size": rng.geometric(0.4, records).clip(max=6),
        }
    )


def exact_fit(table, prior="trybula", draws=10):
    model = rc.Dirichlet(table, prior=prior)
    return rc.fit(model, draws=draws, chains=2, random_seed=1, progressbar=False)


def stacked_fit(table, _=None):
    return rc.fit(rc.Stack(table), draws=30, tune=30, chains=2, random_seed=1, progressbar=False)


def dense_counts(table):
    counts = np.zeros(table.shape)
    counts[tuple(table.codes.T)] = table.counts
    return counts


def fit_from(shares, table):
    """A fit around draws of shape (draw, *table.shape)."""
    dims = ["chain", "draw", *(f"axis_{i}" for i in range(shares.ndim - 1))]
    posterior = xr.Dataset({"p": (dims, shares[None])})
    return rc.TableFit.from_idata(xr.DataTree.from_dict({"posterior": posterior}), table)


def drawn_fit(table, alpha, draws=1000, seed=0):
    """The Dirichlet posterior again, but known only through NumPy's draws of it."""
    concentration = dense_counts(table).ravel() + alpha
    return fit_from(np.random.default_rng(seed).dirichlet(concentration, draws), table)
