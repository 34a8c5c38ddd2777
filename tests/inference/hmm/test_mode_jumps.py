"""Moves between modes, on a mixture whose weights and moments are known."""

from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest
from scipy import optimize, special, stats

from rarecast.inference.hmm.samplers import nuts
from rarecast.inference.hmm.samplers.mode_jumps import ModeJumps
from rarecast.inference.hmm.samplers.modes import Mode

WEIGHTS = np.array([0.7, 0.3])
MEANS = np.array([[0.0, 0.0], [12.0, -5.0]])
COVARIANCES = np.array([[[1.0, 0.6], [0.6, 1.0]], [[0.1, 0.0], [0.0, 4.0]]])
PARTS = [stats.multivariate_normal(*part) for part in zip(MEANS, COVARIANCES, strict=True)]

# Measured badly on purpose: off centre, of the wrong shapes, and with the weights reversed.
OVERLAY = ModeJumps([Mode(MEANS[1] + 0.2, 0.0, np.diag([0.2, 3])), Mode(MEANS[0], -1.0, np.eye(2))])


def density(point):
    terms = np.log(WEIGHTS) + [part.logpdf(point) for part in PARTS]
    slopes = np.linalg.solve(COVARIANCES, (MEANS - point)[..., None])[..., 0]
    return special.logsumexp(terms), special.softmax(terms) @ slopes


def gradients(points):
    return nuts.stacked(density, points)


def assert_follows_the_mixture(points):
    far = points[..., 0] > 6
    for drawn, expected in [
        (far, WEIGHTS[1]),
        (points[..., 1], WEIGHTS @ MEANS[:, 1]),
        (far * (points[..., 0] - MEANS[1, 0]) ** 2, WEIGHTS[1] * COVARIANCES[1, 0, 0]),
        (~far * points.prod(axis=-1), WEIGHTS[0] * COVARIANCES[0, 0, 1]),
    ]:
        error = az.mcse(drawn.astype(float))
        assert abs(drawn.mean() - expected) < 4 * error
        assert error < 0.06 * drawn.std()


@pytest.mark.parametrize("score", [[0.0, 0.0], [1.5, -2.0], [6.0, -1.0]])
def test_the_gradient_is_that_of_the_density(score):
    score = np.array(score)
    numeric = optimize.approx_fprime(score, lambda z: OVERLAY.gradient(z, gradients)[0], 1e-7)
    np.testing.assert_allclose(OVERLAY.gradient(score, gradients)[1], numeric, atol=1e-4)


def test_a_jump_changes_the_mode_and_keeps_the_distribution():
    rng = np.random.default_rng(0)
    part = rng.choice(2, 2000, p=WEIGHTS)
    before = np.array([rng.multivariate_normal(MEANS[k], COVARIANCES[k]) for k in part])
    after = np.array([OVERLAY.jump(x, lambda points: gradients(points)[0], rng) for x in before])
    assert ((after[:, 0] > 6) != part).mean() > 0.2
    assert_follows_the_mixture(after[None])


@pytest.mark.slow
def test_nuts_weighs_both_modes_and_one_seed_repeats_it():
    prior = SimpleNamespace(centre=np.zeros(2), as_draws=lambda points, _: points)

    def run(draws):
        return nuts.overlaid(
            density, prior, OVERLAY, draws=draws, tune=min(draws, 100), chains=2, random_seed=1
        )

    assert_follows_the_mixture(run(500))
    np.testing.assert_array_equal(run(20), run(20))


def test_a_mode_of_no_weight_is_no_rival():
    assert not ModeJumps(
        [Mode(MEANS[0], 0.0, np.eye(2)), Mode(MEANS[1], -9.0, np.eye(2))]
    ).has_rivals
