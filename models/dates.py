"""Dates and times as people write them. The order of day and month is never guessed."""

from dataclasses import dataclass
from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarecast.models.arrays import Bools, Floats
from rarecast.models.periods import period_starts

ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_PLAIN = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%G w %V %u")
_MONTHLY = ("%m %Y", "%b %Y", "%Y %b")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_TO_WORDS = (
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(\d)(?:st|nd|rd|th)\b", r"\1"),
    (rf"{_MONTH}(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?", r" \1 "),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1 \2 \3"),
    (r"^(\d{4})-?w(\d\d)-?(\d)$", r"\1 w \2 \3"),
    (r"[-/.,_' 年月日]+", " "),
    (r"^ | $", ""),
)
_STAMP = (
    r"^(?P<day>.*?)(?:(?:[t:]|,? +)(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)?"
    r"(?::(?P<second>[0-5]\d(?:\.\d+)?)?)? ?(?P<half>[ap]m)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<hours>0\d|1[0-4])(?::?(?P<minutes>[0-5]\d))?)?)?$"
)
_COMPACT_TIME = r"^(\d{8}|\d{4}-\d\d-\d\d)[t _]?(\d\d)(\d\d)?(\d\d)?($|[-+z. ])"
_CODE = r"^(?:(?:19|20)\d\d(?:\.\d\d?|\d{1,3}|(?:\d\d){2,5})|\d\d?\.(?:19|20)\d\d)$"
_OFFSETS = "utc_offsets"


@dataclass(frozen=True)
class Dates:
    """The time that each of some texts names.

    `unread` marks the texts that are not dates, and `ambiguous` those that name different days
    under the possible `orders`. `order` is the order that the texts prove, if they prove one.
    """

    times: pd.Series
    unread: Bools
    ambiguous: Bools
    orders: list[str]
    order: str | None

    def column(self, codes: NDArray[np.integer], name: str) -> pd.Series:
        """The times of a column whose row `i` holds text `codes[i]`."""
        times = pd.Series(self.times.array.take(codes), name=name)
        if self.times.attrs:
            times.attrs = {f"{_OFFSETS} {name}": self.times.attrs[_OFFSETS]}
        return times


def parse_dates(texts: pa.Array, order: str | None = None) -> Dates:
    """Read texts, of which the empty ones are missing. `order` counts where a text is open.

    It is one of `ORDERS`, or a kind of period from `periods.PERIODS`.
    """
    lower = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    lower = pc.replace_substring_regex(lower, _COMPACT_TIME, r"\1 \2:\3:\4\5")
    stamps = pc.extract_regex(lower, _STAMP)
    parts = {f.name: p.fill_null("") for f, p in zip(stamps.type, stamps.flatten(), strict=True)}
    written = pc.dictionary_encode(parts["day"])
    words = written.dictionary
    # Only dashes put a two-digit year first; allowing it elsewhere would refuse 13/01/24.
    year_may_lead = pc.any(pc.match_substring_regex(words, r"^\d\d-\d\d-\d\d$")).as_py()
    tried = [order] if order in ORDERS else list(ORDERS)[: 3 if year_may_lead else 2]
    for pattern, replacement in _TO_WORDS:
        words = pc.replace_substring_regex(words, pattern, replacement)
    words = words.to_pandas()
    plain = _days(words, _PLAIN + _MONTHLY, np.full(len(words), "NaT", "M8[D]"))
    period = None
    if (left := np.isnat(plain) & (words != "").to_numpy()).any():
        plain[left], period = period_starts(written.dictionary.filter(left).to_pandas(), order)
        plain = _days(words, () if _lack_a_year(words) else ("%b %y",), plain)
    days = np.stack([_days(words, ORDERS[name], plain.copy()) for name in tried])
    days = days[:, written.indices.to_numpy()]

    unread = np.isnat(days) & ~_are(texts, "")
    best = np.flatnonzero(unread.sum(axis=1) == unread.sum(axis=1).min())
    differs = days.view(np.int64) != days[best[0]].view(np.int64)
    proved = tried[best[0]] if len(best) == 1 and differs.any() else period
    times = _placed(pd.Series(days[best[0]] + _time_of_day(parts)), parts)
    ambiguous = differs[best].any(axis=0) & ~unread[best[0]]
    return Dates(times, unread[best[0]], ambiguous, [tried[i] for i in best], proved)


def coded_dates(texts: pa.Array, order: str | None = None) -> Dates | None:
    """The dates that numbers such as 20240131 or 202405 stand for, if nine in ten of them do."""
    count = np.count_nonzero(~_are(texts, ""))
    if (
        order == "number"
        or np.sum(np.asarray(pc.match_substring_regex(texts, _CODE))) <= 0.9 * count
    ):
        return None
    dates = parse_dates(texts, order)
    return dates if dates.unread.sum() < 0.1 * count or (order and dates.order == order) else None


def wall_clock(times: pd.Series) -> pd.Series:
    """Timestamps without their zone, as the clocks of their own place read. Numbers stay."""
    if getattr(times.dtype, "tz", None) is None:
        return times
    changes = times.attrs.get(f"{_OFFSETS} {times.name}")
    if changes is None or changes["zone"] != str(times.dt.tz):
        return times.dt.tz_localize(None)
    instants = times.dt.tz_convert(None)
    which = np.searchsorted(np.array(changes["at"], "M8[us]"), instants, side="right")
    return instants + np.array(changes["to"], "m8[m]")[which]


def _days(
    words: pd.Series, formats: tuple[str, ...], days: NDArray[np.datetime64]
) -> NDArray[np.datetime64]:
    """Fill in the missing `days`, each by the first of the formats that its words fit."""
    for form in formats:
        if (left := np.isnat(days)).any():
            found = pd.to_datetime(words[left], format=form, errors="coerce")
            days[left] = found.to_numpy("M8[D]")
    return days


def _lack_a_year(words: pd.Series) -> bool:
    """Whether texts such as Jan-24, Jan-25, Jan-26 run through days, and not through months."""
    found = words.str.extract(rf"^{_MONTH} ([0-3]\d)$").dropna()
    return len(found) > 2 and found[1].max() <= "31" and (found[0] == found[0].shift()).mean() > 0.6


def _are(texts: pa.Array, text: str) -> Bools:
    return np.asarray(pc.equal(texts, text))


def _number(texts: pa.Array) -> Floats:
    return np.asarray(pc.utf8_lpad(texts, 1, "0").cast(pa.float64()))


def _time_of_day(parts: dict[str, pa.Array]) -> NDArray[np.timedelta64]:
    hour, half = _number(parts["hour"]), parts["half"]
    hour = np.where(_are(half, ""), hour, hour % 12 + 12 * _are(half, "pm"))
    seconds = 3600 * hour + 60 * _number(parts["minute"]) + _number(parts["second"])
    return np.round(seconds * 1e6).astype("m8[us]")


def _placed(wall: pd.Series, parts: dict[str, pa.Array]) -> pd.Series:
    """The times with their UTC offsets or, if those are not one place's, as their clocks read.

    A pandas column has one zone, and offsets do not name a zone. So where the clocks change, the
    column takes the offset that leaves most times on their own day, and its `attrs` list the
    changes for `wall_clock`.
    """
    present = wall.notna().to_numpy()
    if not present.any() or (_are(parts["sign"], "") & _are(parts["utc"], ""))[present].any():
        return wall
    minutes = 60 * _number(parts["hours"]) + _number(parts["minutes"])
    minutes = np.where(_are(parts["sign"], "-"), -minutes, minutes).astype(np.int64)
    instants = wall - minutes.astype("m8[m]")
    ordered = instants.dropna().sort_values()
    offsets = minutes[ordered.index]
    changes = np.flatnonzero(np.diff(offsets)) + 1
    if np.ptp(offsets) > 60 or len(changes) > 2 + (ordered.iloc[-1] - ordered.iloc[0]).days / 100:
        return wall
    zones = [timezone(timedelta(minutes=int(offset))) for offset in np.unique(offsets)]
    placed = [instants.dt.tz_localize("UTC").dt.tz_convert(zone) for zone in zones]
    times = min(placed, key=lambda times: (times.dt.day != wall.dt.day).sum())
    if changes.size:
        at, to = ordered.iloc[changes].astype(np.int64).tolist(), offsets[[0, *changes]].tolist()
        times.attrs[_OFFSETS] = {"zone": str(times.dt.tz), "at": at, "to": to}
    return times
