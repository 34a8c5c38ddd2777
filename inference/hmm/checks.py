"""Whether a fit's states mean what their names say. The best likelihood is no safeguard."""

from dataclasses import replace
from typing import Any

import numpy as np

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.hmm.filtering.passes import smooth_pass
from rarecast.inference.hmm.parameters import parameter_draws
from rarecast.inference.hmm.samplers.modes import sample_of_entities
from rarecast.inference.samplers.chains import in_threads
from rarecast.models.arrays import Floats
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import NUMPY, Parameters
from rarecast.models.hmm.simulation import draw_values

_DRAWS = 20
_WORK = 10_000_000
_DOUBTFUL = 0.25  # a fault in this share of the draws fails the check
_DEAD = 0.5  # rows
_TELLING = 1.0  # nats of evidence in a spell
_COMMON = 0.2
_PIN = "pin the rare state with `prevalence` and `duration`"


def state_checks(fit: Any, rng: np.random.Generator) -> tuple[Check, ...]:
    """Look for a dead state, states that do not differ, and a rare state that is not rare."""
    spec = fit.spec
    if len(spec.states) == 1:
        return ()
    likelihood = sample_of_entities(fit.model.likelihood, _WORK, rng)
    draws = parameter_draws(fit.to_xarray(), spec, _DRAWS)
    rows = np.array(in_threads(lambda draw: _rows_by_state(likelihood, draw), draws))
    with np.errstate(divide="ignore"):
        durations = np.array([1 / (1 - np.diag(draw["transition"])) for draw in draws])
    spells = np.minimum(durations, likelihood.lengths.mean())
    divergences = np.array([_divergences(likelihood, draw, rng) for draw in draws])
    checks = [
        _alive(spec, rows),
        _distinct(spec, divergences * np.minimum(spells[:, 1:], spells[:, :-1])),
    ]
    if spec.rare:
        share, length = (
            rows[:, -1].mean() / len(likelihood.rows),
            float(np.median(likelihood.lengths)),
        )
        checks += [_rare(spec, share), _passing(spec, float(np.median(durations[:, -1])), length)]
    return tuple(checks)


def _rows_by_state(likelihood: Likelihood, parameters: Parameters) -> Floats:
    return np.asarray(
        likelihood.layout.unpack(smooth_pass(likelihood.arrays(parameters))).sum(axis=0)
    )


def _divergences(
    likelihood: Likelihood, parameters: Parameters, rng: np.random.Generator
) -> Floats:
    """For each state and the next, the mean log-likelihood ratio of a row, at the middle level."""
    spec = replace(likelihood.spec, level_points=1)
    rows = likelihood.rows.take(rng.integers(len(likelihood.rows), size=2000))
    n_states, columns = len(spec.states), range(len(spec.emissions))
    scores = np.empty((n_states, n_states))  # of each state, on rows drawn from each
    for state in range(n_states):
        drawn = replace(
            rows, values=draw_values(NUMPY, rng, spec, rows, parameters, np.full(len(rows), state))
        )
        with np.errstate(all="ignore"):  # a tiny shape can draw an exact zero
            density: Any = sum(drawn.log_density(NUMPY, spec, parameters, c) for c in columns)
            scores[state] = np.nanmean(density[:, 0] - density[:, 0, [state]], axis=0)
    return np.asarray(-(np.diag(scores, 1) + np.diag(scores, -1)) / 2)


def _alive(spec: Any, rows: Floats) -> Check:
    dead = (rows < _DEAD).mean(axis=0)
    if spec.prevalence is not None:  # a pinned state may wait for its first case
        dead[-1] = 0
    ok = bool(dead.max() < _DOUBTFUL)
    return Check.judge(
        "dead_state",
        ok=ok,
        finding="Every state holds some rows."
        if ok
        else f"State {spec.states[dead.argmax()]!r} holds no row: only its prior describes it.",
        advice=f"Use fewer states or, if it is yet to occur, {_PIN}.",
    )


def _distinct(spec: Any, likelihood: Floats) -> Check:
    alike = (likelihood < _TELLING).mean(axis=0)
    ok, first = bool(alike.max() < _DOUBTFUL), int(alike.argmax())
    return Check.judge(
        "distinct_states",
        ok=ok,
        finding="Neighbouring states can be told apart."
        if ok
        else f"States {spec.states[first]!r} and {spec.states[first + 1]!r} hardly differ: "
        "a whole spell in one looks much like a spell in the other.",
        advice="The data may hold no such state. Use fewer states, or give some known states.",
    )


def _rare(spec: Any, share: float) -> Check:
    ok = share < max(_COMMON, 2 * (spec.prevalence or 0))
    verdict = "." if ok else ", so the fit has found some other split than a rare event."
    return Check.judge(
        "rare_state_share",
        ok=ok,
        finding=f"State {spec.states[-1]!r} holds {share:.2%} of the rows{verdict}",
        advice=f"Add entity levels or covariates, or {_PIN}. If no state is meant to be rare, "
        "give the states other names, or a number.",
    )


def _passing(spec: Any, duration: float, length: float) -> Check:
    name, state = "rare_state_duration", spec.states[-1]
    if spec.duration is not None:
        return Check(name, "skipped", f"The duration of state {state!r} is pinned.")
    if length < 10:
        return Check(name, "skipped", "The sequences are too short to show how long a state lasts.")
    ok = duration < length
    verdict = (
        "." if ok else f", more than a typical sequence's {length:,.0f}: it marks a kind of entity."
    )
    return Check.judge(
        name,
        ok=ok,
        finding=f"State {state!r} lasts {duration:,.1f} steps on average{verdict}",
        advice=f"Give entities levels of their own, or {_PIN}.",
    )
