"""One HMM's log-likelihood and gradient, in rarecast and in each of its peers.

Each function takes a `Case` and returns a call that gives the log-likelihood, and its gradient by
the states' means. All but hmmlearn also work out the gradient by the transition matrix.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

WEIBULL_SHAPE = 1.3


@dataclass(frozen=True)
class Case:
    states: int = 2
    entities: int = 10_100
    steps: int = 100
    ragged: bool = False
    weibull: bool = False  # an emission that rarecast does not have built in
    zero: float | None = None  # the probability of every move but staying and going one state on

    @property
    def mean(self):
        return np.geomspace(3.2, 10.6 if self.states == 2 else 60, self.states)

    @property
    def initial(self):
        return np.full(self.states, 1 / self.states)

    @property
    def transition(self):
        if self.zero is not None:
            onward = 0.9 * np.eye(self.states) + 0.1 * np.eye(self.states, k=1)
            onward[-1, -1] = 1
            return np.where(onward > 0, onward, self.zero)
        if self.states == 2:
            return np.array([[0.97, 0.03], [0.2, 0.8]])
        return 0.9 * np.eye(self.states) + 0.1 / self.states

    @cached_property
    def values(self):
        """(entities, steps), with NaN after the end of a short sequence."""
        from rarecast.models.hmm.simulation import walk

        rng, size = np.random.default_rng(0), self.entities * self.steps
        begins = np.where(np.arange(size) % self.steps, 0, -1)
        state = walk(self.initial, self.transition[None], begins, rng.random(size))
        values = rng.exponential(self.mean[state]).reshape(self.entities, self.steps)
        if self.ragged:
            lengths = rng.integers(10, self.steps + 1, (self.entities, 1))
            values[np.arange(self.steps) >= lengths] = np.nan
        return values

    def log_density(self, xp, x, mean):
        if not self.weibull:
            return -xp.log(mean) - x / mean
        log_ratio = xp.log(x) - xp.log(mean)
        constant = np.log(WEIBULL_SHAPE) - xp.log(mean)
        return constant + (WEIBULL_SHAPE - 1) * log_ratio - xp.exp(WEIBULL_SHAPE * log_ratio)

    def emission(self, pm, mean):
        if self.weibull:
            return pm.Weibull.dist(WEIBULL_SHAPE, mean)
        return pm.Exponential.dist(scale=mean)


def _compiled(case, declare, finish=lambda model: model):
    import pymc as pm

    with pm.Model() as model:
        declare(pm, pm.Flat("mean", shape=case.states), pm.Flat("p", shape=case.transition.shape))
    model = finish(model)
    variables = [model.rvs_to_values[model[name]] for name in ("mean", "p")]
    point = {"mean": case.mean, "p": case.transition}
    function = model.logp_dlogp_function(variables, ravel_inputs=True, initial_point=point)
    function.set_extra_values({})
    flat = np.append(case.mean, case.transition)

    def call():
        value, gradient = function(flat)
        return value, gradient[: case.states]

    return call


def rarecast(case):
    import rarecast as rc

    def declare(pm, mean, p):
        rc.HiddenMarkov("x", case.initial, p, case.emission(pm, mean), observed=case.values)

    return _compiled(case, declare)


def scan_log_likelihood(case, initial, transition, mean):
    import pytensor.tensor as pt

    density = case.log_density(pt, np.nan_to_num(case.values.T, nan=1)[..., None], mean)
    if case.ragged:
        density *= ~np.isnan(case.values.T)[..., None]
    return scan_forward(density, initial, transition, case)


def scan_forward(density, initial, transition, case):
    """The scaled forward recursion, vectorised over entities: the quickest that `scan` allows."""
    import pytensor
    import pytensor.tensor as pt

    def step(emitted, predicted, transition):
        joint = predicted * emitted
        scale = joint.sum(axis=-1, keepdims=True)
        return joint / scale @ transition, scale

    start = pt.broadcast_to(initial, (case.entities, case.states))
    _, scales = pytensor.scan(
        step, [pt.exp(density)], [start, None], [transition], return_updates=False
    )
    return pt.log(scales).sum()


def scan(case):
    def declare(pm, mean, p):
        pm.Potential("x", scan_log_likelihood(case, case.initial, p, mean))

    return _compiled(case, declare)


def pymc_extras(case):
    import pymc_extras as pmx

    if case.ragged:
        return None  # it has no mask for the steps that a sequence lacks

    def declare(pm, mean, p):
        first = pm.Categorical.dist(case.initial)
        state = pmx.DiscreteMarkovChain("state", P=p, init_dist=first, shape=case.values.shape)
        if case.weibull:
            pm.Weibull("x", WEIBULL_SHAPE, mean[state], observed=case.values)
        else:
            pm.Exponential("x", scale=mean[state], observed=case.values)

    return _compiled(case, declare, lambda model: pmx.marginalize(model, ["state"]))


def dynamax_filter(case):
    """A function from the means and the transition matrix to dynamax's filter of every entity."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.hidden_markov_model import hmm_filter

    def run(mean, transition, x):
        density = case.log_density(jax.numpy, jax.numpy.nan_to_num(x, nan=1)[..., None], mean)
        density *= ~jax.numpy.isnan(x)[..., None]
        return jax.vmap(hmm_filter, (None, None, 0))(case.initial, transition, density)

    return run


def dynamax(case):
    import jax

    run, x = dynamax_filter(case), jax.numpy.asarray(case.values, "float64")
    both = jax.jit(jax.value_and_grad(lambda *a: run(*a).marginal_loglik.sum(), (0, 1)))

    def call():
        value, (gradient, _) = jax.block_until_ready(both(case.mean, case.transition, x))
        return value, gradient

    return call


def hmmlearn(case):
    from hmmlearn.base import BaseHMM

    class Model(BaseHMM):
        def _compute_log_likelihood(self, x):
            return case.log_density(np, x, case.mean)

    model, seen = Model(case.states, implementation="scaling"), ~np.isnan(case.values)
    model.startprob_, model.transmat_ = case.initial, case.transition
    x, shape = case.values[seen][:, None], WEIBULL_SHAPE if case.weibull else 1

    def call():
        value, smoothed = model.score_samples(x, seen.sum(axis=1))
        ratio = (x / case.mean) ** shape if case.weibull else x / case.mean
        return value, (smoothed * (ratio - 1)).sum(axis=0) * shape / case.mean

    return call


def switching_regression(case, tool):
    """The gradient of a normal regression on two covariates, with every parameter by state."""
    import pandas as pd
    import pymc as pm
    import pytensor.tensor as pt

    import rarecast as rc
    from rarecast.models.hmm.declaration import declare_parameters

    rng, size = np.random.default_rng(1), case.values.size
    frame = pd.DataFrame(rng.normal(size=(size, 2)), columns=["a", "b"])
    frame["y"] = np.log(case.values.ravel()) * (1 + frame["a"] / 4) + frame["b"]
    frame["who"] = np.arange(size) // case.steps
    sequences = rc.Sequences.from_frame(frame, entity="who", value="y")
    hmm = rc.HMM(sequences, emission="normal", switching=["a", "b"], entity_level=False)
    model = hmm.pymc_model if tool is rarecast else declare_parameters(hmm.spec, hmm.priors)
    if tool is not rarecast:
        by_step = (frame[name].to_numpy().reshape(case.entities, -1).T[..., None] for name in "yab")
        y, a, b = by_step
        slope, sd = model["switching_slope"], model["sd"]
        mean = model["mean"] + (a - a.mean()) * slope[0] + (b - b.mean()) * slope[1]
        density = -(((y - mean) / sd) ** 2) / 2 - pt.log(sd * np.sqrt(2 * np.pi))
        total = scan_forward(density, model["initial"], model["transition"], case)
        pm.Potential("y", total, model=model)
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = rng.normal(0, 0.1, sum(value.size for value in model.initial_point().values()))
    return lambda: function(point)
