"""An edited `pymc_model` is sampled as edited, and the fit answers from those draws."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import rarecast as rc
from rarecast.inference.tables.sampling import from_draws
from tests.tables.posteriors import (
    SPARSE,
    all_cells,
    assert_means,
    quick_fit,
    sampled,
    shares,
    table_of,
)

COUNTS = SPARSE[0]


def predictive(fit):
    return np.exp(fit.log_predictive(all_cells(fit.table), leave_one_out=False))


def test_a_potential_on_a_dirichlet_is_as_good_as_more_records(tmp_path):
    model = rc.Dirichlet(table_of(COUNTS), prior=1.0)
    with model.pymc_model as graph:
        pm.Potential("seen_elsewhere", 30 * pm.math.log(graph["p"][2]))
    fit = quick_fit(model, draws=1000, tune=300)
    more = COUNTS + 30 * (np.arange(12) == 2).reshape(3, 4)
    expected = (more + 1).ravel() / (more + 1).sum()

    assert fit.method == "nuts"
    assert_means(shares(fit), expected)
    np.testing.assert_allclose(predictive(fit), expected, rtol=0.1)
    rng, simulated = np.random.default_rng(0), np.zeros((1000, *COUNTS.shape))
    for draw, sample in enumerate(simulated):
        codes, counts = fit.replicate(2 * draw, rng)
        np.add.at(sample, tuple(codes.T), counts)
    assert_means(simulated.reshape(2, 500, -1), 18 * expected)

    # A record met in an empty cell has the share Beta(2, 59) there, and 42 others to share it.
    new = pd.DataFrame({"a": [2], "b": [0]})
    scored = rc.rare_cells(fit, population_size=60).records(new)
    assert scored["p_unique"][0] == pytest.approx(59 * 60 / (101 * 102), abs=0.04)

    fit.save(tmp_path / "fit.nc")
    loaded = rc.rare_cells(rc.load(tmp_path / "fit.nc"), population_size=60)
    pd.testing.assert_frame_equal(loaded.records(new), scored)


@pytest.mark.parametrize(
    ("family", "method"), [(rc.Dirichlet, "exact"), (rc.LogLinear, "gibbs"), (rc.Network, "gibbs")]
)
def test_what_would_miss_the_edit_refuses(family, method):
    model = family(table_of(COUNTS))
    with model.pymc_model as graph:
        pm.Potential("tilt", graph.free_RVs[0].sum())
    with pytest.raises(rc.InputError, match=f"'{method}' cannot follow .*'tilt'"):
        quick_fit(model, method=method)
    with pytest.raises(rc.InputError, match="'tilt'"):
        model.with_priors(model.prior)


def test_a_stack_refuses_an_edited_member():
    stack = rc.Stack(table_of(COUNTS), clumps=False)
    with stack.members["loglinear"].pymc_model as graph:
        pm.Potential("tilt", graph["total"])
    with pytest.raises(rc.InputError, match="'tilt'"):
        quick_fit(stack)


def test_an_edited_network_takes_even_its_empty_cells_from_the_draws():
    model = rc.Network(table_of(COUNTS), parents={"b": "a"}, clumps=False)
    idata = sampled(model, "gibbs", 50)
    with model.pymc_model as graph:
        pm.Potential("tilt", graph["log_p_1_1"][2, 0])
    idata["posterior"]["log_p_1_1"].values[:, :, 2] = np.log([0.97, 0.01, 0.01, 0.01])
    chances = predictive(from_draws(model, idata, "nuts")).reshape(COUNTS.shape)
    assert COUNTS[2, 0] == 0 and chances[2, 0] / chances[2].sum() == pytest.approx(0.97)


@pytest.mark.slow
def test_a_potential_on_a_log_linear_model_moves_its_total():
    model = rc.LogLinear(table_of(COUNTS), 1, prior=1.0)
    with model.pymc_model as graph:
        pm.Potential("tilt", -2 * graph["total"])
    fit = quick_fit(model, draws=1000, tune=500)
    # The total is gamma, of shape records + cells and rate 1 + cells / records, before the tilt.
    assert_means(fit.to_xarray()["total"].to_numpy(), (18 + 12) / (1 + 12 / 18 + 2))
    assert any("edits" in reason for reason in fit.diagnose().skipped)
