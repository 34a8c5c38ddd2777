"""A grid of whole time steps: the step in which a time falls, and the time at which one begins."""

from calendar import monthrange
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

import numpy as np
import pandas as pd

from rarecast.models.arrays import Floats, Ints
from rarecast.models.dates import wall_clock
from rarecast.models.errors import InputError
from rarecast.models.frames import refuse

type Kind = Literal["number", "time", "month", "row"]

SECOND = 10**6  # all durations are in microseconds
HOUR = 3_600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 2_629_746 * SECOND  # on average
FIRST_MONDAY = 4 * DAY  # the epoch was a Thursday
UNITS = {
    "week": ("w|weeks?", WEEK),
    "day": ("d|days?", DAY),
    "hour": ("h|hours?", HOUR),
    "minute": ("min|minutes?", 60 * SECOND),
    "second": ("s|sec|seconds?", SECOND),
}
_LARGEST_STEP = 2.0**53


@dataclass(frozen=True)
class TimeGrid:
    """Cuts time into steps of one `size`, counted from `origin`.

    The unit is that of the column for "number", a microsecond for "time", and a calendar month
    for "month". With "row", each of an entity's rows is a step, whenever it came.

    Steps longer than an hour follow the wall clock of the timestamps' own zone, so a day is that
    zone's day, unless `utc` is set. Shorter ones follow elapsed time, so none repeats when clocks
    go back. A reading that comes up to `slack` early counts toward the step that it was meant
    for.
    """

    kind: Kind
    size: float
    origin: float = 0
    slack: float = 0
    utc: bool = False

    def steps(self, times: pd.Series, entity_index: Ints | None = None) -> Ints:
        """The step in which each time falls. Rows as steps are counted within each entity."""
        if self.kind == "row":
            entities = np.zeros(len(times), np.int64) if entity_index is None else entity_index
            order = np.lexsort((ticks(times), entities))
            steps, counts = np.empty(len(times), np.int64), np.bincount(entities)
            steps[order] = np.arange(len(times)) - np.repeat(counts.cumsum() - counts, counts)
            return steps
        self.check_kind(times)
        positions, shift = self.positions(times), self.origin - self.slack
        if positions.dtype.kind == "i" and self.size % 1 == 0 and self.size < 2**63:
            floors = (positions - int(np.ceil(shift))) // int(self.size)
        else:
            floors = np.floor((positions - shift) / self.size + self._nudge)
        too_far = np.abs(floors) > _LARGEST_STEP
        refuse(str(times.name), too_far, lambda _: "this time is too large. Correct it.")
        return np.asarray(floors, np.int64)

    def step_of(self, time: datetime | float) -> int:
        """What `steps` gives for one time, without the cost of a column. Not for rows as steps."""
        position = time
        if isinstance(time, datetime):
            if self.kind == "time" and time.tzinfo and (self.utc or self.size <= HOUR):
                time = time.astimezone(UTC)
            wall = time.replace(tzinfo=None)
            position = (wall - datetime(1970, 1, 1)) // timedelta(microseconds=1)
            if self.kind == "month":
                seconds = 86_400 * (wall.day - 1) + position // SECOND % 86_400
                days = monthrange(wall.year, wall.month)[1]
                position = 12 * wall.year + wall.month - 1 + seconds / (86_400 * days)
        assert not isinstance(position, datetime)
        if isinstance(position, int) and self.size % 1 == 0:
            return (position - int(np.ceil(self.origin - self.slack))) // int(self.size)
        return int(np.floor((position - (self.origin - self.slack)) / self.size + self._nudge))

    def starts(self, steps: Ints, like: pd.Series) -> pd.Series:
        """The time at which each step begins, in the type and zone of `like`."""
        if self.kind in ("number", "row"):
            whole = self.size % 1 == 0 and self.origin % 1 == 0
            size, origin = (int(self.size), int(self.origin)) if whole else (self.size, self.origin)
            return pd.Series(steps * size + origin)
        if self.kind == "month":
            months, half = np.divmod(steps * self.size - 1970 * 12, 1)
            moments = months.astype("M8[M]").astype("M8[us]") + (28 * half).astype("m8[D]")
        else:
            moments = (steps * int(self.size) + int(self.origin)).astype("M8[us]")
        starts = pd.Series(moments)
        if self._elapsed(like):
            return starts.dt.tz_localize("UTC").dt.tz_convert(like.dt.tz)
        earlier = np.ones(len(starts), bool)
        return starts.dt.tz_localize(like.dt.tz, ambiguous=earlier, nonexistent="shift_forward")

    def __str__(self) -> str:
        count, unit = self.size, "unit" if self.kind == "number" else str(self.kind)
        if self.kind == "time":
            fitting = (name for name, (_, size) in UNITS.items() if self.size % size == 0)
            unit = next(fitting, "second")
            count = self.size / UNITS[unit][1]
        elif self.kind == "month" and count % 12 == 0:
            count, unit = count / 12, "year"
        return f"{count:.{6 if count % 1 else 18}g} {unit}{'' if count == 1 else 's'}"

    @property
    def length(self) -> float:
        """The mean length of a step, in the unit of `ticks`."""
        return self.size * (MONTH if self.kind == "month" else 1)

    @property
    def _nudge(self) -> float:
        return 1e-6 if self.kind == "number" else 0  # keeps 0.3 / 0.1 from falling short of 3

    def positions(self, times: pd.Series) -> Ints | Floats:
        """Each time in this clock's unit."""
        if self.kind == "number":
            return np.asarray(times, np.int64 if times.dtype.kind == "i" else float)
        moments = microseconds(times, utc=self._elapsed(times))
        if self.kind == "time":
            return moments
        month = moments.astype("M8[us]").astype("M8[M]")
        start, end = ((month + np.timedelta64(n, "M")).astype("M8[s]").view("i8") for n in (0, 1))
        share = (moments // SECOND - start) / (end - start)
        return np.asarray(month.view("i8") + 1970 * 12 + share)

    def anchored(self, times: pd.Series) -> Self:
        """With weeks from Monday, and hours from the hour of the times' own zone."""
        if self.kind == "time" and self.size % WEEK == 0:
            return replace(self, origin=FIRST_MONDAY)
        if self._elapsed(times):
            offset = times.iloc[0].utcoffset() // pd.Timedelta(1, "us")
            return replace(self, origin=-offset % self.size)
        return self

    def _elapsed(self, times: pd.Series) -> bool:
        return self.kind == "time" and (self.utc or self.size <= HOUR) and times.dt.tz is not None

    def check_kind(self, times: pd.Series) -> None:
        """Refuse dates on a grid of numbers, and numbers on a grid of dates."""
        dated = times.dtype.kind == "M"
        if dated == (self.kind == "number"):
            mend = "Give numbers, or fit with `every` set to something like '1D' or '1h'."
            if not dated:
                mend = (
                    "Give dates (in a spreadsheet, format the column as dates), or fit with "
                    "`every` set to something like 1 or 60."
                )
            held = "dates" if dated else "numbers"
            raise InputError(
                f"Column {times.name!r} holds {held}, but a time step is {self}. {mend}"
            )


def ticks(times: pd.Series) -> Ints | Floats:
    """Elapsed time: microseconds since the epoch, or the numbers themselves."""
    return microseconds(times, utc=True) if times.dtype.kind == "M" else np.asarray(times)


def microseconds(times: pd.Series, *, utc: bool = False) -> Ints:
    """Microseconds since the epoch, by the wall clock or in UTC."""
    return np.asarray((times if utc else wall_clock(times)).to_numpy("M8[us]").view(np.int64))
