"""`HiddenMarkov` in a user's own model."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.graph import rewrite_graph
from pytensor.graph.traversal import applys_between
from scipy import special, stats

import rarecast as rc
from rarecast.inference.samplers.chains import as_tree
from rarecast.models.hmm.kernel.op import Forward, ForwardBackward
from tests.hmm import oracle
from tests.hmm.oracle import MEAN, TRANSITION

INITIAL = oracle.CHAIN["initial"]
QUICK = {"mode": "FAST_COMPILE"}
VALUES = np.array([[2, 7, np.nan, 1], [5, 3, np.nan, np.nan], [1, 1, 9, 12.0]])
TREND = np.linspace(1, 2, 4)[:, None]

EMISSIONS = {
    "fused": (lambda m: pm.Gamma.dist(2.0, 2 / m), lambda m: stats.gamma(2, scale=m / 2).logpdf),
    "weibull": (
        lambda m: pm.Weibull.dist(1.5, m),
        lambda m: stats.weibull_min(1.5, scale=m).logpdf,
    ),
    "by step": (lambda m: pm.Poisson.dist(m * TREND), lambda m: stats.poisson(m * TREND).logpmf),
}


def enumerated(name, mean, transition=TRANSITION):
    densities = np.nan_to_num(EMISSIONS[name][1](mean)(VALUES[..., None]))
    return [oracle.solve([density], transition=transition) for density in densities]


def declared(name, transition=TRANSITION):
    with pm.Model() as model:
        mean = pm.Flat("mean", shape=3)
        rc.HiddenMarkov("x", INITIAL, transition, EMISSIONS[name][0](mean), observed=VALUES)
    return model


@pytest.mark.parametrize("name", EMISSIONS)
def test_log_density_gradient_and_belief(name):
    model, solutions = declared(name), enumerated(name, MEAN)
    (each,) = model.compile_logp(model["x"], sum=False, **QUICK)({"mean": MEAN})
    np.testing.assert_allclose(each, [solution[0] for solution in solutions], atol=1e-10)

    def total(mean):
        return sum(solution[0] for solution in enumerated(name, mean))

    differences = [(total(MEAN + step) - total(MEAN - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(model.compile_dlogp(**QUICK)({"mean": MEAN}), differences, atol=1e-7)

    idata = as_tree({"mean": MEAN[None, None]}, dims={}, coords={})
    for smoothed in (False, True):
        belief = rc.state_probabilities(idata, model=model, smoothed=smoothed)
        expected = np.concatenate([solution[1 + smoothed] for solution in solutions])
        np.testing.assert_allclose(belief.probabilities, expected, atol=1e-11)


def test_the_value_and_its_gradient_share_one_pass():
    model = declared("fused")
    logp = model.logp()
    both = [logp, *pytensor.grad(logp, model.value_vars)]
    graph = rewrite_graph(both, include=("canonicalize", "specialize"))
    passes = [type(node.op) for node in applys_between([], graph)]
    assert (passes.count(Forward), passes.count(ForwardBackward)) == (0, 1)


def test_a_density_that_is_not_a_number_is_impossible():
    with pm.Model() as model:
        emission = pm.Normal.dist(pm.Flat("mean", shape=3))
        rc.HiddenMarkov("x", INITIAL, TRANSITION, emission, observed=VALUES)
    assert model.compile_logp(model["x"], **QUICK)({"mean": [1, np.nan, 3]}) == -np.inf


def test_a_matrix_for_each_step():
    matrices = special.softmax(np.random.default_rng(0).normal(size=(4, 3, 3)), axis=-1)
    found = declared("weibull", matrices).compile_logp(**QUICK)({"mean": MEAN})
    assert found == pytest.approx(sum(one[0] for one in enumerated("weibull", MEAN, matrices)))


def test_forward_draws_follow_the_chain():
    emission = pm.Normal.dist([0.0, 1.0, 2.0], 1e-3)
    chain = rc.HiddenMarkov.dist(INITIAL, TRANSITION, emission, shape=(20_000, 2))
    first, second = pm.draw(chain, random_seed=1, **QUICK).round().astype(int).T
    expected = 20_000 * np.array(INITIAL)[:, None] * TRANSITION
    assert stats.chisquare(np.bincount(3 * first + second), expected.ravel()).pvalue > 1e-3


def test_a_transposed_matrix_has_no_density():
    model = declared("fused", np.transpose(TRANSITION))
    assert model.compile_logp(**QUICK)({"mean": MEAN}) == -np.inf


def test_shapes_that_disagree_are_named():
    with pytest.raises(rc.InputError, match="must have shapes"):
        rc.HiddenMarkov.dist([0.5, 0.5], TRANSITION, pm.Poisson.dist(MEAN), shape=5)
    with pytest.raises(rc.InputError, match="states on its last axis"):
        rc.HiddenMarkov.dist(INITIAL, TRANSITION, pm.Poisson.dist(2.0), shape=5)


@pytest.mark.slow
def test_pymc_samples_it_and_predicts_from_it():
    rng = np.random.default_rng(2)
    counts = rng.poisson(np.repeat(rng.choice([2, 14], (6, 8)), 5, axis=1))
    with pm.Model(coords={"state": ["calm", "busy"]}):
        rate = pm.LogNormal("rate", [0.5, 2.5], 0.5, dims="state")
        transition = pm.Dirichlet("transition", [[9, 1], [1, 9]])
        rc.HiddenMarkov("counts", [0.5, 0.5], transition, pm.Poisson.dist(rate), observed=counts)
        idata = pm.sample(300, tune=300, chains=2, random_seed=3, quiet=True)
        predicted = pm.sample_posterior_predictive(idata, random_seed=3, progressbar=False)
        belief = rc.state_probabilities(idata)
    np.testing.assert_allclose(
        idata["posterior"]["rate"].mean(["chain", "draw"]), [2, 14], rtol=0.2
    )
    assert predicted["posterior_predictive"]["counts"].shape == (2, 300, 6, 40)
    assert ((belief.probabilities.sel(state="busy") > 0.5) == (counts.ravel() > 6)).mean() > 0.95
