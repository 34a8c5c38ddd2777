"""A cell's mean survey weight, from which its unsampled members follow."""

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.inference.tables.margins.population import Population
from rarecast.inference.tables.population.remainder import Cells
from tests.tables.posteriors import SPARSE, all_cells, assert_means, quick_fit, table_of
from tests.tables.samples import drawn_fit, exact_fit

RECORDS = 3000


def weighted(weight_of, seed=0):
    """A table of mostly unique records, with the weights that `weight_of` draws for them."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.integers([2, 8, 10, 30], size=(RECORDS, 4)), columns=list("abcd"))
    rows["w"] = weight_of(rows, rng)
    return rc.Table.from_frame(rows, list("abcd"), ordinal="d", weight="w")


def mean_weights(table, codes=None):
    return Cells.of(table, table.weights.sum(), codes).ratio + 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "noise",
    [
        lambda rows, rng: rng.choice([1.25, 40.0], RECORDS),
        lambda rows, rng: 1 + rng.lognormal(3, 1, RECORDS),
    ],
    ids=["two strata", "heavy tail"],
)
def test_weights_that_ignore_the_keys_are_a_population_size(noise, seed):
    table = weighted(noise, seed)
    np.testing.assert_allclose(mean_weights(table), table.weights.sum() / RECORDS)


def test_weights_that_the_keys_fix_are_taken_as_they_are_even_in_empty_cells():
    table = weighted(lambda rows, _: np.where(rows["b"] == 3, 1.25, 40.0))
    codes = all_cells(table).codes
    expected = np.where(table.label_frame(codes)["b"] == 3, 1.25, 40.0)
    np.testing.assert_allclose(mean_weights(table, codes), expected, rtol=1e-3)


def test_the_part_that_the_keys_explain_is_found_through_noise():
    def mean(rows):
        return 20 * np.exp(0.8 * rows["a"] - 0.04 * rows["d"]).to_numpy()

    table = weighted(lambda rows, rng: mean(rows) * rng.gamma(4, 1 / 4, RECORDS))
    errors = np.log(mean_weights(table) / mean(table.label_frame(table.codes)))
    # One record's weight is off by 0.5. The mean of the 100 at a level of d is off by 0.05.
    assert np.sqrt(np.mean(errors**2)) < 0.075


def test_a_saved_fit_keeps_what_the_regression_needs(tmp_path):
    fit = exact_fit(weighted(lambda rows, rng: rng.choice([2.0, 30.0], RECORDS) + 9 * rows["a"]))
    fit.save(tmp_path / "fit.nc")
    loaded = rc.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(mean_weights(loaded.table), mean_weights(fit.table))


@pytest.mark.parametrize(
    "fit_of",
    [
        lambda table: exact_fit(table, 0.5, draws=200),
        lambda table: drawn_fit(table, 0.5, 400),
        lambda table: quick_fit(rc.Network(table), draws=200),
        lambda table: quick_fit(rc.LogLinear(table, clumps=False), draws=200),
    ],
    ids=["dirichlet", "own", "network", "loglinear"],
)
def test_the_unsampled_fill_the_empty_cells_as_the_fit_expects(fit_of):
    rows = table_of(SPARSE).to_frame().assign(w=lambda rows: 5 + 10 * rows["a"])
    levels = dict(zip("abc", map(range, SPARSE.shape), strict=True))
    table = rc.Table.from_frame(rows, list("abc"), count="sample_count", weight="w", levels=levels)
    fit, rng, drawn = fit_of(table), np.random.default_rng(0), np.zeros((400, *SPARSE.shape))
    for draw, members in enumerate(drawn):
        codes, counts = Population(fit, table.weights.sum(), 0).draw_unsampled(draw, rng)
        np.add.at(members, tuple(codes.T), counts)
    assert not drawn[:, SPARSE > 0].any()
    empty = Cells.of(table, codes=np.argwhere(SPARSE == 0))
    shares = np.exp(fit.log_predictive(empty, leave_one_out=False))
    expected = np.bincount(empty.codes[:, 0], (4 + 10 * empty.codes[:, 0]) * SPARSE.sum() * shares)
    assert_means(drawn.sum((2, 3)).reshape(2, 200, 2), expected, reference_error=0.04 * expected)
