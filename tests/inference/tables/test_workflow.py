"""What a PyMC user does with a model and its draws works on every table model."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import rarecast as rc
from tests.tables.posteriors import SPARSE, UNCOMPILED, all_cells, quick_fit, sampled, table_of

pytestmark = pytest.mark.filterwarnings(
    "ignore:Estimated shape parameter", "ignore:DataTree.ds", "error:The following trace variables"
)
QUIET = {"progressbar": False, "compile_kwargs": UNCOMPILED}
COUNTS = SPARSE[0]
MODELS = {
    "dirichlet": lambda table: rc.Dirichlet(table, prior=0.5),
    "shrunk": lambda table: rc.LogLinear(table, prior=(2, 1), clumps=False),
    "flattened": lambda table: rc.LogLinear(table, 1, prior=0.5),
    "network": lambda table: rc.Network(table, parents={"a": "b"}, clumps=False),
    "clumps": rc.LogLinear,
}


def assert_arviz_takes(idata):
    cells = idata["observed_data"]["counts"]["cell"].to_numpy()
    assert cells[0] == "a=0, b=0"
    loo = az.loo(idata, pointwise=True)
    assert list(loo.elpd_i["cell"]) == list(cells) and loo.se > 0
    pit = az.loo_pit(idata)["counts"]
    assert pit.shape == cells.shape and ((pit >= 0) & (pit <= 1)).all()
    assert "observed_markers" in az.plot_ppc_rootogram(idata, backend="none").viz


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.slow) if n == "clumps" else n for n in MODELS]
)
def test_the_usual_workflow(name):
    model = MODELS[name](table_of(COUNTS))
    idata = quick_fit(model).idata
    with model.pymc_model as graph:
        pm.compute_log_likelihood(idata, **QUIET)
        pm.sample_posterior_predictive(idata, extend_inferencedata=True, random_seed=1, **QUIET)
        assert_arviz_takes(idata)
        pm.set_data({"sample_count": 5 * graph["sample_count"].get_value()})
        again = pm.compute_log_likelihood(idata, extend_inferencedata=False, **QUIET)
    assert again["counts"].sum() < idata["log_likelihood"]["counts"].sum()
    with pytest.raises(rc.InputError, match="sample_count"):
        model.with_priors(model.prior)


def test_a_dirichlets_cells_add_up_to_the_multinomial():
    model = MODELS["dirichlet"](table_of(COUNTS))
    idata, counts = quick_fit(model).idata, model.pooled()[1]
    with model.pymc_model:
        pm.compute_log_likelihood(idata, **QUIET)
        simulated = pm.sample_posterior_predictive(idata, random_seed=1, **QUIET)
    expected = stats.multinomial.logpmf(counts, 18, idata["posterior"]["p"])
    np.testing.assert_allclose(idata["log_likelihood"]["counts"].sum("cell"), expected)
    assert (simulated["posterior_predictive"]["counts"].sum("cell") == 18).all()


def test_a_stack_gives_arviz_its_cells():
    idata = quick_fit(rc.Stack(table_of(COUNTS)), tune=10).predictive_draws()
    assert_arviz_takes(idata)
    np.testing.assert_array_equal(idata["observed_data"]["counts"], COUNTS.ravel())
    totals = idata["posterior_predictive"]["counts"].sum("cell").to_numpy()
    assert totals.mean() == pytest.approx(18, abs=4 * totals.std() / np.sqrt(80))


def as_pymc_returns(model):
    """Quick draws of the model's variables, with the data that `pm.sample` keeps."""
    idata = sampled(model, "exact" if isinstance(model, rc.Dirichlet) else "gibbs", 50, tune=20)
    idata["constant_data"] = xr.DataArray(model.pymc_model["prior"].get_value()).to_dataset(
        name="prior"
    )
    return idata


def by_pymc(model):
    options = {"draws": 50, "tune": 100, "chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
    return pm.sample(model=model.pymc_model, **options)


@pytest.mark.parametrize("draw", [as_pymc_returns, pytest.param(by_pymc, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", MODELS)
def test_draws_of_our_own_models_become_a_fit(name, draw, tmp_path):
    model = MODELS[name](table_of(COUNTS, ordinal="b"))
    idata = draw(model)
    fits = [rc.TableFit.from_idata(idata, given) for given in (model, model.table)]
    fits[1].save(tmp_path / "fit.nc")
    first, *others = (
        rc.rare_cells(fit, population_size=100).query({})
        for fit in (*fits, rc.load(tmp_path / "fit.nc"))
    )
    for other in others:
        pd.testing.assert_frame_equal(other, first)
    assert first["population_mean"].sum() == pytest.approx(100, rel=0.1)
    assert np.exp(fits[1].log_predictive(all_cells(model.table), leave_one_out=False)).argmax() == 0


@pytest.mark.parametrize("name", ["dirichlet", "shrunk", "network"])
def test_draws_of_another_table_are_refused(name):
    other = rc.Table.from_frame(pd.DataFrame({"a": list("xyz"), "c": list("uvv")}), ["a", "c"])
    with pytest.raises(rc.InputError, match="labels"):
        rc.TableFit.from_idata(as_pymc_returns(MODELS[name](table_of(COUNTS))), other)
