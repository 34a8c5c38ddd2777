"""Which seasons a tracking model tries, and which of them the data bears out."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.clock import parse_every
from rarecast.models.hmm.data.events import spans
from rarecast.models.hmm.data.time_grid import DAY, SECOND, WEEK
from rarecast.models.hmm.tracking.kernel.records import (
    AGREEMENT,
    COUNT,
    MAGNITUDE,
    POWER,
    SEASON,
    VARIANCE,
    layout_of,
)
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.models.hmm.tracking.specification import Season, TrackingSpecification

type SeasonOption = str | float | Iterable[str | float] | None

_YEAR = 365.25 * DAY
_MOST_SLOTS = 10_080  # the minutes of a week
_COMMON_PERIODS = (7, 12, 24, 168)  # tried where times are plain numbers


def possible_seasons(spec: TrackingSpecification, rows: Rows) -> list[Season]:
    """The seasons that fit the time step, and of which some entity has a cycle and a half."""
    if spec.by_row:
        return []
    first, last = spans(rows.entity_index, rows.time.astype(int), len(rows.bounds()) - 1)
    periods = {f"{n} steps": float(n) for n in _COMMON_PERIODS}
    if spec.clock.kind != "number":
        lengths = {"day": DAY, "week": WEEK, "year": _YEAR}
        periods = {name: length / _step(spec) for name, length in lengths.items()}
    return [
        _season(name, period, period)
        for name, period in periods.items()
        if 2 <= period <= (last - first).max() / 1.5 and (period <= _MOST_SLOTS or name == "year")
    ]


def named_seasons(spec: TrackingSpecification, option: SeasonOption) -> list[Season]:
    """The seasons that a user asked for, shortest first."""
    given = option.split(",") if isinstance(option, str) else option
    texts = [str(one).strip() for one in (given if isinstance(given, Iterable) else [given])]
    seasons = {}
    for text in [] if texts in (["none"], ["None"]) else texts:
        length = slots = steps_in(spec, text, "season")
        days = length * _step(spec) / DAY
        if spec.by_row:  # a slot is an hour of a day, or a day of anything longer
            slots = days if days >= 2 else 24
        name = "year" if spec.clock.kind != "number" and 364 <= days <= 366 else text
        if slots < 2 or (slots > _MOST_SLOTS and name != "year"):
            raise InputError(
                f"A season of {text} has {slots:,.4g} steps, and must have from 2 to "
                f"{_MOST_SLOTS:,}. Drop it, or change `every`."
            )
        seasons[length] = _season(name, length, slots)
    return [seasons[length] for length in sorted(seasons)]


def steps_in(spec: TrackingSpecification, length: str | float, option: str) -> float:
    """A number of steps, or a length of time such as "7D", in the units of `Rows.time`."""
    try:
        kind, size = parse_every(length)
    except InputError:
        kind = "row"
    if kind == "row":
        raise InputError(
            f"{option}={length!r} is not a length of time, such as 7D, or a number of steps."
        )
    if kind == "number":
        return size
    if spec.clock.kind == "number":
        raise InputError(f"The times are numbers, so give {option} as a number, not as {length!r}.")
    return size * (_YEAR / 12 if kind == "month" else 1) / _step(spec)


def measured(spec: TrackingSpecification, states: Floats) -> list[tuple[Season, bool]]:
    """Each season with its `strength`, and whether it helps the entities that ended in `states`.

    It helps if it explains 3% of the variance on average, or much of it in any one entity.
    """
    layout, pooled = layout_of(spec), spec.pooled
    values_at, zeros_at, cycles = layout.settings[["values_at", "zeros_at", "cycles"]][0]
    relative = states[:, MAGNITUDE] / pooled.magnitude + 1e-3
    expected_variance, found = pooled.spread**2 * relative ** (2 * pooled.power), []
    for season, offset in zip(spec.seasons, layout.seasons["at"][:cycles], strict=False):
        helps = False
        for at in (zeros_at, values_at) if pooled.zero_share else (values_at,):
            count, explained = states[:, at + COUNT], _explained(season, states[:, at + offset :])
            share = explained / (explained + states[:, at + VARIANCE] + 1e-300)
            helps |= bool(share @ count > 0.03 * count.sum() + 5)
            helps |= bool((share * np.minimum(count, 200)).max() > 30)
        # Nothing is explained during the first cycle, so that is left out of the mean.
        seen = np.maximum(count / (season.slots or season.period), 1.5)
        ratios = explained / (1 - 1 / seen) / expected_variance
        typical = np.quantile(ratios, 0.5, weights=count + 1e-9, method="inverted_cdf")
        found.append((replace(season, strength=float(typical)), helps))
    return found


def _explained(season: Season, states: Floats) -> Floats:
    """The variance that a season explains in each entity. What all its slots share is a trend."""
    agreement, slots = states[:, AGREEMENT].clip(0), states[:, SEASON:][:, : 2 * season.slots : 2]
    explained = agreement * np.minimum(agreement / (states[:, POWER] + 1e-300), 1)
    if season.slots:
        explained *= slots.var(axis=1) / ((slots**2).mean(axis=1) + 1e-300)
    return np.asarray(explained)


def _season(name: str, period: float, slots: float) -> Season:
    """A slot for each week or day of the year would need more years than people have."""
    if name == "year" and round(slots) > 12:
        return Season(name, "waves", period)
    return Season(name, "slots", period, round(slots))


def _step(spec: TrackingSpecification) -> float:
    """One unit of `Rows.time` in microseconds."""
    if spec.by_row:
        return SECOND
    return spec.clock.size * (_YEAR / 12 if spec.clock.kind == "month" else 1)
