"""A fit says when it rests on too little, and no count exceeds the population."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rarecast as rc
from tests.tables.posteriors import SPARSE, quick_fit, table_of

COUNTS = ["population_mean", "population_mode", "population_median", "population_q95"]


@pytest.mark.parametrize("family", [rc.Dirichlet, rc.LogLinear, rc.Network, rc.Stack])
def test_a_table_of_one_row(family):
    table = rc.Table.from_frame(pd.DataFrame({"a": ["x"], "b": ["y"]}), ["a", "b"])
    fit = quick_fit(family(table), draws=20, tune=5)
    assert "too little data: the table has 1 record." in fit.diagnose().problems[0]
    for population in (3, 1000):
        cells = rc.rare_cells(fit, population_size=population, threshold=population + 1)
        assert (cells.to_frame()[COUNTS] <= population).all(axis=None)
        assert cells.to_frame()["p_rare"][0] == 1
        assert cells.minimum().max() == population


def test_a_heavy_weight_stands_for_no_more_than_the_population():
    rows = pd.DataFrame({"a": list("xxxxxxxxyz"), "w": [100] * 8 + [1, 1]})
    fit = quick_fit(rc.Dirichlet(rc.Table.from_frame(rows, "a", weight="w")))
    cells = rc.rare_cells(fit)
    assert cells.to_frame()["population_q95"].max() == cells.minimum({"a": "x"}).max() == 800
    assert fit.diagnose().ok


def test_a_users_own_draws_have_their_convergence_checked(tmp_path):
    rng = np.random.default_rng(0)
    p = np.stack([rng.dirichlet(SPARSE.ravel() + prior, 200) for prior in (0.5, 50)])
    groups = {
        "posterior": xr.Dataset({"p": (("chain", "draw", "cell"), p)}),
        "sample_stats": xr.Dataset({"diverging": (("chain", "draw"), np.ones((2, 200), bool))}),
    }
    fit = rc.TableFit.from_idata(xr.DataTree.from_dict(groups), table_of(SPARSE))
    fit.save(tmp_path / "fit.nc")
    for one in (fit, rc.load(tmp_path / "fit.nc")):
        failed = {check.name for check in one.diagnose().checks if check.status == "failed"}
        assert {"r_hat", "divergences"} <= failed
