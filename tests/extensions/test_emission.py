"""A new emission is one class, and one line in `FAMILIES`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rarecast as rc
from rarecast.models.hmm.emissions import FAMILIES, Emission
from rarecast.models.hmm.priors import Prior


class Weibull(Emission):
    """Weibull with the given `mean` and `power`."""

    name = "weibull"
    support = "positive numbers"

    @property
    def priors(self):
        return super().priors | {"power": Prior("LogNormal", (0, 1))}

    def allows(self, x, trials):
        return x > 0

    def log_density(self, xp, x, eta, p):
        log_hazard = p["power"] * (xp.log(x) - eta + xp.gammaln(1 + 1 / p["power"]))
        return xp.log(p["power"] / x) + log_hazard - xp.exp(log_hazard)

    def cdf(self, x, eta, p):
        return stats.weibull_min.cdf(x, p["power"], scale=scale(np.exp(eta), p["power"]))

    def draw(self, xp, random, eta, p):
        unit = random.exponential(xp.ones_like(eta)) ** (1 / p["power"])
        return unit * xp.exp(eta - xp.gammaln(1 + 1 / p["power"]))


def scale(mean, power):
    return mean / stats.weibull_min.mean(power)


def test_it_is_fitted_checked_saved_and_scored(monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILIES, Weibull.name, Weibull)
    rng, mean, power = np.random.default_rng(0), np.array([2, 20]), np.array([1.5, 4])
    state = rng.integers(2, size=40).repeat(10)
    x = stats.weibull_min.rvs(power[state], scale=scale(mean, power)[state], random_state=rng)
    waits = rc.Sequences.from_frame(pd.DataFrame({"x": x}), value="x")
    fit = rc.fit(rc.HMM(waits, states=2, emission="weibull"), draws=400, random_seed=1)
    assert fit.diagnose().ok
    for name, truth in {"mean": mean, "power": power}.items():
        draws = fit.to_xarray()[name]
        assert (abs(draws.mean(["chain", "draw"]) - truth) < 4 * draws.std(["chain", "draw"])).all()
    fit.save(tmp_path / "fit.nc")
    assert rc.load(tmp_path / "fit.nc").log_likelihood(waits) == pytest.approx(
        fit.log_likelihood(waits)
    )
