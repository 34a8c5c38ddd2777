"""R-hat, ESS and MCSE against ArviZ."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from rarecast.inference.diagnostics import estimators


@pytest.mark.parametrize("shape", [(4, 500), (2, 101), (3, 4), (4, 7), (2, 12), (1, 300)])
def test_each_estimator_equals_that_of_arviz(shape):
    rng = np.random.default_rng(1)
    chains = [lfilter([1], [1, -phi], rng.normal(size=shape)) for phi in (0, 0.6, 0.99, -0.7)]
    apart = chains[0] + np.arange(shape[0])[:, None]
    draws = np.array([*chains, apart, np.round(chains[1]), np.exp(3 * chains[1])])
    pairs = [
        (estimators.ess_bulk, array_stats.ess),
        (estimators.ess_mean, lambda x: array_stats.ess(x, method="mean")),
        (estimators.ess_tail, lambda x: array_stats.ess(x, method="tail", prob=(0.05, 0.95))),
        (estimators.mcse_mean, array_stats.mcse),
        *([(estimators.r_hat, array_stats.rhat)] if shape[0] > 1 else []),
    ]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours(draws), [theirs(one) for one in draws], rtol=1e-8)
        np.testing.assert_allclose(ours(draws[1]), theirs(draws[1]), rtol=1e-8)


def test_the_effective_sample_size_ignores_the_unit():
    draws = np.random.default_rng(1).normal(size=(4, 200)).cumsum(axis=1)
    assert estimators.ess_mean(1e-200 * draws) == pytest.approx(estimators.ess_mean(draws))
