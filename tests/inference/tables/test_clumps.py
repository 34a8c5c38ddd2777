import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

import rarecast as rc
from rarecast.inference.tables.population.clump_intensity import draw_intensities
from rarecast.inference.tables.samplers.clump_steps import split_counts
from rarecast.models.tables.clumps import graph as clumps_graph
from rarecast.models.tables.clumps import model as clumps
from rarecast.models.tables.clumps.model import LOWER, MAX_EXACT_COUNT, PARAMETERS, UPPER
from tests.tables.posteriors import (
    FALSE_ALARMS,
    UNCOMPILED,
    assert_means,
    quick_fit,
    sampled,
    table_of,
)

SIZES = [np.array(p) for p in ([0.5, -0.3, -2.0], [-2.0, 0.6, -5.0], [2.0, 0.0, -0.8])]


def twins_and_weights(log_twins, log_spread, log_solitary):
    """The values of y above 0 and their chances, as the model describes them, on the last axis."""
    nodes, edges = np.linspace(-4, 4, 65), np.geomspace(1e-3, 1, 11)
    c, s, short = (np.exp(x)[..., None] for x in (log_twins, log_spread, log_solitary))
    weights = stats.norm.pdf(nodes) / stats.norm.pdf(nodes).sum()
    twins = c * np.exp(s * nodes - s**2 / 2), c * (edges[1:] + edges[:-1]) / 2
    chances = (1 - short) * weights, short * np.diff(edges)
    return np.concatenate(twins, axis=-1), np.concatenate(chances, axis=-1)


def simulate_cells(parameters, rate, cells, rng):
    """Each cell's intensity, count and number of seen clumps, by simulating every clump."""
    twins, weights = twins_and_weights(*parameters)
    each = rng.poisson(rate * weights / twins, (cells, len(twins)))
    cell, node = (np.repeat(index, each[each > 0]) for index in np.nonzero(each))
    rows, lone_rate = rng.poisson(twins[node]), rate * (1 - weights.sum())
    lone = rng.poisson(lone_rate, cells)
    sums = (np.bincount(cell, values, cells) for values in (twins[node], rows, rows > 0))
    return lone_rate + next(sums), lone + next(sums).astype(int), lone + next(sums).astype(int)


def probabilities(parameters, rate, largest):
    sizes = clumps.clump_sizes(parameters, largest, clumps.REMNANTS)
    q = sizes.bell @ rate ** np.arange(largest + 1)
    return np.exp(-sizes.rho * rate) * q


def assert_frequencies(values, chances):
    """Whole numbers follow these chances of 0, 1, ..., with the rare values pooled."""
    observed = np.bincount(values, minlength=len(chances))[: len(chances)]
    expected = len(values) * chances
    common = expected > 10
    observed, expected = (
        np.append(x[common], len(values) - x[common].sum()) for x in (observed, expected)
    )
    statistic = ((observed - expected) ** 2 / expected.clip(1)).sum()
    assert stats.chi2.sf(statistic, common.sum()) > FALSE_ALARMS


@pytest.mark.parametrize("parameters", [SIZES[0], SIZES[2]])
def test_the_recursion_and_its_draws_against_simulated_clumps(parameters):
    rng, rate = np.random.default_rng(0), 2.0
    intensity, counts, seen = simulate_cells(parameters, rate, 40_000, rng)
    chances, sizes = (
        probabilities(parameters, rate, 60),
        clumps.clump_sizes(parameters, 60, clumps.REMNANTS),
    )
    assert_frequencies(counts, chances)
    new, missed = clumps.Arrivals(sizes), clumps.Arrivals(sizes, 3.0)
    assert_frequencies(new.rows_in(rng.poisson(new.per_rate * rate, 40_000), rng), chances)
    ours = missed.rows_in(rng.poisson(missed.per_rate * rate, 40_000), rng)
    assert stats.ks_2samp(ours, rng.poisson(3 * intensity[counts == 0])).pvalue > FALSE_ALARMS

    for count in (0, 1, 2, 5):
        same, rates = np.full(20_000, count), np.full(20_000, rate)
        drawn = draw_intensities(sizes, same, rates, rng)
        # The chance of no further row in a population of 2 and of 10 samples, and the mean.
        for statistic in (lambda x: np.exp(-x), lambda x: np.exp(-9 * x), lambda x: x):
            ours, theirs = statistic(drawn), statistic(intensity[counts == count])
            error = np.append(ours, theirs).std() * np.sqrt(1 / len(ours) + 1 / len(theirs))
            assert abs(ours.mean() - theirs.mean()) < 4 * error
        joining, room = np.array([[rate]]), clumps.room_for_sizes(count + 1, clumps.REMNANTS)
        clumps.to_next_row_rates(parameters[None], clumps.REMNANTS, *room, same[:1], joining)
        assert_means(drawn.reshape(4, -1), joining[0])
        if count > 1:
            split = split_counts(sizes, same, rates, rng)
            assert stats.ttest_ind(split, seen[counts == count]).pvalue > FALSE_ALARMS


def test_with_no_twins_the_counts_are_poisson():
    chances = probabilities(np.array([LOWER[0], -1.0, -3.0]), 3.0, 15)
    np.testing.assert_allclose(chances, stats.poisson.pmf(np.arange(16), 3.0), rtol=1e-4)


def test_pymc_and_the_kernel_have_one_likelihood():
    counts = np.array([0, 1, 2, 7, 40, MAX_EXACT_COUNT, MAX_EXACT_COUNT + 1, 5000])
    rates = np.array([0.5, 1e-4, 3.0, 2.0, 30.0, 150.0, 150.0, 4000.0])
    with pm.Model(coords={"cell": range(len(counts))}) as model:
        clumps_graph.observe(pt.as_tensor(rates), counts, clumped=True)
    model = remove_value_transforms(model)
    logp = model.compile_logp(model["counts"], sum=False, **UNCOMPILED)
    for parameters in SIZES:
        sizes = clumps.clump_sizes(parameters, MAX_EXACT_COUNT, clumps.REMNANTS)
        kernel = [
            clumps.sum_log_q(sizes.bell, sizes.dispersion, counts[[i]], rates[[i]], 1.0)
            for i in range(len(counts))
        ]
        (declared,) = logp(dict(zip(PARAMETERS, parameters, strict=True)))
        np.testing.assert_allclose(declared, kernel - sizes.rho * rates, rtol=1e-8)


def test_the_gradient_beyond_the_recursion_is_that_of_the_kernel():
    counts, rates = np.array([3, MAX_EXACT_COUNT + 70]), np.array([2.0, 150.0])
    with pm.Model(coords={"cell": range(2)}) as model:
        clumps_graph.observe(pt.as_tensor(rates), counts, clumped=True)
    model = remove_value_transforms(model)
    gradient = pt.grad(
        model.logp(model["counts"]), [model.rvs_to_values[model[n]] for n in PARAMETERS]
    )
    point = dict(zip(PARAMETERS, SIZES[0], strict=True))
    found = model.compile_fn(gradient, **UNCOMPILED)(point)

    def kernel(parameters):
        sizes = clumps.clump_sizes(parameters, 3, clumps.REMNANTS)
        return clumps.sum_log_q(sizes.bell, sizes.dispersion, counts, rates, 1.0) - sizes.rho * 152

    expected = [(kernel(SIZES[0] + h) - kernel(SIZES[0] - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "method", ["gibbs", pytest.param("nuts", marks=[pytest.mark.slow, pytest.mark.lengthy])]
)
def test_the_clump_parameters_match_quadrature(method):
    counts, alpha = np.array([0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 5, 7, 9]), 4.0
    posterior = sampled(
        rc.LogLinear(table_of(counts), prior=alpha, clumps=True),
        method,
        2000,
    )

    def midpoints(low, high, size):
        return low + (high - low) * (np.arange(size) + 0.5) / size

    grid = np.meshgrid(*map(midpoints, [LOWER[0], -2.7, LOWER[2]], UPPER, [80, 16, 12]))
    grid = [axis.ravel() for axis in grid]
    twins, weights = twins_and_weights(*grid)
    solitary, reach = 1 - weights.sum(1), counts.max() + 1
    # Per unit of rate, the clumps with 1, 2, ... rows in the sample, and with any.
    sized = np.array([(weights / twins * stats.poisson.pmf(j, twins)).sum(1) for j in range(reach)])
    sized[0], sized[1] = 0, sized[1] + solitary
    rho = solitary - (weights / twins * np.expm1(-twins)).sum(1)
    # The rates are independent gammas, so a cell's number of clumps is negative binomial.
    chances, rows = np.zeros_like(sized), np.eye(reach, 1) * np.ones_like(rho)
    for t in range(reach):
        chances += rows * stats.nbinom.pmf(t, alpha, alpha / (alpha + counts.mean() * rho))
        rows = np.array([(rows[: f + 1] * sized[f::-1]).sum(0) / rho for f in range(reach)])
    weight = chances[counts].prod(0) * stats.norm.pdf(grid[1], -0.5, 0.5)

    for name, values in zip(PARAMETERS, grid, strict=True):
        assert_means(posterior["posterior"][name].to_numpy(), np.average(values, weights=weight))


def test_clumps_keep_repeated_orders_from_passing_as_population_uniques():
    rng = np.random.default_rng(0)
    orders = rng.poisson(0.25, (12, 12, 12))
    population = rng.poisson(rng.gamma(2.0 * orders, 8.0))
    sample = rng.binomial(population, 0.1)

    table, found = table_of(sample), {}
    for clumped in (True, False):
        fit = quick_fit(rc.LogLinear(table, 1, clumps=clumped), tune=200)
        risk = rc.disclosure_risk(fit, population_size=population.sum())
        found[clumped] = risk.expected_matches, fit.diagnose().to_frame().set_index("name")
    truth = (1 / population[sample == 1]).sum()
    assert found[True][0].lower < truth < found[True][0].upper
    assert found[False][0].lower > 2 * truth
    assert found[True][1].loc["half_sample", "status"] == "passed"
    assert found[False][1].loc["half_sample", "status"] == "failed"
    assert "overstates" in found[False][1].loc["half_sample", "advice"]


@pytest.mark.filterwarnings("error")
def test_the_largest_clumps_do_not_overflow():
    """A cell of 128 rows is then one clump, whose intensity is near its count."""
    sizes = clumps.clump_sizes(UPPER, MAX_EXACT_COUNT, clumps.REMNANTS)
    counts, rng = np.full(200, MAX_EXACT_COUNT), np.random.default_rng(0)
    drawn = draw_intensities(sizes, counts, np.full(200, 1e-3), rng)
    assert (abs(drawn - MAX_EXACT_COUNT) < 6 * np.sqrt(MAX_EXACT_COUNT)).all()
