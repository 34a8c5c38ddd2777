"""Times as a store holds them: a number or an instant, and the shift from UTC to local time."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rarecast.models.arrays import Ints, Numbers
from rarecast.models.dates import wall_clock
from rarecast.models.hmm.data.time_grid import HOUR
from rarecast.store.settings import Settings

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


def zone_of(times: pd.Series) -> str | int | None:
    """The name of these times' zone or, if it has none, their latest offset in minutes."""
    if times.dtype.kind != "M" or times.dt.tz is None:
        return None
    time, shift = instants(times)
    if key := getattr(times.dt.tz, "key", None):
        return str(key)
    return int(shift[time.argmax()]) // 60_000_000 if shift.any() else "UTC"


def instants(times: pd.Series) -> tuple[Numbers, Ints]:
    """Each time, and its shift."""
    if times.dtype.kind != "M":
        return times.to_numpy(float), np.zeros(len(times), np.int64)
    local = wall_clock(times).to_numpy("M8[us]").view(np.int64)
    time = local if times.dt.tz is None else times.dt.tz_convert(None).to_numpy("M8[us]")
    return time.view(np.int64), local - time.view(np.int64)


def in_zone(settings: Settings, times: pd.Series) -> pd.Series:
    """Times as the history's were: in its zone, or in none. A bare offset binds no later time."""
    if times.dtype.kind != "M":
        return times
    if settings.zone is None:
        return wall_clock(times)
    if times.dt.tz is None:
        first = np.ones(len(times), bool)
        return times.dt.tz_localize(_zone(settings), ambiguous=first, nonexistent="shift_forward")
    return times.dt.tz_convert(_zone(settings)) if isinstance(settings.zone, str) else times


def one_time(settings: Settings, given: object) -> tuple[int, float, int] | None:
    """The period, time and shift of a plain number, datetime or ISO 8601 text. Otherwise None."""
    if not settings.dated:
        if not (isinstance(given, int | float) and abs(given) < 2**50):
            return None
        return settings.clock.step_of(given), float(given), 0
    if isinstance(given, str) and given[4:8:3] != "--":  # 2024W05 may be another kind of week
        return None
    try:
        moment = datetime.fromisoformat(given) if isinstance(given, str) else given
    except ValueError:
        return None
    if not isinstance(moment, datetime) or moment is pd.NaT:
        return None
    if (moment.tzinfo is None) != (settings.zone is None):
        return None
    if isinstance(settings.zone, str):
        moment = moment.astimezone(_zone(settings))
    shift = (moment.utcoffset() or timedelta()) // _MICROSECOND
    local = (datetime.combine(moment, moment.time()) - _EPOCH) // _MICROSECOND
    return settings.clock.step_of(moment), local - shift, shift


def shown(settings: Settings, time: ArrayLike, shift: ArrayLike) -> pd.Series:
    """Stored times as the user gave them.

    Where their bare offsets differ, they come as local times. If those could repeat when the
    clocks go back, they come at the history's offset instead.
    """
    if not settings.dated:
        numbers = pd.Series(time, dtype=float)
        return numbers.astype("int64") if (numbers % 1 == 0).all() else numbers
    time, shift = np.asarray(time, np.int64), np.asarray(shift, np.int64)
    if isinstance(settings.zone, str):
        zone = _zone(settings)
    elif settings.zone is not None and len(np.unique(shift)) == 1:
        zone = timezone(int(shift[0]) * _MICROSECOND)
    elif settings.zone is not None and (settings.every_row or settings.clock.length <= HOUR):
        zone = _zone(settings)
    else:
        return pd.Series((time + shift).astype("M8[us]"))
    return pd.Series(time.astype("M8[us]")).dt.tz_localize("UTC").dt.tz_convert(zone)


def starts(settings: Settings, periods: Sequence[int]) -> pd.Series:
    """When each period begins."""
    shift = 60_000_000 * settings.zone if isinstance(settings.zone, int) else 0
    return settings.clock.starts(np.array(periods, np.int64), shown(settings, [0], [shift]))


def _zone(settings: Settings) -> tzinfo:
    if isinstance(settings.zone, int):
        return timezone(timedelta(minutes=settings.zone))
    return UTC if settings.zone == "UTC" else ZoneInfo(str(settings.zone))
