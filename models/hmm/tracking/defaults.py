"""What a tracking model takes from the data as a whole: its scale, its seasons and `Pooled`."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.errors import InputError, choose
from rarecast.models.hmm.data.clock import parse_every
from rarecast.models.hmm.tracking.density import ChainDensity, prior_centre
from rarecast.models.hmm.tracking.records import (
    AGREEMENT,
    COUNT,
    MAGNITUDE,
    POWER,
    VARIANCE,
    Records,
)
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.models.hmm.tracking.specification import Pooled, Season, TrackingSpecification
from rarecast.models.hmm.tracking.tracker import Tracker

type SeasonOption = str | float | Iterable[str | float] | None

_SAMPLE_ROWS, _SAMPLE_STATE = 200_000, 10_000_000
_DAY = 86_400e6  # microseconds
_YEAR = 365.25 * _DAY
_MOST_SLOTS = 10_080  # the minutes of a week
_COMMON_PERIODS = (7, 12, 24, 168)  # tried where times are plain numbers
_ZEROS_APART = 0.02  # the share of zeros from which they are tracked apart


def sample_of(rows: Rows, most: int = _SAMPLE_ROWS) -> Rows:
    """About `most` rows: evenly spaced entities, each from its first row."""
    lengths = np.diff(rows.bounds())
    every = max(1, min(len(rows) // most, len(lengths) // 10))
    part = rows.of_entities(np.arange(len(lengths)) % every == 0)
    return part.take(np.arange(len(part)) - part.bounds()[part.entity_index] < most // 4)


def forecasts_of(spec: TrackingSpecification, rows: Rows) -> tuple[Records, Floats]:
    """Each row's forecast, and each entity's last state."""
    tracker, bounds = Tracker(spec, prior_centre(spec)), rows.bounds()
    states = tracker.starts(len(bounds) - 1)
    return tracker.forecast(states, bounds, rows.time, rows.value, rows.size), states


def settle(
    spec: TrackingSpecification, rows: Rows, sample: Rows, scale: str, season: SeasonOption
) -> TrackingSpecification:
    """Choose what was left to "auto", and estimate what the entities have in common."""
    present = (rows.size > 0) & ~np.isnan(rows.value)
    if not present.any():
        raise InputError(f"Column {spec.columns.value[0]!r} has no values. Name another.")
    values = rows.value[present]
    rates = np.abs(values / rows.size[present])
    signed = bool((values < 0).any())
    spec = replace(
        spec,
        signed=signed,
        counts=not signed and bool((values % 1 == 0).all()),
        log_offset=float(np.quantile(rates[rates > 0], 0.01)) / 10 if rates.any() else 1.0,
        pooled=Pooled() if signed else _pool_zeros(values == 0, rows.entity_index[present]),
    )
    trend = () if spec.by_row else (Season("trend", "trend"),)
    automatic = isinstance(season, str) and season == "auto"
    seasons = _possible_seasons(spec, rows) if automatic else _named_seasons(spec, season)
    spec = replace(spec, seasons=(*seasons, *trend))
    most_entities = _SAMPLE_STATE // Tracker(spec, prior_centre(spec)).size
    rows = sample.take(sample.entity_index < most_entities)

    candidates = [_first_guess(replace(spec, scale=x), rows) for x in _scales(spec, scale, values)]
    candidates = [_pool(candidate, rows) for candidate in candidates]
    spec = max(candidates, key=lambda one: _score(one, rows)) if candidates[1:] else candidates[0]
    if seasons:
        strength, found = _strengths(spec, forecasts_of(spec, rows)[1])
        kept = (
            replace(s, strength=x)
            for s, x, f in zip(seasons, strength, found, strict=True)
            if f or not automatic
        )
        spec = _pool(replace(spec, seasons=(*kept, *trend)), rows)
    return spec


def _scales(spec: TrackingSpecification, scale: str, values: Floats) -> list[str]:
    """The scales among which the likelihood chooses.

    On a grid of steps it would mostly choose logs, in which a quiet spell weighs as much as a
    burst. Roots rank real events better there.
    """
    if choose("scale", scale, ["auto", "root", "log", "linear"]) != "auto":
        return [scale]
    if spec.columns.trials is not None:
        return ["arcsine"]
    if not spec.by_row:
        return ["linear" if (values < 0).mean() > 0.01 else "root"]
    return ["root"] if spec.counts and np.median(values) < 5 else ["log", "root", "linear"]


def _score(spec: TrackingSpecification, rows: Rows) -> float:
    """The log-likelihood of the values in their own units, but for each entity's first."""
    forecasts = forecasts_of(spec, rows)[0]
    used = informative(forecasts)
    rate = np.abs(rows.value[used] / rows.size[used]) + spec.log_offset
    stretch = {"log": 1 / rate, "root": 0.5 / np.sqrt(rate), "linear": 1.0}[spec.scale]
    density = ChainDensity(spec, forecasts[used])
    return float(density.log_likelihood(density.centre[None])[0] + np.log(stretch).sum())


def informative(forecasts: Records) -> Bools:
    """The rows whose errors say something about the spread."""
    is_zero = (forecasts["zero_share"] > 0) & (forecasts["value"] == 0)
    return np.asarray((forecasts["history"] > 0) & ~np.isnan(forecasts["value"]) & ~is_zero)


def _pool_zeros(is_zero: Bools, entity_index: Ints) -> Pooled:
    """The beta distribution of the entities' shares of zeros, by its moments."""
    share, counts = min(float(is_zero.mean()), 0.99), np.bincount(entity_index)
    if share < _ZEROS_APART:
        return Pooled()
    excess = np.bincount(entity_index, is_zero - share) ** 2 - np.bincount(
        entity_index, (is_zero - share) ** 2
    )
    correlation = excess.sum() / (share * (1 - share) * max(counts @ (counts - 1), 1))
    most = 20.0 if len(counts) >= 10 else 1.0
    return Pooled(
        zero_share=share, zero_weight=float(np.clip(1 / max(correlation, 1e-9) - 1, 0.1, most))
    )


def _first_guess(spec: TrackingSpecification, rows: Rows) -> TrackingSpecification:
    """`Pooled` from the changes between rows, which need no spread to keep outliers in check."""
    unlimited = replace(spec.pooled, spread=1e100, level_spread=1e150)
    naive = replace(spec, seasons=(), pooled=unlimited, pinned=replace(spec.pinned, memory=1.0))
    return replace(spec, pooled=_pool(naive, rows).pooled)


def _pool(spec: TrackingSpecification, rows: Rows) -> TrackingSpecification:
    """Estimate `Pooled` afresh, from the errors that `spec` makes."""
    forecasts = forecasts_of(spec, rows)[0]
    used = forecasts[informative(forecasts)]
    errors = np.abs(used["value"] - used["centre"]) / np.sqrt(used["inflation"])
    magnitude = float(np.median(used["magnitude"])) if used["magnitude"].any() else 1.0
    magnitude = magnitude or float(used["magnitude"].mean())
    varied = errors > 1e-9 * used["magnitude"]
    spread, power = 0.01 * magnitude, 0.0
    if varied.any():
        relative = np.log(used["magnitude"][varied] / magnitude + 1e-3)
        logs = np.log(errors[varied])
        if spec.scale != "log":  # Taylor's law, with a slope that is held near 0 in a narrow range
            covariance = np.cov(relative, logs, ddof=0)
            power = float(np.clip(covariance[0, 1] / (covariance[0, 0] + 0.01), 0, 1))
        scaled = np.exp(logs - power * relative)
        limit = spec.pinned.limit * 1.5 * np.median(scaled)
        spread = float(np.sqrt(np.mean(np.minimum(scaled, limit) ** 2)))

    entity = rows.entity_index[informative(forecasts)]
    levels = pd.Series(used["value"]).groupby(entity).mean() if len(used) else pd.Series([0.0])
    waits = forecasts["wait"][(forecasts["wait"] > 0) & np.isfinite(forecasts["wait"])]
    pooled = replace(
        spec.pooled,
        level=float(levels.median()),
        level_spread=float(max(levels.std(ddof=0), spread if len(levels) >= 10 else 3 * spread)),
        magnitude=magnitude,
        spread=spread,
        power=power,
        wait=float(np.median(waits)) if len(waits) else 1.0,
    )
    return replace(spec, pooled=pooled)


def _strengths(spec: TrackingSpecification, states: Floats) -> tuple[list[float], list[bool]]:
    """For each season, its `strength`, and whether it helps on average or helps any entity much."""
    tracker = Tracker(spec, prior_centre(spec))
    values_at, zeros_at = tracker.settings[["values_at", "zeros_at"]][0]
    relative = states[:, MAGNITUDE] / spec.pooled.magnitude + 1e-3
    pooled = spec.pooled.spread**2 * relative ** (2 * spec.pooled.power)
    strengths, found = [], []
    for season in tracker.seasons[: tracker.settings["cycles"][0]]:
        helps = False
        for at in (zeros_at, values_at) if spec.pooled.zero_share else (values_at,):
            agreement, power = (states[:, at + season["at"] + k] for k in (AGREEMENT, POWER))
            count, variance = states[:, at + COUNT], states[:, at + VARIANCE]
            explained = np.clip(agreement / (power + 1e-300), 0, 1) * agreement.clip(0)
            share = explained / (explained + variance + 1e-300)
            helps |= (
                share @ count > 0.03 * count.sum() + 5 or (share * count.clip(max=200)).max() > 30
            )
        # Nothing is explained during the first cycle, so it is left out of the mean.
        cycles = np.maximum(count / (season["slots"] or season["period"]), 1.5)
        typical = np.quantile(
            explained / (1 - 1 / cycles) / pooled, 0.5, weights=count + 1e-9, method="inverted_cdf"
        )
        strengths.append(float(typical))
        found.append(bool(helps))
    return strengths, found


def _possible_seasons(spec: TrackingSpecification, rows: Rows) -> list[Season]:
    """The seasons that fit the time step, and of which some entity has a cycle and a half."""
    if spec.by_row:
        return []
    bounds, clock = rows.bounds(), spec.clock
    ends = bounds[1:][np.diff(bounds) > 0], bounds[:-1][np.diff(bounds) > 0]
    span = (rows.time[ends[0] - 1] - rows.time[ends[1]]).max()
    periods = {f"{n} steps": float(n) for n in _COMMON_PERIODS}
    if clock.kind != "number":
        step = clock.size * (_YEAR / 12 if clock.kind == "month" else 1)
        periods = {"day": _DAY / step, "week": 7 * _DAY / step, "year": _YEAR / step}
    return [
        _season(name, period, period)
        for name, period in periods.items()
        if 2 <= period <= span / 1.5 and (period <= _MOST_SLOTS or name == "year")
    ]


def _named_seasons(spec: TrackingSpecification, option: SeasonOption) -> list[Season]:
    if option is None or (isinstance(option, str) and option == "none"):
        return []
    given = option.split(",") if isinstance(option, str) else np.atleast_1d(option).tolist()  # type: ignore[arg-type]
    seasons = {}
    for text in map(str.strip, map(str, given)):
        length = steps_in(spec, text, "season")
        if spec.by_row:  # an hour a slot within a day, and a day a slot beyond it
            slots = length / _DAY if length > _DAY else 24
        else:
            slots = length
        is_year = text.lower() in ("1y", "y", "12m", "365d", "52w")
        if slots < 2 or (slots > _MOST_SLOTS and not is_year):
            raise InputError(
                f"A season of {text} has {slots:,.4g} steps, and must have from 2 to "
                f"{_MOST_SLOTS:,}. Drop it, or change `every`."
            )
        seasons[length] = _season("year" if is_year and not spec.by_row else text, length, slots)
    return [seasons[length] for length in sorted(seasons)]


def _season(name: str, period: float, slots: float) -> Season:
    """A slot for each week or day of the year would need more years than people have."""
    if name == "year" and slots > 12:
        return Season(name, "waves", period)
    return Season(name, "slots", period, round(slots))


def steps_in(spec: TrackingSpecification, length: str | float, option: str) -> float:
    """A number of steps, or a length of time such as "7D", in the units of `Rows.time`."""
    try:
        kind, size = parse_every(length)
    except InputError:
        raise InputError(
            f"{option}={length!r} is not a length of time, such as 7D, or a number of steps."
        ) from None
    if kind == "number":
        return size
    if spec.clock.kind == "number":
        raise InputError(f"The times are numbers, so give {option} as a number, not as {length!r}.")
    microseconds = size * (_YEAR / 12 if kind == "month" else 1)
    if spec.by_row:
        return microseconds
    return microseconds / (spec.clock.size * (_YEAR / 12 if spec.clock.kind == "month" else 1))
