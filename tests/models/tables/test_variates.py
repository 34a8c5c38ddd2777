"""The kernels' random numbers."""

import numpy as np
from scipy import stats

from rarecast.models.tables.variates import deal


def test_dealing_is_multinomial_for_small_counts_and_large():
    weights, rng = np.array([[2.0, 0, 1, 5], [0, 3, 3, 0]]), np.random.default_rng(0)
    counts, rows = np.tile([1, 7, 0, 300], 2000), np.tile([0, 0, 0, 1], 2000)
    of, column, sizes = deal(counts, rows, weights, rng)
    split = np.zeros((len(counts), 4), dtype=int)
    split[of, column] = sizes
    assert (sizes > 0).all() and (split.sum(1) == counts).all()
    assert not split[weights[rows] == 0].any()
    for first, count, chance in ((0, 1, 5 / 8), (1, 7, 5 / 8), (3, 300, 1 / 2)):
        drawn, expected = split[first::4, 3 - rows[first]], stats.binom(count, chance)
        below = np.bincount(drawn, minlength=count + 1).cumsum() / 2000
        # Kolmogorov's bound at 0.001
        assert abs(below - expected.cdf(range(count + 1))).max() < 2 / np.sqrt(2000)
