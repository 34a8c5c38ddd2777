"""Time as whole steps."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from rarecast.models.arrays import Ints
from rarecast.models.dates import parse_dates, wall_clock
from rarecast.models.errors import InputError
from rarecast.models.frames import column, numbers, refuse

_HOUR = 3_600 * 10**6  # all durations are in microseconds
_DAY = 24 * _HOUR
_WEEK = 7 * _DAY
_FIRST_MONDAY = 4 * _DAY  # the epoch was a Thursday
_UNITS = {
    "week": ("w|weeks?", _WEEK),
    "day": ("d|days?", _DAY),
    "hour": ("h|hours?", _HOUR),
    "minute": ("min|minutes?", 60 * 10**6),
    "second": ("s|sec|seconds?", 10**6),
}
_MONTHS = {"M|MS|ME|(?i:mo|months?)": 1, "(?i:q|qs|quarters?)": 3, "(?i:y|ys|years?)": 12}
_LARGEST_STEP = 2.0**53


@dataclass(frozen=True)
class Clock:
    """Cuts time into steps of one `size`, counted from `origin`.

    The unit is that of the column for "number", a microsecond for "time", and a calendar month
    for "month". Steps longer than an hour follow the wall clock of the timestamps' own zone, so a
    day is that zone's day. Shorter ones follow elapsed time, so none repeats when clocks go back.
    """

    kind: Literal["number", "time", "month"]
    size: float
    origin: float = 0

    @classmethod
    def of(cls, times: pd.Series, entity_index: Ints, every: str | float | None) -> "Clock":
        """The clock that `every` names or, without it, the one that the times keep."""
        dated = times.dtype.kind == "M"
        if every is None:
            kind, size = (_date_step if dated else _number_step)(times, entity_index)
        else:
            kind, size = parse_every(every)
        clock = cls(kind, size)
        clock._check_kind(times)
        if kind == "time" and size % _WEEK == 0:
            return cls(kind, size, _FIRST_MONDAY)
        if clock._elapsed(times):
            return cls(kind, size, -(times.iloc[0].utcoffset() // pd.Timedelta(1, "us")) % size)
        return clock

    def steps(self, times: pd.Series) -> Ints:
        """The step in which each time falls."""
        self._check_kind(times)
        if self.kind == "number":
            # The small addend keeps 0.3 / 0.1 from falling just short of 3.
            steps = np.floor(times.to_numpy(float) / self.size + 1e-6)
            too_far = np.abs(steps) > _LARGEST_STEP
            refuse(str(times.name), too_far, lambda _: "this time is too large. Correct it.")
            return np.asarray(steps, np.int64)
        if self.kind == "month":
            return np.asarray((times.dt.year * 12 + times.dt.month - 1) // int(self.size), np.int64)
        ticks = _ticks(times.dt.tz_convert(None) if self._elapsed(times) else times)
        return (ticks - int(self.origin)) // int(self.size)

    def starts(self, steps: Ints, like: pd.Series) -> pd.Series:
        """The time at which each step begins, in the type and zone of `like`."""
        if self.kind == "number":
            whole = float(self.size).is_integer()
            return pd.Series(steps * (int(self.size) if whole else self.size))
        if self.kind == "month":
            ticks = (steps * int(self.size) - 1970 * 12).astype("M8[M]").astype("M8[us]")
        else:
            ticks = (steps * int(self.size) + int(self.origin)).astype("M8[us]")
        starts = pd.Series(ticks)
        if self._elapsed(like):
            return starts.dt.tz_localize("UTC").dt.tz_convert(like.dt.tz)
        earlier = np.ones(len(starts), bool)
        return starts.dt.tz_localize(like.dt.tz, ambiguous=earlier, nonexistent="shift_forward")

    def __str__(self) -> str:
        count, unit = self.size, "month" if self.kind == "month" else "unit"
        if self.kind == "time":
            fitting = (name for name, (_, size) in _UNITS.items() if self.size % size == 0)
            unit = next(fitting, "second")
            count = self.size / _UNITS[unit][1]
        return f"{count:g} {unit}{'' if count == 1 else 's'}"

    def _elapsed(self, times: pd.Series) -> bool:
        return self.kind == "time" and self.size <= _HOUR and times.dt.tz is not None

    def _check_kind(self, times: pd.Series) -> None:
        dated = times.dtype.kind == "M"
        if dated == (self.kind == "number"):
            held, mend = ("dates", "'1D' or '1h'") if dated else ("numbers", "1 or 60")
            raise InputError(
                f"Column {times.name!r} holds {held}, but a time step is {self}. "
                f"Give times of the other kind, or set `every` to something like {mend}."
            )


def parse_every(every: str | float) -> tuple[Literal["number", "time", "month"], float]:
    """The kind and size of step that text such as "1D", "15min", "1M" or "60" names."""
    parts = re.fullmatch(r"\s*(\d*\.?\d+)?\s*([A-Za-z]*)\s*", str(every))
    if parts and any(parts.groups()) and (count := float(parts[1] or 1)) > 0:
        if not parts[2]:
            return "number", count
        for pattern, months in _MONTHS.items():
            if re.fullmatch(pattern, parts[2]) and count.is_integer():
                return "month", int(count) * months
        for pattern, size in _UNITS.values():
            if re.fullmatch(pattern, parts[2], re.IGNORECASE) and 1 <= count * size < 2**62:
                return "time", round(count * size)
    raise InputError(
        f"every={every!r} is not a length of time. Write it as 15min, 1h, 1D, 1W or 1M (a month), "
        "or as a number where times are numbers."
    )


def read_times(frame: pd.DataFrame, name: str) -> pd.Series:
    """A column as timestamps or numbers. The number 19970101 is a date."""
    raw = column(frame, name)
    refuse(
        name, raw.isna().to_numpy(), lambda _: "the time is missing. Fill it in or drop the row."
    )
    if isinstance(raw.dtype, pd.PeriodDtype):
        return raw.dt.start_time
    if isinstance(raw.dtype, pd.ArrowDtype):
        raw = raw.astype(object)
    if raw.dtype.kind == "M":
        return raw
    codes, distinct = pd.factorize(raw)
    text = pd.Series(distinct).astype(str).str.strip()
    numeric = pd.to_numeric(text, errors="coerce").notna().all()
    if numeric and not text.str.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d").all():
        return raw if raw.dtype.kind in "iu" else pd.Series(numbers(frame, name), name=name)
    dates = parse_dates(pa.array(text, pa.large_string()))
    refuse(
        name,
        (dates.times.isna().to_numpy() | dates.ambiguous)[codes],
        lambda row: (
            f"{str(raw.iloc[row])!r} is not a time such as 2024-01-31. "
            "Correct it, or open the file with rarecast.read."
        ),
    )
    return dates.column(codes, name)


def _ticks(times: pd.Series) -> Ints:
    """Microseconds since the epoch, by the wall clock."""
    return np.asarray(wall_clock(times).to_numpy("M8[us]").view(np.int64))


def _common_interval(ticks: Ints, entity_index: Ints) -> int:
    """The longest interval that divides every wait within an entity; 0 if there is no wait."""
    first = np.zeros(entity_index.max() + 1, np.int64)
    first[entity_index] = ticks
    return int(np.gcd.reduce(ticks - first[entity_index]))


def _number_step(times: pd.Series, entity_index: Ints) -> tuple[Literal["number"], float]:
    values = times.to_numpy(float)
    if (values == np.round(values)).all():
        return "number", 1
    millionths = np.round(values * 1e6).astype(np.int64)
    return "number", _common_interval(millionths, entity_index) / 1e6 or 1


def _date_step(times: pd.Series, entity_index: Ints) -> tuple[Literal["time", "month"], float]:
    wall = _ticks(times)
    interval = _common_interval(wall, entity_index)
    if interval % _DAY:
        elapsed = wall if times.dt.tz is None else _ticks(times.dt.tz_convert(None))
        return "time", interval if interval > _HOUR else _common_interval(elapsed, entity_index)
    days = pd.DatetimeIndex(np.unique(wall // _DAY).astype("M8[D]"))
    if len(days) < 3:  # too few to tell a rhythm from a gap
        return "time", _DAY
    if days.day.nunique() == 1 or days.is_month_end.all():
        return "month", int(np.gcd.reduce(np.diff(days.year * 12 + days.month)))
    return "time", _WEEK if interval and interval % _WEEK == 0 else _DAY
