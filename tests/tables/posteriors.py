"""Small tables, and the comparisons of posteriors that the tests of table models share."""

from itertools import product
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from scipy import stats

import rarecast as rc
from rarecast.inference.diagnostics.differences import differences
from rarecast.inference.sampling import sampler_for
from rarecast.inference.tables.population.remainder import Cells
from rarecast.models.tables.data.cells import every_cell

# Graphs that are evaluated a few times are not worth compiling.
UNCOMPILED = {"mode": "FAST_COMPILE"}
FALSE_ALARMS = 0.002
REFERENCE = Path(__file__).parents[1] / "reference"
# Sex, region and an ordinal age, with empty cells, uniques and a few crowded cells.
SPARSE = np.array(
    [
        [[9, 4, 1, 0], [2, 0, 1, 0], [0, 0, 0, 1]],
        [[1, 3, 6, 2], [0, 1, 0, 5], [0, 1, 0, 0]],
    ]
)


def table_of(counts, **options):
    """A dense array as a table with the keys a, b, ..., whose levels are the array's indices."""
    counts = np.asarray(counts)
    levels = {key: range(size) for key, size in zip("abcdefgh", counts.shape, strict=False)}
    frame = pd.DataFrame(product(*levels.values()), columns=list(levels))
    return rc.Table.from_frame(
        frame.assign(n=counts.ravel()), list(levels), count="n", levels=levels, **options
    )


def quick_fit(model, **options):
    defaults = {"draws": 40, "tune": 40, "chains": 2, "random_seed": 1, "progressbar": False}
    return rc.fit(model, **defaults | options)


def sampled(model, method, draws=None, tune=None):
    """A sampler's own draws, with nothing thinned or extended."""
    draws = draws or {"nuts": 500, "gibbs": 1000}[method]
    tune = tune or (400 if method == "nuts" else 100)
    return sampler_for(model, method)(model, draws=draws, tune=tune, chains=4, random_seed=1)


def all_cells(table):
    codes = every_cell(table.shape)
    return Cells.of(table, codes=codes[~table.impossible(codes)])


def shares(fit):
    """Draws of the share of every possible cell, shape (chain, draw, cell)."""
    cells, draws = all_cells(fit.table), np.arange(fit.draw_count)
    drawn = fit.cell_probabilities(cells, draws, np.random.default_rng(0))
    return drawn.T.reshape(fit.idata["posterior"].sizes["chain"], -1, len(cells))


def assert_means(draws, expected, reference_error=0.0):
    """Draws of shape (chain, draw, ...) have these means, within Monte Carlo error."""
    draws = np.reshape(draws, (*np.shape(draws)[:2], -1))
    scale = draws.std(axis=(0, 1))
    error = scale * [az.mcse(column) for column in np.moveaxis(draws / scale, 2, 0)]
    assert (error < 0.15 * scale).all(), "too few effective draws to tell"
    z = (draws.mean(axis=(0, 1)) - np.ravel(expected)) / np.hypot(error, reference_error)
    assert np.abs(z).max() < stats.norm.isf(FALSE_ALARMS / 2 / z.size), z.round(1)


def assert_same_posterior(model, nuts, gibbs):
    """Both have the variables of the PyMC model, with the same means and tails."""
    posteriors = {"nuts": nuts["posterior"].to_dataset(), "gibbs": gibbs["posterior"].to_dataset()}
    declared = model.pymc_model
    names = {variable.name for variable in (*declared.free_RVs, *declared.deterministics)}
    assert set(posteriors["nuts"]) == set(posteriors["gibbs"]) == names
    for name in names:
        ours, theirs = (posterior[name][0, 0] for posterior in posteriors.values())
        assert ours.dims == theirs.dims
        assert all(list(ours[dim].values) == list(theirs[dim].values) for dim in ours.dims)

    # A factor or a log probability may have no mean to speak of, and its rank always has.
    ranked = {sampler: posterior.copy(deep=True) for sampler, posterior in posteriors.items()}
    for name in names:
        both = np.concatenate([posterior[name] for posterior in posteriors.values()], axis=1)
        ranks = stats.rankdata(both.reshape(-1, *both.shape[2:]), axis=0).reshape(both.shape)
        split = [posteriors["nuts"].sizes["draw"]]
        ranked["nuts"][name][:], ranked["gibbs"][name][:] = np.split(ranks, split, axis=1)
    gaps = differences(ranked)
    assert (gaps["p_value"] > FALSE_ALARMS).all(), gaps.sort_values("p_value").head()
    for posterior in ranked.values():
        assert az.ess(posterior).min().to_dataarray().min() > 50, "too few effective draws to tell"
