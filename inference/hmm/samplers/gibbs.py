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

import numpy as np
import xarray as xr

from rarecast.inference.hmm.filtering.paths import step_densities
from rarecast.inference.hmm.samplers.density import posterior_of
from rarecast.inference.hmm.samplers.mode_jumps import ModeJumps
from rarecast.inference.hmm.samplers.modes import find_modes
from rarecast.inference.hmm.samplers.prior import JointPrior
from rarecast.inference.progress import log
from rarecast.models.arrays import Bools, Floats, Ints, kernel
from rarecast.models.hmm.kernel import reference
from rarecast.models.hmm.maths import NUMPY, Parameters
from rarecast.models.hmm.model import HMM
from rarecast.models.hmm.priors import Standardised

_ACCEPTANCE = 0.44  # best for a random walk in one dimension
_SWEEPS_A_JUMP = 5


def supports(model: HMM) -> bool:
    """Given the paths, a level would pin the means, and the rest would unsettle the Dirichlets.

    Lags tie the means to their slopes so closely that steps in one at a time hardly move.
    """
    spec = model.spec
    pinned = spec.prevalence is not None or spec.duration is not None
    expanded = len(spec.hidden) > len(spec.states)
    return not (model.entity_level or pinned or expanded or spec.lags or spec.transition_terms)


def sample(
    model: HMM, *, draws: int, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """Run the chains. Each starts near a mode, and the modes take turns."""
    rng, posterior = np.random.default_rng(random_seed), posterior_of(model)
    mode_jumps, tune = ModeJumps(find_modes(model, posterior, rng)), 500 if tune is None else tune
    _, example = posterior.prior.at(mode_jumps.modes[0].point[None])
    kept = {name: np.empty((chains, draws, *value.shape[1:])) for name, value in example.items()}
    for number, stream in enumerate(rng.spawn(chains)):
        log.info("Sampling by Gibbs: chain %d of %d", number + 1, chains)
        mode = mode_jumps.modes[number % len(mode_jumps.modes)]
        near = stream.multivariate_normal(mode.point, mode.covariance)
        start = near if np.isfinite(posterior.log_density(near[None])[0]) else mode.point
        chain = HMMGibbs(model, posterior.prior, start, stream)
        for draw in range(-tune, draws):
            if mode_jumps.has_rivals and draw % _SWEEPS_A_JUMP == 0:
                chain.jump(mode_jumps)
            chain.sweep(adaptation=(draw + tune + 1) ** -0.5 if draw < 0 else 0)
            for name, value in chain.values.items():
                kept[name][number, max(draw, 0)] = value
    return posterior.prior.labelled(kept)


@kernel()
def sample_backward(forward: Floats, transition: Floats, begins: Bools, gumbel: Floats) -> Ints:
    """Each state given the rows so far and the state after it."""
    n_steps = len(forward)
    path = np.empty(n_steps, np.int64)
    for t in range(n_steps - 1, -1, -1):
        if t + 1 < n_steps and not begins[t + 1]:
            forward[t] += transition[:, path[t + 1]]
        path[t] = np.argmax(forward[t] + gumbel[t])  # a draw in proportion to exp(forward[t])
    return path


class HMMGibbs:
    """The parameters, and the steps that update them."""

    def __init__(
        self, model: HMM, prior: JointPrior, start: Floats, rng: np.random.Generator
    ) -> None:
        self.likelihood, self.spec, self.rows = model.likelihood, model.spec, model.rows
        self.begins, self.prior, self.rng = self.likelihood.steps[0] < 0, prior, rng
        self.values = self._values_at(start)
        self.log_steps = {name: np.full(shape, -1.0) for name, shape in prior.shapes.items()}

    def sweep(self, adaptation: float) -> None:
        """Update everything once."""
        (forward, transition, _), begins = self._filter(self.values), self.begins
        path = sample_backward(forward, transition, begins, self.rng.gumbel(size=forward.shape))

        n_states = len(transition)
        if n_states > 1:
            self._update_probabilities("initial", np.bincount(path[begins], minlength=n_states))
            moves = (path[:-1] * n_states + path[1:])[~begins[1:]]
            self._update_probabilities("transition", np.bincount(moves, minlength=n_states**2))
        state, done = path[self.likelihood.steps[1]], set()
        for position, emission in enumerate(self.spec.emissions):
            for plain in emission.priors:
                if self._update_conjugate(plain, position, state):
                    done.add(self.spec.name(plain, position))
        for name, prior in self.spec.priors.items():
            if name not in done and isinstance(scale := prior.transform, Standardised):
                self._random_walk(name, scale, state, adaptation)

    def jump(self, mode_jumps: ModeJumps) -> None:
        """Perhaps move to the same place in another mode. The next sweep draws paths to suit."""

        def log_density(points: Floats) -> Floats:
            density, values = self.prior.at(points)
            for i in range(len(points)):
                density[i] += self._filter({name: value[i] for name, value in values.items()})[2]
            return np.where(np.isfinite(density), density, -np.inf)

        point = self.prior.locate(self.values)
        if np.isfinite(point).all():  # a probability that has rounded to zero has no place
            with np.errstate(all="ignore"):
                self.values = self._values_at(mode_jumps.jump(point, log_density, self.rng))

    def _values_at(self, point: Floats) -> Parameters:
        return {name: np.array(values[0]) for name, values in self.prior.at(point[None])[1].items()}

    def _log_prior(self, name: str, value: Floats) -> float:
        return float(self.prior.parts[name].log_density(value[None]).sum())

    def _filter(self, values: Parameters) -> tuple[Floats, Floats, float]:
        """In logs: the filtered odds of the states, the transition matrix, and the likelihood."""
        with np.errstate(divide="ignore"):
            initial, transition = np.log(values["initial"]), np.log(values["transition"])
        density = step_densities(self.likelihood, values)
        matrix = self.likelihood.steps[0]
        predicted, score = reference.forward(initial[None], transition[None], matrix, density)
        return (predicted + density)[:, 0], transition, score.sum()

    def _update_probabilities(self, name: str, counts: Ints) -> None:
        prior, current = self.prior.parts[name], self.values[name]
        conjugate = prior.family == "Dirichlet"
        start = prior.arguments[0] if conjugate else 1
        gammas = self.rng.gamma(counts.reshape(current.shape) + np.asarray(start))
        drawn = gammas / gammas.sum(axis=-1, keepdims=True)
        # Otherwise the draw is proposed in proportion to the likelihood, which leaves the priors.
        if conjugate or self._accepts(
            self._log_prior(name, drawn) - self._log_prior(name, current)
        ):
            self.values[name] = drawn

    def _update_conjugate(self, plain: str, position: int, state: Ints) -> bool:
        """Draw each entry from its conditional, and say whether the prior allowed that."""
        emission, name = self.spec.emissions[position], self.spec.name(plain, position)
        prior, value = self.prior.parts[name], self.values[name]
        (x, present), size = self.rows.filled(self.spec, position), self.rows.size(emission)
        if plain == "shares":
            counts, other = np.zeros(value.shape, np.int64), present & (x > 0)
            np.add.at(counts, (state[other], x[other].astype(int) - 1), 1)
            self._update_probabilities(name, counts)
            return True
        update = emission.conjugate(plain, x[:0], size[:0])
        if update is None or update[0] != prior.family or (plain == "mean" and self.spec.terms):
            return False
        for entry in np.ndindex(value.shape):
            own = present & (state == entry[0] if entry else True)
            _, more_a, more_b = emission.conjugate(plain, x[own], size[own]) or update
            a, b = (np.broadcast_to(argument, value.shape)[entry] for argument in prior.arguments)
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

    def _random_walk(self, name: str, scale: Standardised, state: Ints, adaptation: float) -> None:
        """One Metropolis step for each entry, on the scale of its link."""
        spec, value, log_step, link = self.spec, self.values[name], self.log_steps[name], scale.link
        unit = np.broadcast_to(scale.spread, value.shape)

        def log_target() -> float:
            total = (
                self._log_prior(name, value) + link.log_slope(NUMPY, link.apply(NUMPY, value)).sum()
            )
            for position in range(len(spec.emissions)):
                density = self.rows.log_density(NUMPY, spec, self.values, position)
                total += density[np.arange(len(state)), 0, state].sum()
            return float(total)

        with np.errstate(all="ignore"):
            current = log_target()
            for entry in np.ndindex(value.shape):
                before, step = (
                    value[entry],
                    self.rng.normal(0, unit[entry] * np.exp(log_step[entry])),
                )
                value[entry] = link.invert(NUMPY, link.apply(NUMPY, before) + step)
                proposed = log_target() if self._in_order() else -np.inf
                accepted = self._accepts(proposed - current)
                if accepted:
                    current = proposed
                else:
                    value[entry] = before
                log_step[entry] += 2 * adaptation * (accepted - _ACCEPTANCE)

    def _in_order(self) -> bool:
        name, sign = self.spec.ordering
        return bool((sign * np.diff(self.values[name]) > 0).all())

    def _accepts(self, log_ratio: float) -> bool:
        return bool(np.log(self.rng.random()) < log_ratio)
