"""Each row's forecast, from its entity's earlier rows.

The baseline depends neither on the hidden state nor on any sampled parameter. So it is computed
once, and the likelihood of its errors is exact. It always updates, even during an event, since a
frozen baseline would never accept a lasting change of level.
"""

import math

import numpy as np

from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.hmm.tracking.kernel.records import (
    ARCSINE,
    BASIS,
    COUNT,
    DILUTION,
    DRIFT,
    EARLY,
    FIRST_VALUES,
    INNER,
    LAST,
    LEVEL,
    LINEAR,
    LOG,
    MAGNITUDE,
    RECENT,
    ROOT,
    RUN,
    VARIANCE,
    WEIGHT,
    Records,
)
from rarecast.models.hmm.tracking.kernel.smoother import WORK_ROWS, Record, predict, shift, update

SPREAD_WEIGHT = 6.0  # rows that the pooled spread counts as, in the limits on an error
_SHORTER, _LONGER = 5.0, 10.0  # the verdict layer's memories, against the level's


@kernel(**INNER)
def to_scale(settings: Record, rate: float) -> float:
    """A value, per trial or unit of exposure, on the scale where its errors are modelled."""
    if settings.scale == LINEAR:
        return rate
    if settings.scale == LOG:
        return math.copysign(math.log1p(abs(rate) / settings.log_offset), rate)
    root = math.copysign(math.sqrt(abs(rate)), rate)
    return math.asin(min(root, 1.0)) if settings.scale == ARCSINE else root


@kernel(**INNER)
def from_scale(settings: Record, value: float) -> float:
    """The inverse of `to_scale`, held within the values that can occur."""
    value = value if settings.signed else max(value, 0.0)
    if settings.scale == LINEAR:
        return value
    if settings.scale == LOG:
        return math.copysign(math.expm1(min(abs(value), 500.0)) * settings.log_offset, value)
    return value * abs(value) if settings.scale == ROOT else math.sin(min(value, math.pi / 2)) ** 2


@kernel(**INNER)
def variance_of(forecast: Record, spread_weight: float) -> float:
    """The variance of a forecast's error: the entity's own, shrunk towards the pooled one."""
    own = forecast.own_weight * forecast.own_variance
    pooled = spread_weight * forecast.pooled_variance
    shrunk = max((own + pooled) / (forecast.own_weight + spread_weight), forecast.least_variance)
    return float(shrunk * forecast.inflation + forecast.added_variance)


@kernel()
def forecast_rows(
    all_settings: Records,
    seasons: Records,
    states: Floats,
    bounds: Ints,
    times: Floats,
    local_times: Floats,
    values: Floats,
    sizes: Floats,
    forecasts: Records,
) -> None:
    """Fill in `forecasts`, and move `states` on. Entity i has rows bounds[i] to bounds[i + 1]."""
    settings, work = all_settings[0], np.empty((WORK_ROWS, max(BASIS, len(seasons))))
    cycles, at, zeros = seasons[: settings.cycles], settings.values_at, settings.zeros_at
    for entity in range(len(states)):
        state = states[entity]
        for row in range(bounds[entity], bounds[entity + 1]):
            forecast, time = forecasts[row], local_times[row]
            present = sizes[row] > 0 and not math.isnan(values[row])
            size = sizes[row] if sizes[row] > 0 else 1.0
            forecast.wait = forecast.elapsed = times[row] - state[LAST]
            if settings.by_row and forecast.wait < np.inf:
                forecast.elapsed = 1.0
            state[LAST] = times[row]

            forecast.zero_share, is_zero, had_zeros = 0.0, False, False
            if settings.zero_share:
                share = predict(settings, cycles, state, zeros, time, work)[0]
                forecast.zero_share = _zero_share(settings, state, share)
                is_zero, had_zeros = values[row] == 0, state[zeros + LEVEL] != 0
                if present:
                    error = is_zero - share
                    update(settings, cycles, state, zeros, time, error, work)
                    gain = 1 / min(state[zeros + COUNT], settings.spread_memory)
                    state[zeros + VARIANCE] += gain * (error**2 - state[zeros + VARIANCE])

            centre, unknown = predict(settings, seasons, state, at, time, work)
            _describe(settings, state, centre, unknown, size, forecast)
            value, is_first = to_scale(settings, values[row] / size), state[at + COUNT] == 0
            # Levels differ too widely to judge an entity's first value by, except in logs.
            judged = not is_first or is_zero or had_zeros or settings.scale == LOG
            forecast.value = value if present and judged else np.nan
            if is_zero and is_first and settings.counts:
                value, is_zero = to_scale(settings, 1 / size), False  # a rare count is mostly 1
            if present and not is_zero:
                error = _take_in(settings, state, forecast, value, size)
                update(settings, seasons, state, at, time, error, work)
                if state[at + COUNT] <= EARLY + 1:
                    level = _early_level(settings, state, value, work)
                    shift(seasons, state, at, level - state[at + LEVEL])
                elif abs(state[RUN]) > max(settings.memory / 3, EARLY):  # a lasting change
                    move = (value - centre - error) / 4
                    shift(seasons, state, at, move)
                    state[MAGNITUDE] += abs(centre + move) - abs(centre)


@kernel(**INNER)
def _pooled_variance(settings: Record, magnitude: float) -> float:
    factor = (magnitude / settings.magnitude + 1e-3) ** (2 * settings.power)
    return float(settings.spread**2 * factor)


@kernel(**INNER)
def _zero_share(settings: Record, state: Floats, smoothed: float) -> float:
    """The chance of a zero: the entity's own share, shrunk towards the pooled one."""
    at = settings.zeros_at
    count, margin = min(state[at + COUNT], settings.spread_memory), state[at + VARIANCE] / 4
    own, weight = min(max(smoothed, margin), 1 - margin), settings.zero_weight
    return float((count * own + weight * settings.zero_share) / (count + weight))


@kernel(**INNER)
def _describe(
    settings: Record, state: Floats, centre: float, unknown: float, size: float, forecast: Record
) -> None:
    """Fill in the forecast's centre and all that its variance is made of."""
    at = settings.values_at
    count = forecast.history = state[at + COUNT]
    magnitude = forecast.magnitude = state[MAGNITUDE] if count else settings.magnitude
    forecast.centre = centre if count else settings.level
    forecast.recent, forecast.drift = state[RECENT], state[DRIFT]
    forecast.own_variance = state[at + VARIANCE]
    forecast.own_weight = state[at + WEIGHT]
    pooled = forecast.pooled_variance = _pooled_variance(settings, magnitude)

    # A tiny change is no event just because its entity has been steadier than the others.
    slight = settings.relative_floor * (2.0 if settings.scale == LOG else magnitude)
    forecast.least_variance = pooled / 2 if settings.by_row else min(slight**2, pooled)
    forecast.least_variance = max(forecast.least_variance, 1e-6 * pooled)

    # More trials or exposure dilute the share of the variance that is sampling noise. For a
    # count's root that noise is 1 / (4 size). For other values it is taken to be half.
    forecast.inflation, forecast.added_variance, sampling = 1.0, 0.0, 0.5
    if settings.counts and settings.scale in (ROOT, ARCSINE):
        sampling = min(state[DILUTION] / 4 / variance_of(forecast, SPREAD_WEIGHT), 0.95)
        forecast.added_variance = settings.count_noise**2 / size
    if count:
        forecast.inflation = 1 / count + 1 - sampling + sampling / (size * state[DILUTION])
    forecast.added_variance += unknown * pooled if count else settings.level_spread**2


@kernel(**INNER)
def _take_in(settings: Record, state: Floats, forecast: Record, value: float, size: float) -> float:
    """Update the entity's spread and magnitude. Return the error, held within the limit."""
    at = settings.values_at
    count = state[at + COUNT] + 1
    gain = 1 / min(count, settings.memory)
    state[DILUTION] += gain * (1 / size - state[DILUTION])
    noise = settings.count_noise**2 / size if settings.counts else 0.0
    if count == 1:
        state[at + LEVEL], state[MAGNITUDE] = value, abs(value)
        return 0.0
    error = value - forecast.centre
    variance = whole = variance_of(forecast, SPREAD_WEIGHT)
    if count <= 3:  # the first value may have been wild, and the variance with it
        variance = min(variance, 10 * _pooled_variance(settings, abs(value)) + noise)
    limit = settings.limit * math.sqrt(variance)
    held = min(max(error, -limit), limit)

    # Lone spikes tell of a spiky entity, so they widen its spread. A run of them is an event,
    # which would otherwise blind the entity to the next one.
    alone = not (settings.by_row or state[RUN] or count <= EARLY + 1)
    square = min(error**2, settings.spike_limit**2 * variance) if alone else held**2
    side = (error > limit) - (error < -limit)
    state[RUN] = state[RUN] + side if state[RUN] * side > 0 else side
    # The error under a season that is not yet known says little about the noise.
    weight = 1 - max(forecast.added_variance - noise, 0.0) / whole
    state[at + WEIGHT] = min(state[at + WEIGHT] + weight, settings.spread_memory)
    square *= weight / forecast.inflation
    state[at + VARIANCE] += weight / state[at + WEIGHT] * (square - state[at + VARIANCE])

    state[MAGNITUDE] += gain * (abs(forecast.centre + held) - state[MAGNITUDE])
    state[RECENT] += min(_SHORTER / settings.memory, 0.5) * (held - state[RECENT])
    state[DRIFT] += (held - state[DRIFT]) / min(count, _LONGER * settings.memory) - gain * held
    return float(held * min(2 / forecast.inflation, 1.0))


@kernel(**INNER)
def _early_level(settings: Record, state: Floats, value: float, work: Floats) -> float:
    """A young entity's level: the mean of the values near their median. It sets the magnitude too.

    Limits on the error cannot undo a first value that was itself an outlier. Of two middle
    values, the median is the one nearer to the pooled level.
    """
    at = settings.values_at
    count, values = int(state[at + COUNT]), work[0]
    if count <= EARLY:
        state[FIRST_VALUES + count - 1] = value
    for i in range(count):
        values[i] = state[FIRST_VALUES + i] if i < EARLY else value
    median, least = 0.0, np.inf
    for i in range(count):
        distance = 1e-3 * abs(values[i] - settings.level)
        for k in range(count):
            distance += abs(values[i] - values[k])
        if distance < least:
            median, least = values[i], distance
    near = 2 * settings.limit * math.sqrt(_pooled_variance(settings, abs(median)))
    # In logs the entities' levels are near normal, so the pooled level is a prior.
    weight = (settings.spread / settings.level_spread) ** 2 if settings.scale == LOG else 0.0
    total, magnitude = weight * settings.level, weight * settings.magnitude
    for i in range(count):
        if abs(values[i] - median) <= near:
            total, magnitude, weight = total + values[i], magnitude + abs(values[i]), weight + 1
    state[MAGNITUDE] = magnitude / weight
    return float(total / weight)
