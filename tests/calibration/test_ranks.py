import numpy as np
import pytest

from tests.calibration.ranks import assert_calibrated


def normal_mean(shift=0.0, spread=1.0):
    """One observation of a standard normal mean, whose posterior is N(y / 2, 1 / 2)."""

    def trial(rng):
        mean = rng.normal(size=3)
        noise = np.sqrt(0.5) * (shift + spread * rng.normal(size=(2, 100, 3)))
        draws = rng.normal(mean) / 2 + noise
        truth = {"mean": mean, "positive": mean > 0, "one": 1}
        return truth, {"mean": draws, "positive": draws > 0, "one": np.ones((2, 100))}

    return trial


def test_a_right_posterior_passes_with_discrete_and_constant_quantities():
    assert_calibrated(normal_mean(), 300)


@pytest.mark.parametrize("fault", [{"shift": 0.6}, {"spread": 0.5}, {"spread": 1.7}])
def test_a_wrong_posterior_fails(fault):
    with pytest.raises(AssertionError, match="Not uniform"):
        assert_calibrated(normal_mean(**fault), 60)
