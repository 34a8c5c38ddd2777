"""The stack, and what the fits of all three models of rates have in common."""

import logging
import subprocess
import sys
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import rarecast as rc
from rarecast.inference.tables.population.remainder import Cells
from rarecast.inference.tables.samplers import chains, clump_steps
from tests.tables.posteriors import (
    SPARSE,
    UNCOMPILED,
    all_cells,
    assert_means,
    quick_fit,
    shares,
    table_of,
)
from tests.tables.samples import KEYS, orders

FAMILIES = [rc.LogLinear, rc.Network, rc.Stack]


@pytest.fixture(scope="module")
def table():
    return rc.Table.from_frame(orders(), KEYS, ordinal="size")


@pytest.fixture(scope="module")
def fits(table):
    return {family: quick_fit(family(table)) for family in FAMILIES}


@cache
def decided(fit):
    cells = rc.rare_cells(fit, population_size=3000)
    return pd.concat([cells.to_frame(), cells.query({}), cells.records(orders(40, seed=1))])


@pytest.mark.parametrize("family", FAMILIES)
def test_one_seed_reproduces_a_fit_with_or_without_threads(family, table, fits, monkeypatch):
    monkeypatch.setattr(chains, "_SECONDS_WORTH_A_THREAD", 0)
    again, other = (quick_fit(family(table), random_seed=seed) for seed in (1, 2))
    xr.testing.assert_identical(again.idata, fits[family].idata)
    pd.testing.assert_frame_equal(decided(again), decided(fits[family]))
    assert again.diagnose() == fits[family].diagnose()
    assert not other.to_xarray().equals(again.to_xarray())


def test_a_loaded_fit_decides_alike_and_never_imports_pymc(fits, tmp_path):
    fits = fits | {rc.Dirichlet: quick_fit(rc.Dirichlet(fits[rc.Stack].table))}
    paths = [tmp_path / f"{family.__name__}.nc" for family in fits]
    for fit, path in zip(fits.values(), paths, strict=True):
        fit.save(path)
        loaded = rc.load(path)
        pd.testing.assert_frame_equal(decided(loaded), decided(fit))
        assert loaded.diagnose() == fit.diagnose()
        assert repr(loaded) == repr(fit)
    script = """
import sys, rarecast as rc
for path in sys.argv[1:]:
    fit = rc.load(path)
    rows = fit.table.to_frame().assign(region="new")
    assert len(rc.rare_cells(fit, population_size=3000).records(rows)) == len(rows)
    rc.disclosure_risk(fit, population_size=3000)
assert not {"pymc", "pytensor", "nutpie", "arviz"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, *paths], check=True)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("family", FAMILIES)
def test_arviz_takes_the_fit(family, fits):
    fit = fits[family]
    assert {"total", "log_twins"} <= set(az.summary(fit.idata, ["total", "log_twins"]).index)
    assert (
        "total" in az.plot_trace_dist(fit.idata, var_names=["total"], backend="none").viz["trace"]
    )
    # Two ways to leave a record out: ArviZ's importance sampling, and that behind `surprise`.
    loo, cells = az.loo(fit.idata), all_cells(fit.table)
    cells = cells[cells.counts > 0]
    assert loo.n_data_points == fit.table.sample_size
    own = cells.counts @ fit.log_predictive(cells, leave_one_out=True)
    assert loo.elpd == pytest.approx(own, abs=loo.se)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_leaves_a_record_out_of_every_member_of_a_stack():
    keys = ["sex", "race", "marital", "workclass", "education"]
    table = rc.Table.from_frame(rc.datasets.adult()[:600], keys)
    stack, single = (quick_fit(f(table), draws=200, tune=100) for f in (rc.Stack, rc.LogLinear))
    ours, theirs = (
        fit.log_predictive(Cells.of(table), leave_one_out=True) for fit in (stack, single)
    )
    gain = (ours - theirs).repeat(table.counts)
    estimate = az.loo(stack.idata).elpd - az.loo(single.idata).elpd
    assert estimate == pytest.approx(gain.sum(), abs=2 * np.sqrt(len(gain)) * gain.std())


@pytest.mark.parametrize("family", [rc.LogLinear, rc.Network])
def test_pymc_simulates_from_gibbs_draws(family):
    model = family(table_of(SPARSE))
    fit = quick_fit(model, draws=100, tune=100)
    simulated = pm.sample_posterior_predictive(
        fit.idata, model.pymc_model, random_seed=1, progressbar=False, compile_kwargs=UNCOMPILED
    )["posterior_predictive"]["counts"]
    assert simulated.dims == ("chain", "draw", "cell")
    rng, own = np.random.default_rng(0), np.zeros((200, *SPARSE.shape))
    for draw, sample in enumerate(own):
        codes, counts = fit.replicate(draw, rng)
        np.add.at(sample, tuple(codes.T), counts)
    assert_means(np.log1p(simulated.to_numpy()) - np.log1p(own).reshape(2, 100, -1), 0.0)


@pytest.mark.parametrize(
    ("family", "method", "working"),
    [(rc.Stack, "nuts", ["gibbs"]), (rc.LogLinear, "exact", ["gibbs", "nuts"])],
)
def test_an_unsupported_sampler_names_those_that_work(family, method, working, table):
    with pytest.raises(rc.InputError, match=".*".join([family.__name__, *working])):
        rc.fit(family(table), method=method)


def test_a_stack_says_where_the_pymc_models_are(table):
    with pytest.raises(rc.InputError, match=r"LogLinear\(table\) or Network\(table\)"):
        _ = rc.Stack(table).pymc_model
    assert not hasattr(rc.Stack(table), "pymc_model")


def test_a_stack_is_the_mixture_of_its_members(table):
    fit = quick_fit(rc.Stack(table, clumps=False), draws=200)
    assert sum(fit.weights.values()) == pytest.approx(1)
    drawn = np.bincount(fit.idata["sample_stats"]["member"].to_numpy().ravel())
    np.testing.assert_allclose(drawn, 400 * np.array(list(fit.weights.values())), atol=3)
    cells = all_cells(table)
    predictive = np.exp(fit.log_predictive(cells, leave_one_out=False))
    assert_means(shares(fit)[..., cells.counts > 0], predictive[cells.counts > 0])


@pytest.mark.parametrize("truth", ["loglinear", "network"])
def test_the_weight_goes_to_the_kind_of_model_that_made_the_data(truth):
    rng = np.random.default_rng(0)
    a, b, c, d = np.indices((6, 6, 6, 6))
    if truth == "loglinear":
        pairs = (a, b), (a, c), (a, d), (b, c), (b, d), (c, d)
        rates = np.prod([rng.gamma(3.0, size=(6, 6))[pair] for pair in pairs], axis=0)
    else:
        rates = 1 + 20 * ((a + b) % 6 == c)
    table = table_of(rng.poisson(3000 * rates / rates.sum()))
    weights = quick_fit(rc.Stack(table, clumps=False), draws=10, tune=10).weights
    assert sum(weight for name, weight in weights.items() if name.startswith(truth)) > 0.8


def test_a_table_too_large_for_the_log_linear_model_is_left_to_networks(caplog, capsys):
    frame = pd.DataFrame(np.random.default_rng(0).integers(40, size=(150, 6))).add_prefix("k")
    fit = quick_fit(rc.Stack(rc.Table.from_frame(frame, list(frame)), clumps=False))
    assert "loglinear" not in fit.weights
    assert "uses Network alone" in repr(fit)
    assert all(record.levelno < logging.WARNING for record in caplog.records)
    assert capsys.readouterr() == ("", "")


def test_chains_extend_until_they_converge_and_say_so_if_the_cap_stops_them(monkeypatch):
    monkeypatch.setattr(clump_steps, "_MOST_PROPOSALS", 1)  # so that they mix slowly
    model = rc.Network(table_of(SPARSE))
    fit = quick_fit(model, draws=250, tune=None, chains=4)
    assert fit.idata["posterior"].attrs["sweeps"] > fit.to_xarray().sizes["draw"] == 250
    assert fit.diagnose().ok

    monkeypatch.setattr(chains, "MAX_SWEEPS", 250)
    capped = quick_fit(model, draws=250, tune=None, chains=4)
    assert capped.idata["posterior"].attrs["sweeps"] == 250
    assert any("400 are wanted" in problem for problem in capped.diagnose().problems)


def test_chains_keep_their_sweeps_when_they_extend_unless_they_had_not_settled():
    model, rng = rc.Network(table_of(SPARSE), clumps=False), np.random.default_rng(0)
    run = chains.Run(model, 2, rng).start(draws=10, sweeps=100, tune=30)
    first = run.monitors(100)
    run.double()
    np.testing.assert_array_equal(run.monitors(200)[:, :100], first)
    run.chains[0].monitors = [row + 100 for row in run.chains[0].monitors]
    run.double()
    assert run.sweeps == 400 and run.monitors(400).max() < 10
    assert run.idata(whole=False)["posterior"].sizes["draw"] == 10


def test_the_half_sample_check_is_skipped_where_there_is_nothing_to_check():
    fit = quick_fit(rc.Network(table_of([[30, 40], [50, 60]])))
    assert any(reason.startswith("half_sample") for reason in fit.diagnose().skipped)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "counts", [[1], [5, 1, 0], [[1, 1], [0, 1]], [[0, 0], [3, 4]], [[10**9, 1], [200, 0]]], ids=str
)
def test_small_and_lopsided_tables(family, counts):
    table = table_of(counts)
    fit = quick_fit(family(table), draws=10, tune=10)
    cells = rc.rare_cells(fit, population_size=10 * table.sample_size).query({})
    assert np.isfinite(cells.drop(columns=list(table.keys))).all(axis=None)
    assert (cells["population_q05"] >= cells["sample_count"]).all()
    assert cells["population_mean"].sum() == pytest.approx(10 * table.sample_size, rel=0.5)


def test_the_stack_ranks_the_uniques_of_a_census_sample():
    keys, census = ["sex", "race", "marital", "workclass", "education", "age"], rc.datasets.adult()
    table = rc.Table.from_frame(census.sample(frac=0.05, random_state=0), keys, ordinal="age")
    fit = quick_fit(rc.Stack(table), draws=40, tune=30)
    cells = rc.rare_cells(fit, population_size=len(census)).to_frame().query("sample_count == 1")
    truth = census.astype(object).value_counts(keys, dropna=False).reset_index()
    alone = cells.astype(dict.fromkeys(keys, object)).merge(truth)["count"].to_numpy() == 1
    wins = stats.mannwhitneyu(cells["p_unique"][alone], cells["p_unique"][~alone]).statistic
    assert wins / alone.sum() / (~alone).sum() > 0.9
    assert cells["p_unique"].sum() == pytest.approx(alone.sum(), rel=0.15)
