"""What a tracking model takes from the data as a whole: its scale, its seasons and `Pooled`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.errors import InputError, choose
from rarecast.models.hmm.tracking.density import ChainDensity
from rarecast.models.hmm.tracking.kernel.records import Records, layout_of
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.models.hmm.tracking.seasons import (
    SeasonOption,
    measured,
    named_seasons,
    possible_seasons,
)
from rarecast.models.hmm.tracking.specification import Pooled, Season, TrackingSpecification
from rarecast.models.hmm.tracking.tracker import forecasts_of

_SAMPLE_ROWS, _SAMPLE_STATE = 200_000, 10_000_000
_ZEROS_APART = 0.02  # the share of zeros from which they are tracked apart


def sample_of(rows: Rows) -> Rows:
    """About `_SAMPLE_ROWS` rows: evenly spaced entities, each from its first row."""
    lengths = np.diff(rows.bounds())
    every = max(1, min(len(rows) // _SAMPLE_ROWS, len(lengths) // 10))
    part = rows.of_entities(np.arange(len(lengths)) % every == 0)
    return part.take(np.arange(len(part)) - part.bounds()[part.entity_index] < _SAMPLE_ROWS // 4)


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
    seasons = possible_seasons(spec, rows) if automatic else named_seasons(spec, season)
    spec = replace(spec, seasons=(*seasons, *trend))
    most_entities = _SAMPLE_STATE // layout_of(spec).size
    rows = sample.take(sample.entity_index < most_entities)

    candidates = [_first_guess(replace(spec, scale=x), rows) for x in _scales(spec, scale, values)]
    candidates = [_pool(candidate, rows) for candidate in candidates]
    spec = max(candidates, key=lambda one: _score(one, rows)) if candidates[1:] else candidates[0]
    if seasons:
        found = measured(spec, forecasts_of(spec, rows)[1])
        kept = [one for one, helps in found if helps or not automatic]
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
    stretch = {"log": 1 / rate, "root": 0.5 / np.sqrt(rate)}.get(spec.scale, 1.0)
    density = ChainDensity(spec, forecasts[used])
    return float(density.log_likelihood(density.centre[None])[0] + np.log(stretch).sum())


def informative(forecasts: Records, history: int = 1) -> Bools:
    """The rows with a value that the level describes, after at least so many earlier values."""
    is_zero = (forecasts["zero_share"] > 0) & (forecasts["value"] == 0)
    return np.asarray((forecasts["history"] >= history) & ~np.isnan(forecasts["value"]) & ~is_zero)


def _pool_zeros(is_zero: Bools, entity_index: Ints) -> Pooled:
    """The beta distribution of the entities' shares of zeros, by its moments."""
    share, counts = min(float(is_zero.mean()), 0.99), np.bincount(entity_index)
    if share < _ZEROS_APART:
        return Pooled()
    deviation = is_zero - share
    products = (np.bincount(entity_index, deviation) ** 2).sum() - deviation @ deviation
    correlation = products / (share * (1 - share) * max(int(counts @ (counts - 1)), 1))
    weight = np.clip(1 / max(float(correlation), 1e-9) - 1, 0.1, 20 if len(counts) >= 10 else 1)
    return Pooled(zero_share=share, zero_weight=float(weight))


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
        if spec.counts and spec.scale in ("root", "arcsine"):
            # Where counts are sparse, the few that vary may all be events.
            noise = spec.pinned.count_noise / np.sqrt(np.median(rows.size[rows.size > 0]))
            scaled = np.append(scaled, np.full(10, noise))
        limit = spec.pinned.limit * 1.5 * np.median(scaled)
        spread = float(np.sqrt(np.mean(np.minimum(scaled, limit) ** 2)))

    valued = informative(forecasts, history=0)
    levels = pd.Series(forecasts["value"][valued]).groupby(rows.entity_index[valued]).median()
    levels = levels if len(levels) else pd.Series([0.0])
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
