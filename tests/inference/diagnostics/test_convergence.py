import arviz as az
import numpy as np
import pytest
from scipy.signal import lfilter

from rarecast.inference.diagnostics.convergence import convergence_checks
from rarecast.inference.samplers.chains import as_tree
from rarecast.models.errors import InputError

OF_DRAWS = {"r_hat", "ess_bulk", "ess_tail", "modes"}
OF_STATISTICS = {"divergences", "energy", "tree_depth"}


def chains(*shape, rho=0.0, count=4, length=1000, seed=0):
    """Stationary AR(1) chains of unit variance, whose ESS is (1 - rho) / (1 + rho) a draw."""
    noise = np.random.default_rng(seed).normal(size=(count, length, *shape))
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], noise, axis=1)


def check(posterior, var_names=None, **stats):
    tree = as_tree(posterior, dims={}, coords={}, sample_stats=stats)
    return {found.name: found for found in convergence_checks(tree, var_names)}


def having(status, checks):
    return {name for name, found in checks.items() if found.status == status}


def test_a_healthy_fit_passes_and_quotes_arviz():
    draws = chains(3, rho=0.3)
    checks = check({"x": draws, "fixed": np.ones((4, 1000)), "zero": np.full((4, 1000), -np.inf)})
    assert having("passed", checks) == OF_DRAWS
    assert having("skipped", checks) == OF_STATISTICS
    summary = az.summary(az.from_dict({"posterior": {"x": draws}}), round_to="none")
    assert f"{summary['r_hat'].max():.3f}" in checks["r_hat"].finding
    assert f"{summary['ess_bulk'].min():,.0f}" in checks["ess_bulk"].finding


def test_thousands_of_parameters_do_not_fail_by_chance_nor_hide_one_that_is_wrong():
    draws = chains(2000, rho=0.7)
    assert not having("failed", check({"x": draws}))
    draws[0, :, 1234] += 1
    draws[:, :, 77] = chains(rho=0.99, seed=1)
    checks = check({"x": draws})
    assert {"r_hat", "ess_bulk"} <= having("failed", checks)


@pytest.mark.parametrize("fault", ["shift", "scale", "drift"])
def test_chains_that_disagree_fail_r_hat(fault):
    draws = chains(400)
    if fault == "shift":
        draws[0, :, 301] += 0.5
    elif fault == "scale":
        draws[0, :, 301] *= 3
    else:
        draws[:, :, 301] += np.linspace(0, 1, 1000)
    found = check({"x": draws})["r_hat"]
    assert found.status == "failed"
    assert "x[301]" in found.finding
    assert "draws" in found.advice


def test_slow_chains_fail_ess():
    assert {"ess_bulk", "ess_tail"} <= having("failed", check({"x": chains(rho=0.97)}))


def test_modes_show_in_the_draws_or_in_the_log_density():
    one_apart = np.array([[0], [0], [8], [0]])
    assert "chain 2" in check({"x": chains() + one_apart})["modes"].finding
    assert {"r_hat", "modes"} <= having("failed", check({"x": np.zeros((4, 100)) + one_apart}))
    for name in "logp", "lp":
        checks = check({"x": chains()}, **{name: chains(seed=1) - one_apart})
        assert having("failed", checks) == {"modes"}
        assert "Chain 2" in checks["modes"].finding


@pytest.mark.parametrize(
    ("name", "statistic", "good", "bad"),
    [
        ("divergences", "diverging", np.zeros((4, 1000), bool), chains() > 3),
        ("energy", "energy", chains(rho=0.5), chains(rho=0.95)),
        ("tree_depth", "maxdepth_reached", chains() > 3, chains() > 1),
        ("tree_depth", "reached_max_treedepth", chains() > 3, chains() > 1),
        ("tree_depth", "depth", np.full((4, 1000), 3), np.full((4, 1000), 10)),
        ("tree_depth", "tree_depth", np.full((4, 1000), 3), np.full((4, 1000), 10)),
    ],
)
def test_each_statistic_of_nuts_can_pass_and_fail(name, statistic, good, bad):
    assert check({"x": chains()}, **{statistic: good})[name].status == "passed"
    assert having("failed", check({"x": chains()}, **{statistic: bad})) == {name}


@pytest.mark.parametrize(
    ("draws", "skipped"),
    [
        (chains(count=1), {"r_hat", "modes"}),
        (chains(length=3), OF_DRAWS),
        (chains(2, count=1, length=1), OF_DRAWS),
        (np.ones((4, 100)), OF_DRAWS),
    ],
)
def test_what_cannot_run_is_skipped(draws, skipped):
    checks = check({"x": draws})
    assert having("skipped", checks) == skipped | OF_STATISTICS
    assert not having("failed", checks)


def test_nan_draws_fail():
    draws = chains(2)
    draws[1, 5, 1] = np.nan
    checks = check({"x": draws})
    assert "x[1]" in checks["draws"].finding
    assert not having("passed", checks)


def test_only_the_named_variables_are_checked():
    posterior = {"good": chains(), "slow": chains(rho=0.99)}
    assert not having("failed", check(posterior, ["good"]))
    with pytest.raises(InputError, match="Did you mean 'good'"):
        check(posterior, ["god"])
