"""Gibbs sampling for a pooled HMM, by forward filtering and backward sampling.

Each sweep draws every entity's whole path of states given the parameters, then each parameter
given the paths. Once the paths are known the model falls apart into independent pieces:
probabilities have Dirichlet conditionals, and each state's emission sees only its own rows.

The prior keeps the means in order, so a step that would disorder them is refused. Sorting the
draws afterwards would be wrong wherever the states have different priors, or are known.

Paths and parameters hold each other in one mode, so where there are several the chain also jumps
between them, with the paths summed out.

It shares no recursion with the kernel that PyMC uses, which is what makes it a check.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from rarecast.inference.hmm.filtering.paths import step_densities
from rarecast.inference.hmm.samplers.density import Prior, uncompiled
from rarecast.inference.hmm.samplers.mode_jumps import ModeJumps
from rarecast.inference.hmm.samplers.modes import find_modes, posterior_of
from rarecast.inference.progress import log
from rarecast.inference.samplers.chains import as_tree
from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.hmm.maths import IDENTITY, LOG, LOGIT, NUMPY, Parameters

_LINKS = {"shape": LOG, "sd": LOG, "idle": LOGIT, "slope": IDENTITY}
_ACCEPTANCE = 0.44  # best for a random walk in one dimension
_SWEEPS_A_JUMP = 5


def supports(model: Any) -> bool:
    """Given the paths, a level would pin the means; pins and covariates unsettle the Dirichlets."""
    spec = model.spec
    pinned = spec.prevalence is not None or spec.duration is not None
    return not (model.entity_level or pinned or spec.transition_covariates)


def sample(
    model: Any, *, draws: int, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """Run the chains. Each starts near a mode, and the modes take turns."""
    rng, posterior = np.random.default_rng(random_seed), posterior_of(model)
    mode_jumps, tune = ModeJumps(find_modes(model, posterior, rng)), 500 if tune is None else tune
    _, example = posterior.prior.at(mode_jumps.modes[0].point[None])
    priors = {name: _Prior(prior, example[name][0]) for name, prior in model.priors.items()}
    kept: dict[str, Floats] = {
        name: np.empty((chains, draws, *value.shape[1:])) for name, value in example.items()
    }
    for number, stream in enumerate(rng.spawn(chains)):
        log.info("Sampling by Gibbs: chain %d of %d", number + 1, chains)
        mode = mode_jumps.modes[number % len(mode_jumps.modes)]
        near = stream.multivariate_normal(mode.point, mode.covariance)
        start = near if np.isfinite(posterior.log_density(near[None])[0]) else mode.point
        chain = HMMGibbs(model, priors, _values_at(posterior.prior, start), stream)
        for draw in range(-tune, draws):
            if mode_jumps.has_rivals and draw % _SWEEPS_A_JUMP == 0:
                chain.jump(mode_jumps, posterior.prior)
            chain.sweep(adaptation=(draw + tune + 1) ** -0.5 if draw < 0 else 0)
            for name, value in chain.values.items():
                kept[name][number, max(draw, 0)] = value
    declared = posterior.prior.declared
    return as_tree(kept, dims=declared.named_vars_to_dims, coords=declared.coords)


@kernel()
def filter_forward(initial: Floats, transition: Floats, begins: Any, density: Floats) -> Floats:
    """P(state at t, rows up to t), with the entities end to end and everything in logs."""
    n_steps, n_states = density.shape
    forward = density.copy()
    for t in range(n_steps):
        for j in range(n_states):
            predicted = initial[j] if begins[t] else -np.inf
            for i in range(0 if begins[t] else n_states):
                predicted = np.logaddexp(predicted, forward[t - 1, i] + transition[i, j])
            forward[t, j] += predicted
    return forward


@kernel()
def sample_backward(forward: Floats, transition: Floats, begins: Any, gumbel: Floats) -> Ints:
    """Each state given the rows so far and the state after it."""
    n_steps = len(forward)
    path = np.empty(n_steps, np.int64)
    for t in range(n_steps - 1, -1, -1):
        if t + 1 < n_steps and not begins[t + 1]:
            forward[t] += transition[:, path[t + 1]]
        path[t] = np.argmax(forward[t] + gumbel[t])  # a draw in proportion to exp(forward[t])
    return path


def _values_at(prior: Prior, point: Floats) -> Parameters:
    return {name: np.array(values[0]) for name, values in prior.at(point[None])[1].items()}


class _Prior:
    """One parameter's prior: its family, its own parameters, and its log-density."""

    def __init__(self, prior: Any, example: Floats) -> None:
        self._prior, self._value = prior, pm.math.as_tensor(example).type()
        self.family = prior.owner.op._print_name[0]
        self.parameters = uncompiled([], list(prior.owner.op.dist_params(prior.owner)))()

    @cached_property
    def log_density(self) -> Any:
        """Compiled only if a Metropolis step asks for it."""
        return pm.compile([self._value], pm.logp(self._prior, self._value).sum())


class HMMGibbs:
    """The parameters, and the steps that update them."""

    def __init__(
        self, model: Any, priors: dict[str, _Prior], values: Parameters, rng: np.random.Generator
    ) -> None:
        self.likelihood, self.spec, self.rows = model.likelihood, model.spec, model.rows
        self.begins = self.likelihood.steps[0] < 0
        self.priors, self.values, self.rng = priors, values, rng
        self.log_steps = {name: np.full(value.shape, -1.0) for name, value in values.items()}

    def sweep(self, adaptation: float) -> None:
        """Update everything once."""
        (forward, transition), begins = self._filter(self.values), self.begins
        path = sample_backward(forward, transition, begins, self.rng.gumbel(size=forward.shape))

        n_states = len(transition)
        if n_states > 1:
            self._update_probabilities("initial", np.bincount(path[begins], minlength=n_states))
            moves = (path[:-1] * n_states + path[1:])[~begins[1:]]
            self._update_probabilities("transition", np.bincount(moves, minlength=n_states**2))
        for position in range(len(self.spec.emissions)):
            self._update_emission(position, path[self.likelihood.steps[1]], adaptation)

    def jump(self, mode_jumps: ModeJumps, prior: Prior) -> None:
        """Perhaps move to the same place in another mode. The next sweep draws paths to suit."""

        def log_density(points: Floats) -> Floats:
            density, values = prior.at(points)
            for i in range(len(points)):
                forward, _ = self._filter({name: value[i] for name, value in values.items()})
                density[i] += np.logaddexp.reduce(forward[np.roll(self.begins, -1)], axis=1).sum()
            return np.where(np.isfinite(density), density, -np.inf)

        point = prior.locate(self.values)
        if np.isfinite(point).all():  # a probability that has rounded to zero has no place
            with np.errstate(all="ignore"):
                self.values = _values_at(prior, mode_jumps.jump(point, log_density, self.rng))

    def _filter(self, values: Parameters) -> tuple[Floats, Floats]:
        """The forward probabilities and the transition matrix, in logs."""
        with np.errstate(divide="ignore"):
            initial, transition = np.log(values["initial"]), np.log(values["transition"])
        density = step_densities(self.likelihood, values)[:, 0]
        return filter_forward(initial, transition, self.begins, density), transition

    def _update_probabilities(self, name: str, counts: Ints) -> None:
        prior, current = self.priors[name], self.values[name]
        conjugate = prior.family == "Dirichlet"
        gammas = self.rng.gamma(
            (prior.parameters[0] if conjugate else 1) + counts.reshape(current.shape)
        )
        drawn = gammas / gammas.sum(axis=-1, keepdims=True)
        # Otherwise the draw is proposed in proportion to the likelihood, which leaves the priors.
        if conjugate or self._accepts(prior.log_density(drawn) - prior.log_density(current)):
            self.values[name] = drawn

    def _update_emission(self, position: int, state: Ints, adaptation: float) -> None:
        spec, emission, x = self.spec, self.spec.emissions[position], self.rows.values[:, position]

        def log_likelihood() -> float:
            density = self.rows.log_density(NUMPY, spec, self.values, position)
            return float(density[np.arange(len(state)), 0, state].sum())

        for plain in ("mean", *emission.parameters, *(["slope"] if spec.covariates else [])):
            name = spec.name(plain, position)
            if plain == "shares":
                counts = np.zeros(self.values[name].shape, np.int64)
                np.add.at(counts, (state[x > 0], x[x > 0].astype(int) - 1), 1)
                self._update_probabilities(name, counts)
            elif not self._update_conjugate(plain, position, state):
                self._random_walk(
                    name, _LINKS.get(plain, emission.link), log_likelihood, adaptation
                )

    def _update_conjugate(self, plain: str, position: int, state: Ints) -> bool:
        """Draw each entry from its conditional, and say whether the prior allowed that."""
        emission, name = self.spec.emissions[position], self.spec.name(plain, position)
        prior, value = self.priors[name], self.values[name]
        x, size = self.rows.values[:, position], self.rows.size(emission)
        update = emission.conjugate(plain, x[:0], size[:0])
        if (
            update is None
            or update[0] != prior.family
            or (plain == "mean" and self.spec.covariates)
        ):
            return False
        for entry in np.ndindex(value.shape):
            own = ~np.isnan(x) & (state == entry[0] if entry else True)
            _, more_a, more_b = emission.conjugate(plain, x[own], size[own])
            a, b = (
                np.broadcast_to(parameter, value.shape)[entry] for parameter in prior.parameters
            )
            before = value[entry]
            if prior.family == "Beta":
                value[entry] = self.rng.beta(a + more_a, b + more_b)
            elif prior.family == "Gamma":  # PyMC holds its scale, not its rate
                value[entry] = self.rng.gamma(a + more_a) / (1 / b + more_b)
            else:
                value[entry] = (b + more_b) / self.rng.gamma(a + more_a)
            if not self._in_order():
                value[entry] = before
        return True

    def _random_walk(
        self, name: str, link: Any, log_likelihood: Callable[[], float], adaptation: float
    ) -> None:
        """One Metropolis step for each entry, on the scale of its link."""
        value, log_step = self.values[name], self.log_steps[name]

        def log_target() -> float:
            jacobian = link.log_slope(NUMPY, link.apply(NUMPY, value)).sum()
            return float(log_likelihood() + self.priors[name].log_density(value) + jacobian)

        with np.errstate(all="ignore"):
            current = log_target()
            for entry in np.ndindex(value.shape):
                before, step = value[entry], np.exp(log_step[entry]) * self.rng.standard_normal()
                value[entry] = link.invert(NUMPY, link.apply(NUMPY, before) + step)
                proposed = log_target() if self._in_order() else -np.inf
                accepted = self._accepts(proposed - current)
                if accepted:
                    current = proposed
                else:
                    value[entry] = before
                log_step[entry] += 2 * adaptation * (accepted - _ACCEPTANCE)

    def _in_order(self) -> bool:
        sign = 1 if self.spec.order == "increasing" else -1
        return bool((sign * np.diff(self.values[self.spec.name("mean", 0)]) > 0).all())

    def _accepts(self, log_ratio: float) -> bool:
        return bool(np.log(self.rng.random()) < log_ratio)
