"""The time step of a column of times: the one that the user names, or the one that they keep."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timezone

import numpy as np
import pandas as pd

from rarecast.models.arrays import Ints
from rarecast.models.errors import InputError
from rarecast.models.frames import as_times, column
from rarecast.models.hmm.data.rhythm import Readings, common_interval, sample_rows, shown_by
from rarecast.models.hmm.data.time_grid import (
    DAY,
    HOUR,
    MONTH,
    SECOND,
    UNITS,
    WEEK,
    Kind,
    TimeGrid,
    microseconds,
    ticks,
)
from rarecast.models.periods import ANY_WEEK

_MONTHS = {"M|MS|ME|(?i:mo|months?)": 1, "(?i:q|qs|quarters?)": 3, "(?i:y|ys|years?)": 12}
_ROUND_TIMES = (WEEK, DAY, HOUR, 300 * SECOND, 60 * SECOND, SECOND, 100_000, 1_000)
_UNIX_TIME = 1e8  # numbers from here up are taken to count seconds, or a thousandth part of them
_MANY_WAITS = 10


@dataclass(frozen=True)
class Clock(TimeGrid):
    """A grid of time steps, and how its times are written where a few rows could not show it."""

    date_order: str | None = None

    @classmethod
    def of(cls, written: pd.Series, entity_index: Ints, every: str | float | None) -> "Clock":
        """The clock that `every` names or, without it, the one that a column of times keeps."""
        if every is None:
            times, order = as_times(written)
            return replace(_kept(times, entity_index, inferred=True), date_order=order)
        clock = cls(*parse_every(every))
        weekly = ANY_WEEK if clock.kind == "time" and clock.size % WEEK == 0 else None
        times, order = as_times(written, "number" if clock.kind == "number" else weekly)
        if clock.kind == "row":
            return replace(clock, date_order=order if times.dtype.kind == "M" else "number")
        clock.check_kind(times)
        return replace(_fitted(clock.anchored(times), times, entity_index), date_order=order)

    def read(self, frame: pd.DataFrame, name: str) -> pd.Series:
        """A column as timestamps or numbers, read as the times that this clock came from were."""
        order = "number" if self.kind == "number" else self.date_order
        return as_times(column(frame, name), order)[0]


def parse_every(every: str | float) -> tuple[Kind, float]:
    """The kind and size of step that text such as "1D", "15min", "1M", "60" or "row" names."""
    parts = re.fullmatch(r"\s*(\d*\.?\d+)?\s*([A-Za-z]*)\s*", str(every))
    if parts and any(parts.groups()) and (count := float(parts[1] or 1)) > 0:
        if not parts[2]:
            return "number", count
        if parts[2].lower() == "row" and count == 1:
            return "row", 1
        for pattern, months in _MONTHS.items():
            if re.fullmatch(pattern, parts[2]) and count.is_integer():
                return "month", int(count) * months
        for pattern, size in UNITS.values():
            if re.fullmatch(pattern, parts[2], re.IGNORECASE) and 1 <= count * size < 2**62:
                return "time", round(count * size)
    raise InputError(
        f"every={every!r} is not a length of time. Write it as 15min, 1h, 1D, 1W or 1M (a month), "
        "as a number where times are numbers, or as row to make each row a step."
    )


def read_times(frame: pd.DataFrame, name: str) -> pd.Series:
    """A column as timestamps or numbers, where no clock says how they are written."""
    return as_times(column(frame, name))[0]


def rows_before(times: pd.Series, entity_index: Ints, at: pd.Series) -> Ints:
    """For each row, how many rows of its entity came before the time `at` that it is given."""
    if (times.dtype.kind == "M") != (at.dtype.kind == "M"):
        raise InputError(f"Columns {times.name!r} and {at.name!r} must both be dates or numbers.")
    both = np.concatenate([ticks(one) for one in (times, at)])
    ranks = np.unique(both, return_inverse=True)[1].reshape(2, -1) + entity_index * len(both)
    ordered = np.sort(ranks[0])
    earlier_entities = np.searchsorted(ordered, entity_index * len(both))
    return np.asarray(np.searchsorted(ordered, ranks[1]) - earlier_entities)


def _kept(times: pd.Series, entity_index: Ints, *, inferred: bool) -> Clock:
    """The step that the times keep exactly or, if most such steps would be empty, nearly."""
    exact, full = (_date_step if times.dtype.kind == "M" else _number_step)(times, entity_index)
    pad = _change_of_clocks(exact, times) if inferred else 0
    if full and not pad:
        return exact
    rows = sample_rows(ticks(times), entity_index)
    times, entity_index = times.iloc[rows], entity_index[rows]
    elapsed = Readings.of(ticks(times).astype(float), entity_index)
    wait, best, least = 0 if full else elapsed.usual_wait(), None, np.inf
    if wait >= 2.5 * exact.length:
        for clock in _round_steps(times, wait, elapsed.count(wait)):
            if clock.length < max(2.5 * exact.length, best.length / 1.5 if best else 0):
                continue
            found, spread = _tried(clock, times, entity_index, inferred=inferred)
            if spread < least / 4:  # a rounder step gives way only to a far better one
                best, least = found, spread
        if best is None and elapsed.count(wait) >= _MANY_WAITS:
            clock = Clock("number", wait) if exact.kind == "number" else Clock("time", round(wait))
            best = _tried(clock, times, entity_index, inferred=inferred)[0]
    if best is None and pad:
        readings = Readings.of(exact.positions(times).astype(float), entity_index)
        return replace(exact, slack=_slack(exact, readings, pad))
    return best or exact


def _fitted(clock: Clock, times: pd.Series, entity_index: Ints) -> Clock:
    """A named step, with slack if the times are readings that come a little early or late."""
    own = _kept(times, entity_index, inferred=False)
    if (own.kind, own.size) == (clock.kind, clock.size):
        return own if own.slack or own.utc else clock
    if own.slack > 0 and own.length < clock.length:
        return replace(clock, slack=own.slack / own.size * own.length / clock.length * clock.size)
    rows = sample_rows(ticks(times), entity_index)
    return _tried(clock, times.iloc[rows], entity_index[rows], inferred=False)[0] or clock


def _tried(
    clock: Clock, times: pd.Series, entity_index: Ints, *, inferred: bool
) -> tuple[Clock | None, float]:
    """The clock with the slack that sorted times need, and their spread, if they keep its step."""
    clock = clock.anchored(times)
    readings = Readings.of(clock.positions(times).astype(float), entity_index)
    spread = readings.spread(clock.size, 3 if inferred else _MANY_WAITS)
    if spread is None:
        return None, np.inf
    pad = 0.0
    if inferred:  # later rows may stray further than these do
        own = {"month": 0.1 * (clock.size < 1)}.get(clock.kind, clock.size * min(spread, 0.05))
        pad = own + _change_of_clocks(clock, times)
    clock = replace(clock, slack=_slack(clock, readings, pad))
    fits = readings.apart(clock.size, clock.origin - clock.slack)
    return (clock, spread) if fits else (None, np.inf)


def _slack(clock: Clock, readings: Readings, pad: float) -> float:
    if clock.kind == "month":  # a reading on the last day of a month belongs to that month
        return readings.slack(clock.size, 0, pad, late=0.02)
    slack = readings.slack(clock.size, clock.origin, pad, late=np.inf)
    return round(slack) if clock.kind == "time" else slack


def _change_of_clocks(clock: Clock, times: pd.Series) -> float:
    """How far summer time may move later readings on this grid, though these did not move."""
    zone = getattr(times.dtype, "tz", None)
    fixed = isinstance(zone, timezone) or str(zone) == "UTC"
    moves = zone is not None and clock.length > 2 * HOUR and (fixed or clock.length < DAY)
    return 1.05 * HOUR * clock.size / clock.length if moves else 0


def _round_steps(times: pd.Series, wait: float, waits: int) -> Iterator[Clock]:
    """The round steps that a usual wait suggests, from the roundest."""

    def sizes(length: float, units: tuple[float, ...]) -> Iterator[float]:
        for unit in units:
            multiple = round(length / unit)
            counts = {multiple if shown_by(multiple, waits) else 1, 1} if multiple else ()
            yield from (count * unit for count in sorted(counts, reverse=True))

    if times.dtype.kind == "M":
        yield from (Clock("month", size) for size in sizes(wait / MONTH, (12, 1)))
        if 0.45 < wait / MONTH < 0.55:
            yield Clock("month", 0.5)
        for size in sizes(wait, _ROUND_TIMES):
            yield Clock("time", size)
            if size > HOUR and times.dt.tz is not None:
                yield Clock("time", size, utc=True)
    elif (largest := float(times.abs().max())) >= _UNIX_TIME:
        second = 1000 ** round(np.log10(largest / 1e9) / 3)
        units = tuple(unit * second // SECOND for unit in (MONTH, *_ROUND_TIMES))
        yield from (Clock("number", size) for size in sizes(wait, tuple(filter(None, units))))
    else:
        power = 10.0 ** np.floor(np.log10(wait) + 0.1)
        units = (power, power / 10) if wait > 0.6 else (1 / round(1 / wait), power / 10)
        yield from (Clock("number", float(size)) for size in sizes(wait, units))


def _number_step(times: pd.Series, entity_index: Ints) -> tuple[Clock, bool]:
    """The step that numbers keep exactly, and whether they fill it."""
    values = times.to_numpy()
    whole = (values % 1 == 0).all()
    scale = 1 if whole else 10**6
    if np.abs(values).max() >= 2.0**62 / scale:
        return Clock("number", 1), True
    counts = (values if whole else np.round(values * scale)).astype(np.int64)
    interval, full = common_interval(counts, entity_index)
    if not whole:
        return Clock("number", interval / scale or 1), full
    # Small numbers count steps, so that 0, 2, 4 has gaps. Years and Unix times need not.
    waits = len(pd.unique(counts)) - 1 if interval > 1 else 0
    shown = counts.min() >= 1000 or (interval >= 5 and waits >= 4)
    if interval > 1 and shown and shown_by(interval, waits):
        return Clock("number", interval, int(counts[0] % interval)), full
    return Clock("number", 1), full


def _date_step(times: pd.Series, entity_index: Ints) -> tuple[Clock, bool]:
    """The step that dates keep exactly, and whether they fill it."""
    wall = microseconds(times)
    interval, full = common_interval(wall, entity_index)
    if interval % DAY:
        if interval > HOUR or times.dt.tz is None:
            return Clock("time", interval).anchored(times), full
        interval, full = common_interval(microseconds(times, utc=True), entity_index)
        return Clock("time", interval or HOUR, utc=interval > HOUR).anchored(times), full
    days = pd.DatetimeIndex(np.sort(pd.unique(wall // DAY)).astype("M8[D]"))
    # Two days are too few to tell a rhythm from a gap, unless both begin a month.
    if len(days) < 3 - days.is_month_start.all():
        return Clock("time", DAY), True
    if days.day.nunique() == 1 or days.is_month_end.all():
        return Clock("month", int(np.gcd.reduce(np.diff(days.year * 12 + days.month)))), True
    unit = WEEK if interval and interval % WEEK == 0 else DAY
    clock = Clock("time", unit).anchored(times)
    if interval > unit and shown_by(interval // unit, len(days) - 1):
        first = clock.origin + (wall[0] - clock.origin) // unit * unit
        clock = Clock("time", interval, int(first % interval))
    return clock, full
