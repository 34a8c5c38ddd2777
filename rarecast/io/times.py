"""Dates and times as people write them. The order of day and month is never guessed."""

import re
from datetime import date, timedelta, timezone, tzinfo
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarecast.io.distinct import Distinct, matches, normalised, spelt_missing
from rarecast.io.options import settle
from rarecast.models.arrays import Bools, Floats

_STAMP = (
    r"(?i)^(?P<day>.*?)(?:(?:T|,? +)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<half>[AP]M)?"
    r" ?(?P<offset>Z|UTC|GMT|[-+](?:0\d|1[0-4])(?::?[0-5]\d)?)?)?$"
)
_COMPACT = r"((?:19|20)\d\d)(\d\d)(\d\d)?"
_MONTHS = "january february march april may june july august september october november december"
_MONTH_OF = {
    name[:length]: month
    for month, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, len(name))
}
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
_ORDERS = ("dmy", "mdy", "ymd")
_ROWS_TRIED_FIRST = 50
_CENTURY_PIVOT = 69  # POSIX: 69 is 1969, and 68 is 2068


def _day(text: str, order: str) -> date | None:
    """The day that `text` names. `order` counts only where the text leaves it open."""
    text = re.sub(rf"^{_WEEKDAY}|(?<=\d)(?:st|nd|rd|th)\b", "", text.lower())
    try:
        if found := re.fullmatch(_COMPACT, text):
            return date(int(found[1]), int(found[2]), int(found[3] or 1))
        if found := re.fullmatch(r"(\d{4})-?w(\d\d)", text):
            return date.fromisocalendar(int(found[1]), int(found[2]), 1)
        parts = re.split(r"[-/., ]+", text.rstrip("."))
        if len(parts) == 2 and sorted(len(part) for part in parts if part.isdigit())[-1] == 4:
            parts = [*sorted(parts, key=lambda part: not re.fullmatch(r"\d{4}", part)), "1"]
        if re.fullmatch(r"\d{4}", parts[0]):
            order = "ymd"
        elif parts[0] in _MONTH_OF:
            order = "mdy"
        elif parts[1] in _MONTH_OF:
            order = "dmy"
        field = dict(zip(order, parts, strict=True))
        if len(field["y"]) not in (2, 4) or len(field["d"]) > 2:
            return None
        year = int(field["y"])
        if len(field["y"]) == 2:
            year += 1900 if year >= _CENTURY_PIVOT else 2000
        return date(year, _MONTH_OF.get(field["m"]) or int(field["m"]), int(field["d"]))
    except (ValueError, IndexError, OverflowError):
        return None


def are_compact_dates(column: Distinct) -> bool:
    """Whether digits such as 19970101 or 199701 are dates here, and not numbers of steps."""
    texts = column.texts.filter(~spelt_missing(column.texts))
    month = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])"
    days = matches(texts, rf"{month}(?:0[1-9]|[12]\d|3[01])")
    return bool(len(texts) and (days.mean() > 0.9 or matches(texts, month).all()))


class Stamps:
    """A column of text, and the day that each of its values names under each order."""

    def __init__(self, column: Distinct, order: str | None) -> None:
        self.column = column
        self._missing = spelt_missing(column.texts)
        parts = pc.extract_regex(normalised(column.texts, "NFKC"), _STAMP)
        self._parts = {
            field.name: part.fill_null("")
            for field, part in zip(parts.type, parts.flatten(), strict=True)
        }
        days = pc.dictionary_encode(self._parts["day"])
        # Only dashes put a two-digit year first; allowing it elsewhere would refuse 13/01/24.
        year_may_lead = matches(days.dictionary, r"\d\d-\d\d-\d\d").any()
        self._orders = (order,) if order else _ORDERS if year_may_lead else _ORDERS[:2]
        self._days = {
            order: np.array([_day(text, order) for text in days.dictionary.to_pylist()], "M8[D]")[
                days.indices.to_numpy()
            ]
            for order in self._orders
        }

    def _unread(self, order: str) -> Bools:
        return np.asarray(np.isnat(self._days[order]) & ~self._missing)

    def orders(self) -> list[str]:
        """The orders under which every value is a date."""
        return [order for order in self._orders if not self._unread(order).any()]

    def _differences(self, orders: tuple[str, ...] | list[str]) -> Bools:
        days = np.stack([self._days[order].view(np.int64) for order in orders])
        return np.asarray((days != days[0]).any(axis=0))

    def order(self) -> str | None:
        """The order that the values prove, if they prove one."""
        orders = self.orders()
        return orders[0] if len(orders) == 1 and self._differences(self._orders).any() else None

    def values(self, proved: str | None) -> pd.DatetimeIndex:
        """One time a row. `proved` is the order that another column of the file proves."""
        orders = self.orders()
        if not orders:
            nearest = min(self._orders, key=lambda order: self._unread(order).sum())
            matters = (self._differences(self._orders) & self._unread(nearest)).any()
            reading = f" in the order {nearest}" if matters or len(self._orders) == 1 else ""
            self.column.refuse(
                self._unread(nearest),
                f"is not a date{reading}. Write it as 2024-01-31 or 2024-01-31 13:45, or give "
                f"{settle('date_order', *_ORDERS[:2])} if the order is wrong.",
            )
        if proved in orders:
            orders = [proved]
        self.column.refuse(
            self._differences(orders),
            "is ambiguous: nothing shows whether the day or the month comes first. Give "
            f"{settle('date_order', *orders)}.",
        )
        return self._zoned(pd.DatetimeIndex(self._days[orders[0]] + self._clock()))[
            self.column.codes
        ]

    def _number(self, part: str) -> Floats:
        texts = self._parts[part]
        return np.asarray(pc.cast(pc.if_else(pc.equal(texts, ""), "0", texts), pa.float64()))

    def _clock(self) -> np.ndarray:
        hour = self._number("hour")
        hour = np.where(matches(self._parts["half"], "am"), hour % 12, hour)
        hour = np.where(matches(self._parts["half"], "pm"), hour % 12 + 12, hour)
        seconds = 3600 * hour + 60 * self._number("minute") + self._number("second")
        return np.round(seconds * 1e6).astype("m8[us]")

    def _zoned(self, clock: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """The times in a zone that has their offsets or, if none has, as their own clocks read."""
        written = pc.dictionary_encode(self._parts["offset"])
        offsets = pd.TimedeltaIndex([_offset(text) for text in written.dictionary.to_pylist()])
        offsets = offsets[written.indices.to_numpy()].as_unit("us")
        present = ~self._missing
        if offsets[present].hasnans or not present.any():
            return clock
        instants = (clock - offsets).tz_localize("UTC")
        distinct = offsets[present].unique()
        zones: list[tzinfo | str] = [timezone(distinct[0].to_pytimedelta())]
        if len(distinct) > 1:  # daylight saving, if one place keeps them all
            zones = [*sorted(available_timezones())]
        for rows in (np.flatnonzero(present)[:: len(clock) // _ROWS_TRIED_FIRST + 1], present):
            wanted, given = clock[rows], instants[rows]
            zones = [z for z in zones if given.tz_convert(z).tz_localize(None).equals(wanted)]
        return instants.tz_convert(zones[0]) if zones else clock


def _offset(text: str) -> timedelta | None:
    if not text or text.isalpha():
        return timedelta() if text else None
    digits = text[1:].replace(":", "")
    return int(f"{text[0]}1") * timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
