"""Draws from a user's own model, or own sampler, in the decision layer."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import rarecast as rc
from tests.tables.posteriors import SPARSE, UNCOMPILED, assert_means, shares, table_of

COUNTS = SPARSE[0]


def tree(values, dims, **coords):
    posterior = xr.Dataset({"p": (("chain", "draw", *dims), values)}, coords)
    return xr.DataTree.from_dict({"posterior": posterior})


@pytest.fixture(scope="module")
def table():
    return table_of(COUNTS)


@pytest.fixture(scope="module")
def draws():
    flat = np.random.default_rng(0).dirichlet(COUNTS.ravel() + 0.5, (2, 1000))
    return flat.reshape(2, 1000, *COUNTS.shape)


def test_a_pymc_model_of_independent_keys_leads_to_its_closed_form(table, tmp_path):
    rows, columns = COUNTS.sum(1) + 1.0, COUNTS.sum(0) + 1.0
    # The posterior is conjugate, so PyMC can draw it forwards.
    with pm.Model(coords=table.levels):
        a, b = pm.Dirichlet("p_a", rows, dims="a"), pm.Dirichlet("p_b", columns, dims="b")
        pm.Deterministic("share", b[:, None] * a, dims=("b", "a"))
        drawn = pm.sample_prior_predictive(1000, random_seed=1, compile_kwargs=UNCOMPILED)
    idata = xr.DataTree.from_dict({"posterior": drawn["prior"].to_dataset()})
    fit = rc.TableFit.from_idata(idata, table, var_name="share")

    expected = np.outer(rows / rows.sum(), columns / columns.sum()).ravel()
    assert_means(shares(fit), expected)
    cells = rc.rare_cells(fit, population_size=1018).query({})
    error = cells["population_sd"] / np.sqrt(1000)
    assert (abs(cells["population_mean"] - COUNTS.ravel() - 1000 * expected) < 4 * error).all()

    fit.save(tmp_path / "fit.nc")
    loaded = rc.rare_cells(rc.load(tmp_path / "fit.nc"), population_size=1018)
    pd.testing.assert_frame_equal(loaded.query({}), cells)


def test_every_layout_gives_the_same_shares(table, draws):
    layouts = [
        tree(draws, "ab", a=[0, 1, 2], b=[0, 1, 2, 3]),
        tree(draws[:, :, ::-1].swapaxes(2, 3), "ba", a=[2, 1, 0]),
        tree(draws, "xy"),
        tree(draws.reshape(2, 1000, -1), ["cell"]),
    ]
    for idata in layouts:
        fit = rc.TableFit.from_idata(idata, table)
        np.testing.assert_array_equal(shares(fit), draws.reshape(2, 1000, -1))


def test_empty_cells_share_what_the_occupied_ones_leave(table, draws):
    fit = rc.TableFit.from_idata(tree(draws[:, :, COUNTS > 0], ["cell"]), table)
    empty = shares(fit)[..., COUNTS.ravel() == 0]
    np.testing.assert_allclose(empty, draws[:, :, COUNTS == 0].mean(2, keepdims=True) + 0 * empty)
    codes, counts = fit.replicate(0, np.random.default_rng(0))
    assert counts.sum() == table.sample_size and len(codes) == len(counts)


def test_leaving_a_record_out_matches_the_dirichlet(table, draws):
    fit = rc.TableFit.from_idata(tree(draws, "ab"), table)
    log_likelihood = fit.log_likelihood_draws()["log_likelihood"]["records"].to_numpy()
    counts = table.counts.repeat(table.counts)
    whole = COUNTS.sum() + 0.5 * COUNTS.size
    assert_means(log_likelihood, special.digamma(counts + 0.5) - special.digamma(whole))


def test_a_saved_fit_leaves_out_the_users_rows(table, draws, tmp_path):
    idata = tree(draws, "ab")
    idata["constant_data"] = xr.Dataset({"salary": ("row", [1.0, 2.0])})
    idata["posterior"].attrs["options"] = {"not": "netCDF"}
    rc.TableFit.from_idata(idata, table).save(tmp_path / "fit.nc")
    assert set(rc.load(tmp_path / "fit.nc").idata.children) == {"posterior"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p, "Expected a DataTree"),
        (lambda p: tree(18 * p, "ab"), "adds up to 18"),
        (lambda p: tree(p / 2, "ab"), "adds up to 0.5"),
        (lambda p: tree(p * np.nan, "ab"), "not the probabilities"),
        (lambda p: tree(p[..., :3], "xy"), r"has shape \(3, 3\)"),
        (lambda p: tree(p, "ab", a=["x", "y", "z"]), "not the table's levels"),
    ],
)
def test_draws_that_are_not_the_cells_probabilities_are_refused(table, draws, change, message):
    with pytest.raises(rc.InputError, match=message):
        rc.TableFit.from_idata(change(draws), table)
