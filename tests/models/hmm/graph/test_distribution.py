"""`HiddenMarkov` in a user's own model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from pytensor.graph import rewrite_graph
from pytensor.graph.traversal import applys_between
from scipy import special, stats

import rarecast as rc
from rarecast.inference.samplers.chains import as_tree
from rarecast.models.hmm.kernel.op import ByStep, Forward, ForwardBackward
from tests.hmm import oracle
from tests.hmm.oracle import MEAN, TRANSITION

INITIAL = oracle.CHAIN["initial"]
QUICK = {"mode": "FAST_COMPILE"}
VALUES = np.array([[2, 7, np.nan, 1], [5, 3, np.nan, np.nan], [1, 1, 9, 12.0]])
TREND = np.linspace(1, 2, 4)[:, None]
DESIGN = TREND ** [1, 2] / [1, 9]

EMISSIONS = {
    "fused": (lambda m: pm.Gamma.dist(2.0, 2 / m), lambda m: stats.gamma(2, scale=m / 2).logpdf),
    "weibull": (
        lambda m: pm.Weibull.dist(1.5, m),
        lambda m: stats.weibull_min(1.5, scale=m).logpdf,
    ),
    "by step": (lambda m: pm.Poisson.dist(m * TREND), lambda m: stats.poisson(m * TREND).logpmf),
    "gamma function": (
        lambda m: pm.NegativeBinomial.dist(mu=3.0, alpha=m),
        lambda m: stats.nbinom(m, m / (m + 3)).logpmf,
    ),
    "matrix product": (
        lambda m: pm.StudentT.dist(4, mu=pm.math.dot(DESIGN, pm.math.stack([m, m**2])), sigma=m),
        lambda m: stats.t(4, DESIGN @ [m, m**2], m).logpdf,
    ),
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
def test_log_density_and_gradient(name):
    model = declared(name)
    (each,) = model.compile_logp(model["x"], sum=False, **QUICK)({"mean": MEAN})
    densities = np.nan_to_num(EMISSIONS[name][1](MEAN)(VALUES[..., None]))
    so_far = [[oracle.solve([one[: t + 1]])[0] for t in range(4)] for one in densities]
    np.testing.assert_allclose(each.cumsum(axis=1), so_far, atol=1e-10)

    def total(mean):
        return sum(solution[0] for solution in enumerated(name, mean))

    differences = [(total(MEAN + step) - total(MEAN - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(model.compile_dlogp(**QUICK)({"mean": MEAN}), differences, atol=1e-7)


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("fused", "matrix product") else pytest.param(name, marks=pytest.mark.slow)
        for name in EMISSIONS
    ],
)
def test_the_belief(name):
    model, solutions = declared(name), enumerated(name, MEAN)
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
    assert ([passes.count(op) for op in (ByStep, Forward, ForwardBackward)]) == [0, 0, 1]


def test_a_density_that_is_not_a_number_is_impossible():
    with pm.Model() as model:
        emission = pm.Normal.dist(pm.Flat("mean", shape=3))
        rc.HiddenMarkov("x", INITIAL, TRANSITION, emission, observed=VALUES)
    assert model.compile_logp(model["x"], **QUICK)({"mean": [1, np.nan, 3]}) == -np.inf


def test_a_matrix_for_each_step():
    matrices = special.softmax(np.random.default_rng(0).normal(size=(4, 3, 3)), axis=-1)
    found = declared("fused", matrices).compile_logp(**QUICK)({"mean": MEAN})
    assert found == pytest.approx(sum(one[0] for one in enumerated("fused", MEAN, matrices)))


def test_forward_draws_follow_the_chain():
    emission = pm.Normal.dist([0.0, 1.0, 2.0], 1e-3)
    chain = rc.HiddenMarkov.dist(INITIAL, TRANSITION, emission, shape=(20_000, 2))
    first, second = pm.draw(chain, random_seed=1, **QUICK).round().astype(int).T
    expected = 20_000 * np.array(INITIAL)[:, None] * TRANSITION
    assert stats.chisquare(np.bincount(3 * first + second), expected.ravel()).pvalue > 1e-3


def test_a_transposed_matrix_has_no_density():
    model = declared("fused", np.transpose(TRANSITION))
    assert model.compile_logp(**QUICK)({"mean": MEAN}) == -np.inf


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"initial": [0.5, 0.5]}, "must have shapes"),
        ({"initial": [INITIAL] * 5}, "must have shapes"),
        ({"emission": lambda: pm.Poisson.dist(2.0)}, "states on its last axis"),
        ({"transition": [TRANSITION] * 5}, r"transition has shape \(5, 3, 3\).*x\[:, None\]"),
        ({"emission": lambda: pm.Poisson.dist([MEAN] * 5)}, r"emission has shape \(5, 3\)"),
        ({"emission": lambda: pm.Poisson.dist(pm.Flat("m", dims="two"))}, "must have shapes"),
        ({"dims": ("two", None)}, "5 entries along 'two'"),
    ],
)
def test_a_wrong_shape_is_named_when_the_model_is_built(changed, message):
    given = {
        "initial": INITIAL,
        "transition": TRANSITION,
        "emission": lambda: pm.Poisson.dist(MEAN),
    }
    with pm.Model(coords={"two": [0, 1]}), pytest.raises(rc.InputError, match=message):
        emission = (given | changed)["emission"]()
        rc.HiddenMarkov("x", **given | changed | {"emission": emission}, observed=np.ones((5, 4)))


def test_a_matrix_for_each_entity():
    matrices = special.softmax(np.random.default_rng(0).normal(size=(3, 1, 3, 3)), axis=-1)
    found = declared("fused", matrices).compile_logp(**QUICK)({"mean": MEAN})
    expected = [enumerated("fused", MEAN, matrices[i, 0])[i][0] for i in range(3)]
    assert found == pytest.approx(sum(expected))


def test_a_multivariate_emission():
    means, cov = np.array([[0.0, 1], [2, 0], [3, 3]]), np.array([[1.0, 0.6], [0.6, 2]])
    frame = oracle.panel([4, 2], a=np.arange(6.0), b=np.arange(6.0)[::-1]).drop(1)
    data = rc.Sequences.from_frame(frame, entity="who", time="day", value=["a", "b"])
    with pm.Model() as model:
        x = rc.HiddenMarkov("x", INITIAL, TRANSITION, pm.MvNormal.dist(means, cov), observed=data)
    total = 0
    for _, rows in frame.groupby("who"):
        density = np.zeros((rows["day"].max() + 1, 3))
        each = [stats.multivariate_normal(mean, cov).logpdf(rows[["a", "b"]]) for mean in means]
        density[rows["day"]] = np.transpose(each)
        total += oracle.solve([density])[0]
    assert model.compile_logp(**QUICK)({}) == pytest.approx(total)
    assert pm.draw(x, **QUICK).shape == (2, 4, 2)


def believed(data, emission, dims=None, **coords):
    with pm.Model(coords={"state": ["low", "high"], **coords}) as model:
        rate = pm.Flat("rate", dims="state")
        chain = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
        rc.HiddenMarkov("x", *chain, emission(rate), observed=data, dims=dims)
    idata = as_tree({"rate": [[[3.0, 9.0]]]}, dims={}, coords={})
    return model, rc.state_probabilities(idata, model=model).probabilities


def test_known_states_and_exposure_count_as_they_do_in_an_hmm():
    frame = oracle.panel([3], x=3, seen=[None, "high", None], hours=[1, 0.5, 2])
    chain = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]], "mean": [3, 9]}
    fit = rc.HMMFit.from_parameters(states=["low", "high"], emission="poisson", **chain)
    for options in ({"exposure": "hours"}, {"known_state": "seen"}):
        data = rc.Sequences.from_frame(frame, time="day", value="x", **options)
        model, belief = believed(data, pm.Poisson.dist)
        logp = model.compile_logp(**QUICK)({"rate": chain["mean"]})
        assert logp == pytest.approx(fit.log_likelihood(data))
        np.testing.assert_allclose(belief, fit.filter(data).probabilities)
    assert belief[1, 1] == pytest.approx(1)
    with pytest.raises(rc.InputError, match="exposure 'hours' can scale only"):
        believed(rc.Sequences.from_frame(frame, value="x", exposure="hours"), pm.Normal.dist)


@pytest.mark.parametrize("dims", [None, ("who", "day")])
def test_entities_follow_the_models_own_coordinate(dims):
    frame = pd.DataFrame({"who": [*"aabbcc"], "day": [0, 1] * 3, "x": [3, 3, 30, 90, 900, 900]})
    data = rc.Sequences.from_frame(frame, entity="who", time="day", value="x")

    def emission(rate):
        return pm.Poisson.dist(rate * np.array([100, 1, 10])[:, None, None])

    _, belief = believed(data, emission, dims, who=[*"cab"])
    assert (belief[:, 1] > 0.5).values.tolist() == [False, False, False, True, True, True]
    with pytest.raises(rc.InputError, match="differ in 'b', 'z'"):
        believed(data, emission, dims, who=[*"caz"])


@pytest.mark.parametrize("name", EMISSIONS)
def test_only_what_is_not_elementwise_is_looked_up(name):
    (op,) = {
        node.op for node in applys_between([], [declared(name).logp()]) if type(node.op) is ByStep
    }
    assert op.form.looks_up == (name == "matrix product")
    # PyTensor's error for a back end that cannot run an Op quotes it.
    assert all('nuts_sampler="nutpie"' in str(one) for one in (op, ForwardBackward(op.form)))
