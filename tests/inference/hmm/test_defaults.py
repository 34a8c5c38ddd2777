"""What is settled from the data, and the wrong models that used to pass their diagnosis."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import rarecast as rc

QUICK = {"method": "metropolis", "draws": 400, "random_seed": 1, "progressbar": False}
SPELLS = np.random.default_rng(5).permutation(np.arange(40) < 5).repeat(10)


def series(values, every=None):
    time = pd.date_range("2010-01-04", periods=len(values), freq=every) if every else None
    frame = pd.DataFrame({"x": values, "at": time})
    return rc.Sequences.from_frame(frame, time=every and "at", value="x")


def assert_recovers(fit, **truth):
    for name, value in truth.items():
        draws = fit.to_xarray()[name]
        assert (abs(draws.mean(["chain", "draw"]) - value) < 4 * draws.std(["chain", "draw"])).all()
    assert fit.diagnose().ok, fit.diagnose().problems


@pytest.mark.parametrize(
    ("draw", "emission", "reason"),
    [
        (lambda rng: rng.normal(70, 1.5, 300).round(), "normal", "too steady for counts"),
        (lambda rng: rng.poisson(70, 300), "poisson", "suits Poisson"),
        (lambda rng: rng.poisson(np.where(SPELLS, 9, 2)), "poisson", "suits Poisson"),
        (lambda rng: rng.negative_binomial(2, 0.1, 300), "negative_binomial", "a Poisson's is 1"),
        (lambda rng: rng.normal(1e9, 1, 300), "normal", "less than 1%"),
        (lambda rng: rng.normal(3, 3, 300).round(), "normal", "either sign"),
        (lambda rng: rng.normal(100, np.where(SPELLS, 9, 2)), "normal", "calm and volatile"),
        (lambda rng: rng.gamma(3, np.where(SPELLS, 9, 2)), "gamma", "positive amounts"),
    ],
)
def test_the_emission_is_chosen_by_fit_and_the_reason_is_given(draw, emission, reason):
    model = rc.HMM(series(draw(np.random.default_rng(0))))
    assert model.emission == emission
    assert reason in repr(model)


def test_one_negative_value_does_not_silently_change_the_emission():
    rng = np.random.default_rng(0)
    counts, amounts = rng.poisson(4, 300), rng.gamma(1, 20, 300)
    counts[7] = amounts[7] = -2
    with pytest.raises(
        rc.InputError, match=r"row 8: -2 is negative.*fit counts.*name the emission"
    ):
        rc.HMM(series(counts))
    with pytest.warns(UserWarning, match="row 8: -2 is negative"):
        rc.HMM(series(amounts))


def test_calm_and_volatile_states_are_ordered_by_their_spread():
    returns = np.random.default_rng(0).normal(0, np.where(SPELLS, 4, 1))
    fit = rc.fit(rc.HMM(series(returns), states=["calm", "volatile"], emission="normal"), **QUICK)
    assert_recovers(fit, mean=[0, 0], sd=[1, 4])
    assert ((fit.smooth(series(returns)).probabilities[:, 1] > 0.5) == SPELLS).mean() > 0.95


@pytest.mark.parametrize(("centre", "stuck"), [(1e9, 0), (-20, 60)])
def test_huge_values_and_a_stuck_sensor_converge(centre, stuck):
    values = np.random.default_rng(0).normal(centre + 5 * SPELLS, 1)
    values[100 : 100 + stuck] = values[99]
    model = rc.HMM(series(values))
    assert ("stuck sensor" in repr(model)) == bool(stuck)
    assert model.spec.order_by is None
    assert_recovers(rc.fit(model, **QUICK), mean=[centre, centre + 5], sd=[1, 1])


@pytest.mark.parametrize(
    ("mean", "failed"),
    [
        (lambda week: 20 + week / 10, {"rare_state_share"}),
        (lambda week: np.where(week % 52.18 < 7, 45, 20), {"rare_state_season"}),
        (lambda week: np.where(np.isin(week // 5, [3, 19, 28, 50, 67, 73, 99]), 45, 20), set()),
    ],
)
def test_a_rare_state_that_is_common_or_seasonal_fails_and_names_the_tracking_baseline(
    mean, failed
):
    weeks = series(np.random.default_rng(0).poisson(mean(np.arange(522))), "W-MON")
    checks = rc.fit(rc.HMM(weeks, emission="poisson"), **QUICK).data_checks
    assert {check.name for check in checks if check.status == "failed"} >= failed
    assert any("--baseline tracking" in check.advice for check in checks) == bool(failed)


def test_a_default_fit_imports_neither_pymc_nor_arviz():
    program = """
import sys, pandas as pd, rarecast as rc
counts = rc.Sequences.from_frame(pd.DataFrame({"n": [2, 3, 1, 2, 3, 2, 15, 17] * 30}), value="n")
assert rc.fit(rc.HMM(counts), draws=300, random_seed=1).diagnose().checked
print({"pymc", "pytensor", "arviz", "arviz_stats", "numba"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
