"""Whether a fit's states mean what their names say. The best likelihood is no safeguard."""

from dataclasses import replace

import numpy as np
import xarray as xr

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.hmm.filtering.passes import average, smooth_pass
from rarecast.inference.hmm.parameters import parameter_draws
from rarecast.inference.hmm.samplers.modes import sample_of_entities
from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import NUMPY, Parameters
from rarecast.models.hmm.simulation import draw_values
from rarecast.models.hmm.specification import Specification

_DRAWS = 60  # a third of them are smoothed
_WORK = 4_000_000
_DOUBTFUL = 0.25  # a fault in this share of the draws fails the check
_DEAD = 0.5  # rows
_TELLING = 1.0  # the log-likelihood ratio of a whole spell
_COMMON = 0.2
_ENOUGH_ROWS = 50  # of a few entities, to show how common a state is
_SEASONAL, _LEAST_CYCLES, _LEAST_SPELLS = 0.3, 2.8, 2.8
_DAY = 86_400e6  # a clock counts in microseconds
_PIN = "pin the rare state with `prevalence` and `duration`"
_TRACK = "use `--baseline tracking` (in Python, TrackingHMM), which follows drift and seasons"


def state_checks(
    likelihood: Likelihood, posterior: xr.Dataset, rng: np.random.Generator
) -> tuple[Check, ...]:
    """Look for a dead state, states that do not differ, and a rare state that is no rare event."""
    spec = likelihood.spec
    if len(spec.states) == 1:
        return ()
    likelihood = sample_of_entities(likelihood, _WORK, rng)
    draws = parameter_draws(posterior, spec, _DRAWS)
    rows = np.empty((len(draws[::3]), len(spec.states)))

    def smoothed(draw: int) -> Floats:
        packed = smooth_pass(likelihood.arrays(draws[3 * draw]))
        rows[draw] = likelihood.layout.unpack(packed).sum(axis=0)
        return packed

    last = average(smoothed, len(rows), likelihood.layout)[:, -1]
    with np.errstate(divide="ignore"):
        durations = np.array([1 / (1 - np.diag(draw["transition"])) for draw in draws])
    spells = np.minimum(durations, likelihood.lengths.mean())
    divergences = np.array([_divergences(likelihood, draw, rng) for draw in draws])
    checks = [
        _alive(spec, rows),
        _distinct(spec, divergences * np.minimum(spells[:, 1:], spells[:, :-1])),
    ]
    if spec.rare:
        duration, length = np.median(durations[:, -1]), np.median(likelihood.lengths)
        checks += [_rare(spec, last), _passing(spec, float(duration), float(length))]
        checks.append(_calendar(likelihood, last, float(duration)))
    return tuple(checks)


def _divergences(
    likelihood: Likelihood, parameters: Parameters, rng: np.random.Generator
) -> Floats:
    """For each state and the next, the mean log-likelihood ratio of a row, at the middle level."""
    spec = replace(likelihood.spec, level_points=1)
    rows = likelihood.rows.take(rng.integers(len(likelihood.rows), size=500))
    n_states, columns = len(spec.states), range(len(spec.emissions))
    # A hidden state that stands for each named one: its first phase, or one with no other past.
    settled = np.linspace(0, len(spec.hidden) - 1, n_states).astype(int)
    if spec.duration_shapes:
        settled = np.searchsorted(spec.hidden, np.arange(n_states))
    scores = np.empty((n_states, n_states))  # of each state, on rows drawn from each
    for state, hidden in enumerate(settled):
        values = draw_values(NUMPY, rng, spec, rows, parameters, np.full(len(rows), hidden))
        drawn = replace(rows, values=values)
        with np.errstate(all="ignore"):  # a tiny shape can draw an exact zero
            density = np.sum([drawn.log_density(NUMPY, spec, parameters, c) for c in columns], 0)
            scores[state] = np.nanmean(density[:, 0, settled] - density[:, 0, [hidden]], axis=0)
    return np.asarray(-(np.diag(scores, 1) + np.diag(scores, -1)) / 2)


def _alive(spec: Specification, rows: Floats) -> Check:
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


def _distinct(spec: Specification, ratios: Floats) -> Check:
    alike = (ratios < _TELLING).mean(axis=0)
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


def _rare(spec: Specification, probability: Floats) -> Check:
    name, share = "rare_state_share", probability.mean()
    if len(probability) < _ENOUGH_ROWS:
        return Check(name, "skipped", "There are too few rows to show how common a state is.")
    ok = bool(share < max(_COMMON, 2 * (spec.prevalence or 0)))
    verdict = "." if ok else ", so the fit has found some other split than a rare event."
    return Check.judge(
        name,
        ok=ok,
        finding=f"State {spec.states[-1]!r} holds {share:.2%} of the rows{verdict}",
        advice=f"If the usual level moves, {_TRACK}. Or add entity levels or covariates, or "
        f"{_PIN}. "
        "If no state is meant to be rare, give the states other names, or a number.",
    )


def _calendar(likelihood: Likelihood, probability: Floats, duration: float) -> Check:
    """Whether the rare state comes at the same time of each day, week or year."""
    name, spec, step = "rare_state_season", likelihood.spec, likelihood.rows.step
    step = step - step.min()
    explained = {
        cycle: _explained(probability, step, period)
        for cycle, period in _cycles(spec.clock).items()
        if 4 <= period <= step.max() / _LEAST_CYCLES
    }
    if not explained or probability.sum() < _LEAST_SPELLS * duration:
        return Check(name, "skipped", "There are too few cycles or spells to show a season.")
    share = max(explained.values())
    cycle = next(cycle for cycle, own in explained.items() if own >= min(share, 0.8 * share))
    ok = share < _SEASONAL
    return Check.judge(
        name,
        ok=ok,
        finding=f"State {spec.states[-1]!r} does not follow the calendar."
        if ok
        else f"State {spec.states[-1]!r} comes back every {cycle}, which explains {share:.0%} of "
        "its coming and going. It is a season, not an event.",
        advice=f"To flag what is unusual for the season, {_TRACK}, or add a cyclic term.",
    )


def _cycles(clock: Clock | None) -> dict[str, float]:
    """The length in steps of each cycle. Plain numbers may count hours, days, weeks or months."""
    if clock is not None and clock.kind == "time":
        days = {"day": 1, "week": 7, "year": 365.25}
        return {cycle: count * _DAY / clock.size for cycle, count in days.items()}
    if clock is not None and clock.kind == "month":
        return {"year": 12 / clock.size}
    return {f"{period:.0f} steps": period for period in (7, 12, 24, 52, 52.18, 168, 365.25)}


def _explained(probability: Floats, step: Ints, period: float) -> float:
    """The share of the variance that the same point of the other cycles predicts."""
    slots = min(round(period), 366)
    place = np.floor(step * (slots / period) + 1e-9).astype(np.int64)
    apart, size = probability - probability.mean(), (place.max() // slots + 1) * slots
    total, count = (np.bincount(place, w, size).reshape(-1, slots) for w in (apart, None))
    elsewhere = (total.sum(axis=0) - total) / np.maximum(count.sum(axis=0) - count, 1)
    return float((total * elsewhere).sum() / (apart @ apart + 1e-300))


def _passing(spec: Specification, duration: float, length: float) -> Check:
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
