"""Exponential smoothing of one series: a level, and seasons that must earn their weight.

    forecast = level + sum over seasons of trust * season

A season's trust is the running regression, held between 0 and 1, of what the earlier parts leave
unexplained on what the season foretold. So a season that is only noise costs an entity nothing.
Each function takes an entity's `state`, and the place `at` which the smoother begins in it.
"""

import math
from typing import Any  # noqa: TID251 (Numba's records have no static type)

from rarecast.models.arrays import Floats, kernel
from rarecast.models.hmm.tracking.kernel.records import (
    AGREEMENT,
    BASIS,
    COUNT,
    INNER,
    LEVEL,
    POWER,
    SEASON,
    SLOTS,
    TIME,
    TREND,
    VARIANCE,
    WAVES,
    Records,
)

type Record = Any  # one entry of a structured array, whose fields Numba reads as attributes

# The rows of `work`, which `predict` fills and `update` reads.
_FORETOLD, _TRUST, _BASIS, _GAIN, WORK_ROWS = range(5)
_LEVEL_AGE, _AGE, _MEAN, _AGE_VARIANCE, _COVARIANCE = range(5)  # a trend's state
_DOUBT = 10.0  # a season starts with this many rows of evidence against it
_TREND_MEMORY = 3.0  # times the level's. It is short, since a trend can end at any time


@kernel(**INNER)
def predict(
    settings: Record, seasons: Records, state: Floats, at: int, time: float, work: Floats
) -> tuple[float, float]:
    """The forecast at `time`, and the summed strength of the seasons that are still unknown."""
    count, centre, unknown = state[at + COUNT], state[at + LEVEL], 0.0
    for j in range(len(seasons)):
        season = seasons[j]
        own, foretold, visits, doubt = at + season.at + SEASON, 0.0, 0.0, _DOUBT / max(count, 1.0)
        if season.shape == SLOTS:
            slot = own + 2 * _slot(season, time)
            foretold, visits = state[slot], state[slot + 1]
        elif season.shape == WAVES:
            cycles = (time - state[own]) / season.period if count else 0.0
            work[_BASIS, 0], work[_BASIS, 1] = 1.0, cycles
            for i in range(2, BASIS, 2):
                angle = math.pi * i * cycles
                work[_BASIS, i], work[_BASIS, i + 1] = math.cos(angle), math.sin(angle)
            for i in range(2, BASIS):
                foretold += work[_BASIS, i] * state[own + 1 + i]
            visits, doubt = cycles // 1, doubt + settings.caution
        elif count >= 3:
            # The level is a mean of old values, so it lags a trend by their mean age.
            age = state[own + _LEVEL_AGE] + min(time - state[at + TIME], settings.memory)
            foretold = age * state[own + _COVARIANCE] / state[own + _AGE_VARIANCE]
            doubt += 2 * settings.caution
        power = state[at + season.at + POWER] + doubt * state[at + VARIANCE]
        trust = min(max(state[at + season.at + AGREEMENT] / power, 0.0), 1.0) if power > 0 else 0.0
        work[_FORETOLD, j], work[_TRUST, j] = foretold, trust
        centre += trust * foretold
        # Slots are allowed more, since a weekend is far from the week's mean.
        if visits < 3:
            unknown += season.strength * (4 if season.shape == SLOTS else 1.5) / 4**visits
    return centre, unknown


@kernel(**INNER)
def update(
    settings: Record,
    seasons: Records,
    state: Floats,
    at: int,
    time: float,
    error: float,
    work: Floats,
) -> None:
    """Take in the error of the forecast that `predict` has just made."""
    count, level = state[at + COUNT] + 1, state[at + LEVEL]
    elapsed = min(max(time - state[at + TIME], 0.0), settings.memory) if count > 1 else 0.0
    gain, slow_gain = 1 / min(count, settings.memory), 1 / min(count, settings.spread_memory)
    trend_gain = 1 / min(count, _TREND_MEMORY * settings.memory)
    left, lag = error, 0.0
    for j in range(len(seasons)):
        left += work[_TRUST, j] * work[_FORETOLD, j]
        if seasons[j].shape == TREND:
            lag = work[_TRUST, j] * work[_FORETOLD, j]
    adjusted = level + lag + error  # the value without its seasons
    for j in range(len(seasons)):
        season, foretold = seasons[j], work[_FORETOLD, j]
        head = at + season.at
        own = head + SEASON
        share = trend_gain if season.shape == TREND else slow_gain
        state[head + AGREEMENT] += share * (left * foretold - state[head + AGREEMENT])
        state[head + POWER] += share * (foretold * foretold - state[head + POWER])
        if season.shape == SLOTS:
            slot = own + 2 * _slot(season, time)
            state[slot + 1] += 1
            state[slot] += (left - foretold) / min(state[slot + 1], settings.season_memory)
        elif season.shape == WAVES:
            if count == 1:
                state[own], state[own + 1] = time, adjusted
                for i in range(BASIS):
                    state[own + 1 + BASIS + i * (BASIS + 1)] = 2 / max(i // 2, 1) ** 2
            wander = elapsed / settings.memory**2, elapsed / (4 * season.period) ** 2
            _update_waves(state, own + 1, adjusted + work[_TRUST, j] * foretold, wander, work)
        else:
            # A straight line by least squares, with old rows discounted.
            age, rise = state[own + _AGE] + elapsed, adjusted - state[own + _MEAN]
            square, product = (1 - share) * age**2, (1 - share) * age * rise
            state[own + _AGE_VARIANCE] += share * (square - state[own + _AGE_VARIANCE])
            state[own + _COVARIANCE] += share * (product - state[own + _COVARIANCE])
            state[own + _MEAN] += share * rise
            state[own + _AGE] = (1 - share) * age
            state[own + _LEVEL_AGE] = (1 - gain) * (state[own + _LEVEL_AGE] + elapsed)
        left -= work[_TRUST, j] * foretold
    state[at + LEVEL] += gain * (adjusted - level)
    state[at + COUNT], state[at + TIME] = count, time


@kernel(**INNER)
def shift(seasons: Records, state: Floats, at: int, amount: float) -> None:
    """Move the level as if the whole past had been higher, so that no trend or season sees it."""
    state[at + LEVEL] += amount
    for j in range(len(seasons)):
        if seasons[j].shape != SLOTS:
            mean = _MEAN if seasons[j].shape == TREND else 1  # of waves, the first coefficient
            state[at + seasons[j].at + SEASON + mean] += amount


@kernel(**INNER)
def _slot(season: Record, time: float) -> int:
    return int(time % season.period * season.slots / season.period + 1e-9) % int(season.slots)


@kernel(**INNER)
def _update_waves(
    state: Floats, at: int, value: float, wander: tuple[float, float], work: Floats
) -> None:
    """A Kalman step for the coefficients at `at`, whose covariance follows them.

    Variances are in units of the noise's. The regression has a level and a slope of its own, since
    within the first cycle a harmonic cannot be told from either.
    """
    covariance, variance, error = at + BASIS, 1.0, value
    state[covariance] += wander[0]
    for i in range(2, BASIS):
        state[covariance + i * (BASIS + 1)] += wander[1]
    for i in range(BASIS):
        total = 0.0
        for k in range(BASIS):
            total += state[covariance + i * BASIS + k] * work[_BASIS, k]
        work[_GAIN, i] = total
        variance += total * work[_BASIS, i]
        error -= state[at + i] * work[_BASIS, i]
    for i in range(BASIS):
        state[at + i] += work[_GAIN, i] * error / variance
        for k in range(BASIS):
            state[covariance + i * BASIS + k] -= work[_GAIN, i] * work[_GAIN, k] / variance
