import numpy as np
import pandas as pd
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import special, stats

import rarecast as rc
from rarecast.inference.tables.samplers import network_gibbs
from rarecast.inference.tables.samplers.random_steps import count_tables
from rarecast.inference.tables.sampling import from_draws
from rarecast.models.tables.variates import stream_of
from tests.tables.posteriors import (
    SPARSE,
    UNCOMPILED,
    all_cells,
    assert_means,
    assert_same_posterior,
    quick_fit,
    sampled,
    shares,
    table_of,
)

slow = pytest.mark.slow


def dirichlet_multinomial(counts, concentration):
    """The log probability of one sequence with these counts, along the last axis."""
    rising = special.gammaln(concentration + counts) - special.gammaln(concentration)
    whole = concentration.sum(-1)
    return rising.sum(-1) - special.gammaln(whole + counts.sum(-1)) + special.gammaln(whole)


@pytest.mark.parametrize("method", ["gibbs", pytest.param("nuts", marks=slow)])
def test_two_keys_match_quadrature(method):
    counts = np.array([[9, 1], [0, 4], [2, 2], [0, 0]])
    model = rc.Network(table_of(counts), parents={"b": "a"}, clumps=False)
    idata = sampled(model, method)
    log_a = np.linspace(-8, 10, 91)
    a, prior = np.exp(log_a), stats.norm.pdf(log_a, 1, 2)

    weight_a = prior * np.exp(dirichlet_multinomial(counts.sum(1), a[:, None] * np.full(4, 0.25)))
    p_a = np.average((counts.sum(1) + a[:, None] / 4) / (counts.sum() + a[:, None]), 0, weight_a)

    # The axes are the concentration of p(b), p(b = 0), and the concentration of p(b | a).
    p = (np.arange(400) + 0.5) / 400
    concentration = (np.column_stack([p, 1 - p])[:, None] * a[:, None])[:, :, None]
    weight = prior * np.exp(dirichlet_multinomial(counts, concentration).sum(-1))
    weight = (
        weight * (prior[:, None] * stats.beta.pdf(p, a[:, None] / 2, a[:, None] / 2))[..., None]
    )
    given_a = (counts + concentration) / (counts + concentration).sum(-1, keepdims=True)
    p_b = np.tensordot(weight.sum(0), given_a) / weight.sum()

    means = [
        np.average(log_a, weights=w) for w in (weight_a, weight.sum((1, 2)), weight.sum((0, 1)))
    ]
    assert_means(idata["posterior"]["log_concentration"].to_numpy(), means)
    assert_means(idata["posterior"]["total"].to_numpy(), (1 + 18) / (1 + 1 / 18))
    fit = from_draws(model, idata, method)
    occupied = counts.ravel() > 0
    assert_means(shares(fit)[..., occupied], (p_a[:, None] * p_b).ravel()[occupied])
    assert_means(shares(fit)[..., ~occupied], (p_a[:, None] * p_b).ravel()[~occupied])


@slow
@pytest.mark.parametrize("clumps", [True, False])
@pytest.mark.lengthy
def test_gibbs_agrees_with_nuts(clumps):
    table = table_of(SPARSE[:, :2], ordinal="c")
    model = rc.Network(table, parents={"c": [], "b": ["a", "c"]}, clumps=clumps)
    nuts = sampled(model, "nuts", 2000 if clumps else 500)  # it is slow to cross the flat prior
    assert_same_posterior(model, nuts, sampled(model, "gibbs"))


def test_the_pymc_model_has_the_density_in_the_docstring():
    counts, rng = SPARSE[0], np.random.default_rng(0)
    model = rc.Network(table_of(counts), parents={"b": "a"}, clumps=False)
    log_a, total = rng.normal(size=3), 20.0
    p_a, p_b, given_a = (rng.dirichlet(np.ones(k), rows) for k, rows in ((3, 1), (4, 1), (4, 3)))

    expected = stats.norm.logpdf(log_a, 1, 2).sum() + stats.expon.logpdf(total, scale=counts.sum())
    means = np.full(3, 1 / 3), np.full(4, 1 / 4), p_b[0]
    for rows, a, mean in zip((p_a, p_b, given_a), np.exp(log_a), means, strict=True):
        # The product of the probabilities is the Jacobian of stick-breaking logits.
        expected += stats.dirichlet.logpdf(rows.T, a * mean).sum() + np.log(rows).sum()
    expected += stats.poisson.logpmf(counts, total * p_a.T * given_a).sum()

    point = {"log_p_0_0": np.log(p_a), "log_p_1_0": np.log(p_b), "log_p_1_1": np.log(given_a)}
    logp = remove_value_transforms(model.pymc_model).compile_logp(**UNCOMPILED)
    assert logp(point | {"log_concentration": log_a, "total": total}) == pytest.approx(expected)


def test_a_fit_that_keeps_customers_is_the_fit_that_keeps_probabilities(monkeypatch):
    model = rc.Network(table_of(SPARSE, ordinal="c"), parents={"c": ["a", "b"]}, clumps=False)
    whole = from_draws(model, sampled(model, "gibbs", 500), "gibbs")
    monkeypatch.setattr(network_gibbs, "MAX_CELLS_DRAWN_WHOLE", 0)
    seated = from_draws(model, sampled(model, "gibbs", 500), "gibbs")
    assert "seating" in seated.idata and "seating" not in whole.idata
    assert_means(shares(seated) - shares(whole), 0.0)


@pytest.mark.parametrize("clumps", [False, True])
def test_predictive_probabilities_add_up_and_simulated_samples_follow_them(clumps):
    table = table_of(SPARSE, ordinal="c")
    fit = quick_fit(rc.Network(table, parents={"c": ["a", "b"]}, clumps=clumps), draws=50)
    chances = np.exp(fit.log_predictive(all_cells(table), leave_one_out=False))
    assert chances.sum() == pytest.approx(1)
    if not clumps:
        rng, simulated = np.random.default_rng(0), np.zeros((400, *table.shape))
        for i, sample in enumerate(simulated):
            codes, counts = fit.replicate(i % 100, rng)
            np.add.at(sample, tuple(codes.T), counts)
        assert_means(simulated.reshape(4, 100, -1), table.sample_size * chances)


@pytest.mark.parametrize(
    ("customers", "a"),
    [(5, 0.3), (64, 2.0), (300, 0.5), (500, 150.0), (4000, 900.0), (10**6, 200.0), (10**6, 1e8)],
)
def test_the_number_of_tables_is_a_sum_of_bernoulli_trials(customers, a):
    rng, opens = np.random.default_rng(0), a / (a + np.arange(customers))
    tables = np.reshape([count_tables(customers, a, stream_of(rng)) for _ in range(4000)], (4, -1))
    assert_means(tables, opens.sum())
    assert_means((tables - opens.sum()) ** 2, opens @ (1 - opens))


def test_the_search_finds_a_planted_structure():
    rng = np.random.default_rng(0)
    a, b, noise = (rng.integers(size, size=2000) for size in (2, 3, 4))
    c = np.where(rng.random(2000) < 0.8, 3 * a + b, rng.integers(6, size=2000))
    frame = pd.DataFrame({"a": a, "b": b, "noise": noise, "c": c})
    nodes = rc.Network(rc.Table.from_frame(frame, list(frame))).nodes
    parents = {node.target.key: {parent.key for parent in node.parents} for node in nodes}
    assert parents == {0: set(), 1: set(), 2: set(), 3: {0, 1}}


def test_a_table_too_large_to_list_is_fitted_by_gibbs_alone():
    frame = pd.DataFrame(np.random.default_rng(0).integers(30, size=(200, 12))).add_prefix("k")
    model = rc.Network(rc.Table.from_frame(frame, list(frame)))
    with pytest.raises(rc.InputError, match=r"the limit is 1,000,000\. Fit with method='gibbs'"):
        quick_fit(model, method="nuts")
    risk = rc.disclosure_risk(quick_fit(model), population_size=2000)
    assert risk.population_uniques.mean == pytest.approx(200, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parents": ["a"]}, "must be a dict"),
        ({"parents": {"a": "z"}}, "'z'"),
        ({"parents": {"a": "b", "b": "a"}}, "no cycle"),
        ({"parents": {"a": "a"}}, "no cycle"),
        ({"prior": "trybula"}, "needs Dirichlet or LogLinear"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.Network(table_of(SPARSE), **options)
