import numpy as np
import pytest

from rarecast.models.tables.data.keys import ANY, UNSEEN
from rarecast.models.tables.data.matching import Matcher, company


@pytest.mark.parametrize("seed", range(8))
def test_totals_against_a_comparison_of_every_pair(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 9, rng.integers(1, 7))
    cells, patterns = (rng.integers(shape, size=(rows, len(shape))) for rows in (400, 150))
    cells[rng.random(cells.shape) < 0.1 * (seed % 2)] = ANY
    patterns[rng.random(patterns.shape) < 0.3] = ANY
    patterns[rng.random(patterns.shape) < 0.02] = UNSEEN
    amounts = rng.poisson(1, (400, 3))
    agree = (patterns[:, None] == cells) | (patterns[:, None] == ANY) | (cells == ANY)
    found = Matcher.of(cells, amounts).totals(patterns)
    np.testing.assert_array_equal(found, agree.all(axis=2) @ amounts)


def test_with_no_keys_every_record_matches():
    assert company(np.empty((2, 0), int), np.array([3, 4])).tolist() == [7, 7]
