"""A new model of a table is one class, and a sampler for it is one line in `FAMILIES`."""

import numpy as np
import pymc as pm
import pytest

import rarecast as rc
from rarecast.inference.samplers.chains import as_tree
from rarecast.inference.tables import sampling
from rarecast.models.tables.model import TableModel
from tests.tables.posteriors import SPARSE, assert_means, quick_fit, shares, table_of

COUNTS = SPARSE[0]
INDEPENDENT = np.outer(COUNTS.sum(1) + 1, COUNTS.sum(0) + 1) / (21 * 22)


class Independence(TableModel):
    """Two keys that have nothing to do with each other."""

    def declare(self):
        table = self.table
        with pm.Model(coords=table.levels) as model:
            a, b = (
                pm.Dirichlet(f"p_{key}", np.ones(size), dims=key)
                for key, size in zip(table.keys, table.shape, strict=True)
            )
            p = pm.Deterministic("p", a[:, None] * b, dims=table.keys)
            pm.Potential("counts", table.counts @ pm.math.log(p[tuple(table.codes.T)]))
        return model


def conjugate(model, *, draws, tune, chains, random_seed):
    rng, table = np.random.default_rng(random_seed), model.table
    a, b = (rng.dirichlet(table.margin(key) + 1, (chains, draws)) for key in (0, 1))
    drawn = {"p_a": a, "p_b": b, "p": a[..., None] * b[..., None, :]}
    return as_tree(drawn, dims={"p_a": "a", "p_b": "b", "p": "ab"}, coords=table.levels)


@pytest.mark.parametrize("method", ["exact", pytest.param("nuts", marks=pytest.mark.slow)])
def test_the_new_model_is_fitted_decided_on_and_saved(method, monkeypatch, tmp_path):
    if method == "exact":  # NUTS needs no line at all
        monkeypatch.setitem(sampling.FAMILIES, Independence, sampling.Family({method: conjugate}))
    fit = quick_fit(Independence(table_of(COUNTS)), draws=500, tune=300)
    assert fit.method == method
    assert set(fit.to_xarray()) == {"p", *(v.name for v in fit.model.pymc_model.free_RVs)}
    assert_means(shares(fit), INDEPENDENT)
    fit.save(tmp_path / "fit.nc")
    before, after = (
        rc.disclosure_risk(one, population_size=60).to_dict()
        for one in (fit, rc.load(tmp_path / "fit.nc"))
    )
    assert before == after and 0 < before["population_uniques"]["mean"] < 3


@pytest.mark.parametrize("family", [rc.Dirichlet, rc.LogLinear, rc.Network, rc.Stack])
def test_a_sampler_that_is_registered_is_the_one_that_runs(family, monkeypatch):
    model, built_in, calls = family(table_of(COUNTS)), sampling.samplers, []

    def mine(model, **options):
        calls.append(options)
        return next(iter(built_in(model).values()))(model, **options | {"draws": 7})

    monkeypatch.setattr(sampling, "samplers", lambda model: built_in(model) | {"mine": mine})
    fit = quick_fit(model, method="mine", draws=5, tune=3)
    assert calls == [{"draws": 5, "tune": 3, "chains": 2, "random_seed": 1}]
    assert (fit.method, fit.draw_count) == ("mine", 14)


def test_a_subclass_that_declares_another_model_has_no_hand_written_sampler():
    class Changed(rc.LogLinear):
        declare = Independence.declare

    assert list(sampling.samplers(Changed(table_of(COUNTS)))) == ["nuts"]
