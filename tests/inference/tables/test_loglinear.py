import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

import rarecast as rc
from rarecast.inference.tables.sampling import from_draws
from rarecast.models.tables.loglinear.coefficients import possible_cells
from tests.tables.posteriors import (
    REFERENCE,
    SPARSE,
    UNCOMPILED,
    assert_means,
    assert_same_posterior,
    quick_fit,
    sampled,
    shares,
    table_of,
)

slow = pytest.mark.slow
NO_CHILD_CREW = {"Class": "Crew", "Age": "Child"}


def reference(name, count, **options):
    """A reference file in the order of its table's cells, and that table."""
    frame = pd.read_csv(REFERENCE / f"{name}.csv")
    keys = list(frame.columns[: frame.columns.get_loc(count)])
    table = rc.Table.from_frame(frame, keys, count=count, **options)
    return frame.iloc[np.lexsort(table.encode(frame).T[::-1])], table


@pytest.mark.parametrize(
    ("name", "terms", "zeros", "column"),
    [
        ("HairEyeColor", 1, None, "fit_independence"),
        ("HairEyeColor", 2, None, "fit_two_way"),
        ("Titanic", 1, None, "fit_independence"),
        ("Titanic", 2, None, "fit_two_way"),
        ("Titanic", 2, NO_CHILD_CREW, "fit_two_way_structural"),
    ],
)
def test_maximum_likelihood_matches_loglin(name, terms, zeros, column):
    expected, table = reference(f"loglin_{name}", "count", structural_zeros=zeros)
    fitted = rc.LogLinear(table, terms).maximum_likelihood()
    assert len(fitted) == (28 if zeros else 32)
    both = expected.merge(fitted.astype(dict.fromkeys(table.keys, str)), how="left").fillna(0)
    np.testing.assert_allclose(both["fitted_count"], both[column], rtol=0, atol=1e-6)


def test_quasi_independence_keeps_the_margins_and_the_odds_ratios():
    counts = np.array([[0, 5, 2, 7], [3, 0, 8, 1], [6, 4, 0, 2], [1, 9, 3, 0]])
    table = table_of(counts, structural_zeros=[{"a": i, "b": i} for i in range(4)])
    fitted = np.zeros((4, 4))
    fitted[counts > 0] = rc.LogLinear(table, 1).maximum_likelihood()["fitted_count"]
    np.testing.assert_allclose([fitted.sum(0), fitted.sum(1)], [counts.sum(0), counts.sum(1)])
    assert fitted[0, 2] * fitted[1, 3] == pytest.approx(fitted[0, 3] * fitted[1, 2])


def test_bayesian_ipf_matches_cat_bipf():
    expected, table = reference("bipf_HairEyeColor_two_way_prior0.5", "Freq")
    model = rc.LogLinear(table, prior=0.5)
    drawn = shares(from_draws(model, sampled(model, "gibbs", 400), "gibbs"))
    mean, sd = expected["mean"].to_numpy(), expected["sd"].to_numpy()
    # The reference is a simulation too, taken here to be worth 10,000 independent draws.
    assert_means(drawn, mean, reference_error=sd / 100)
    assert_means((drawn - mean) ** 2, sd**2, reference_error=np.sqrt(2) * sd**2 / 100)


@pytest.mark.parametrize("method", ["gibbs", pytest.param("nuts", marks=slow)])
def test_a_decomposable_model_is_hyper_dirichlet(method):
    model = rc.LogLinear(table_of(SPARSE), [("a", "b"), ("b", "c")], prior=0.5)
    drawn = shares(from_draws(model, sampled(model, method, 500), method))
    # p(a, b) and each p(c | b) are independent Dirichlet variables.
    ab, bc = (SPARSE + 0.5).sum(2)[:, :, None], (SPARSE + 0.5).sum(0)
    n, b = ab.sum(), bc.sum(1, keepdims=True)
    assert_means(drawn, ab / n * bc / b)
    assert_means(drawn**2, ab * (ab + 1) / (n * (n + 1)) * bc * (bc + 1) / (b * (b + 1)))


def test_each_fitted_margin_is_dirichlet_beside_structural_zeros():
    table = table_of(SPARSE, structural_zeros={"b": 2, "c": [0, 2]})
    model = rc.LogLinear(table, prior=0.5)
    drawn = shares(from_draws(model, sampled(model, "gibbs", 400), "gibbs"))
    codes = possible_cells(model.design)
    for pair in ([0, 1], [0, 2], [1, 2]):
        under = pd.get_dummies(codes[:, pair] @ [10, 1]).to_numpy(float)
        a = (SPARSE[tuple(codes.T)] + 0.5) @ under
        assert_means(drawn @ under, a / a.sum())
        assert_means((drawn @ under) ** 2, a * (a + 1) / (a.sum() * (a.sum() + 1)))


def test_learned_shrinkage_of_one_key_matches_quadrature():
    counts = np.array([12, 3, 0, 1, 7, 5])
    model = rc.LogLinear(table_of(counts), clumps=False)
    posterior = sampled(model, "gibbs")["posterior"]
    # Given k and the baseline, the counts are independent negative binomials.
    log_k, log_baseline = np.meshgrid(np.linspace(-6, 11, 200), np.linspace(-5, 4, 200))
    k, mean = np.exp(log_k)[..., None], counts.mean() * np.exp(log_baseline)[..., None]
    weight = stats.nbinom.pmf(counts, k, k / (k + mean)).prod(-1)
    weight *= stats.norm.pdf(log_k, 1, 2) * np.exp(log_baseline - np.exp(log_baseline))
    drawn = posterior["log_shrinkage"][..., 0], np.log(posterior["factor"][..., 0])
    for draws, grid in zip(drawn, (log_k, log_baseline), strict=True):
        assert_means(draws.to_numpy(), np.average(grid, weights=weight))
        assert_means(draws.to_numpy() ** 2, np.average(grid**2, weights=weight))


@pytest.mark.parametrize(
    ("prior", "clumps"),
    [
        pytest.param("learned", True, marks=slow),
        pytest.param("learned", False, marks=slow),
        pytest.param(0.5, True, marks=slow),
        pytest.param(0.5, False, marks=slow),
    ],
)
def test_bayesian_ipf_agrees_with_nuts(prior, clumps):
    table = table_of(SPARSE, ordinal="c", structural_zeros={"b": 2, "c": 0})
    model = rc.LogLinear(table, prior=prior, clumps=clumps)
    assert_same_posterior(model, sampled(model, "nuts"), sampled(model, "gibbs"))


def test_the_pymc_model_has_the_density_in_the_docstring():
    counts = SPARSE[0]
    model = rc.LogLinear(table_of(counts), clumps=False)
    rng = np.random.default_rng(0)
    log_k, factor = rng.normal(size=3), rng.gamma(2.0, size=1 + 3 + 4 + 12)
    named = dict(zip(model.coords()["effect"], factor, strict=True))
    k = dict(zip(model.coords()["term"], np.exp(log_k), strict=True))
    pair = next(term for term in k if " x " in term)

    expected = stats.norm.logpdf(log_k, 1, 2).sum() + stats.expon.logpdf(named["baseline"])
    for name, value in list(named.items())[1:]:
        shape = k[pair if ", " in name else name[0]]
        expected += stats.gamma.logpdf(value, shape, scale=1 / shape)
    for (a, b), count in np.ndenumerate(counts):
        both = named.get(f"a={a}, b={b}") or named[f"b={b}, a={a}"]
        rate = counts.mean() * named["baseline"] * named[f"a={a}"] * named[f"b={b}"] * both
        expected += stats.poisson.logpmf(count, rate)

    logp = remove_value_transforms(model.pymc_model).compile_logp(**UNCOMPILED)
    assert logp({"log_shrinkage": log_k, "factor": factor}) == pytest.approx(expected)


@pytest.mark.parametrize("terms", [1, 2, 3, 4, [("a", "b", "c"), ("c", "d")]])
def test_margins_from_faces_are_those_of_the_whole_table(terms):
    counts = np.ones((2, 3, 11, 4), dtype=int)
    counts[0, :, :, 1] = counts[1, 2, 5] = 0
    zeros = [{"a": 0, "d": 1}, {"a": 1, "b": 2, "c": 5}]
    design = rc.LogLinear(table_of(counts, ordinal="c", structural_zeros=zeros), terms).design
    factor = np.random.default_rng(0).gamma(5.0, 0.2, design.size)
    matrix = design.matrix(np.argwhere(counts))
    np.testing.assert_allclose(design.margins(factor), matrix.T @ np.exp(matrix @ np.log(factor)))


def test_an_ordinal_key_lends_an_empty_level_the_rate_of_its_neighbours():
    counts = np.repeat([40, 2], 9) + np.tile([1, 0, -1], 6)
    counts[[4, 13]] = 0
    ratios = {}
    for ordinal in ("a", None):
        model = rc.LogLinear(table_of(counts, ordinal=ordinal), clumps=False)
        mean = shares(quick_fit(model, draws=200)).mean(axis=(0, 1))
        ratios[ordinal] = mean[4] / mean[13]
    assert ratios["a"] > 2 > ratios[None] > 0.5


@pytest.mark.parametrize("prior", ["tiny", "trybula", "lidstone"])
def test_a_flattening_constant_gives_no_nan_on_empty_margins(prior):
    fit = quick_fit(rc.LogLinear(table_of(SPARSE * [1, 1, 0, 1]), prior=prior))
    cells = rc.rare_cells(fit, population_size=1000)
    assert np.isfinite(cells.to_frame().select_dtypes("number")).all(axis=None)
    assert np.isfinite(cells.query({}).select_dtypes("number")).all(axis=None)
    assert np.isfinite(fit.predictive_check().to_frame()["mean"]).all()


def wide_table(keys, levels):
    frame = pd.DataFrame({f"k{key}": np.arange(4 * levels) % levels for key in range(keys)})
    return rc.Table.from_frame(frame, list(frame))


@pytest.mark.parametrize(
    ("keys", "levels", "terms", "what"),
    [(12, 40, 2, "cells"), (2, 2000, 2, "factors"), (25, 2, 12, "terms"), (22, 2, 22, "terms")],
)
def test_a_model_past_a_limit_is_refused_before_it_is_laid_out(keys, levels, terms, what):
    table = wide_table(keys, levels)
    tracemalloc.start()
    try:
        with pytest.raises(rc.InputError, match=f"{what}, and the limit is .* Stack or Network"):
            rc.LogLinear(table, terms)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_what_lists_every_cell_has_a_lower_limit():
    model = rc.LogLinear(wide_table(5, 30))
    for listing in (lambda: model.pymc_model, model.maximum_likelihood):
        with pytest.raises(rc.InputError, match="to list one by one"):
            listing()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": 0}, "whole number from 1"),
        ({"terms": "a"}, "a list such as"),
        ({"terms": [("a", "z")]}, "'z'"),
        ({"prior": "lerned"}, "learned"),
        ({"prior": (1, 0)}, "mean and sd"),
        ({"prior": -1}, "positive number"),
        ({"clumps": "yes"}, "True or False"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.LogLinear(table_of(SPARSE), **options)
