"""Periods written as a year and a part of it: 202405, 2024.09, 2024-W05, 2024Q1, 2009-10."""

from datetime import date

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rarecast.models.arrays import Ints

PERIODS = ("year-month", "year-quarter", "year-week", "epi-week", "year-day", "fiscal-year")
"""What the part may count. Weeks are ISO's, or else the CDC's epidemiological ones."""
ANY_WEEK = "week"

_LETTERS = {"m": "year-month", "q": "year-quarter", "h": "half", "s": "half", "w": ANY_WEEK}
_MONTHS_IN = {"year-month": 1, "year-quarter": 3, "half": 6}
_REWRITES = (
    (r"(?:week|wk|kw)\.? ?", "w"),
    (r"^([1-4])([qh])", r"\2\1 "),
    (r"^([qhsw]\d\d?)[-/, ']+(\d{4}|\d\d)$", r"\2\1"),
    (r"^(?=\d\d[qhsw]\d)|^fy ?(?=\d\d(?!\d))", "fy20"),
    (r"^fy20([7-9]\d)", r"fy19\1"),
    (r"^fy ?(\d{4})$", r"\1m1"),
    (r"^fy ?|[-/. _:]+(?=[qhsmw]\d)", ""),
    (r"^(\d{4}[-/])\d\d(\d\d)$", r"\1\2"),
)
_PERIOD = r"^(\d{4}(?!\d)|(?:19|20)\d\d)([-/. qhsmw]?)(\d{1,3})$"


def period_starts(texts: pd.Series, kind: str | None) -> tuple[NDArray[np.datetime64], str | None]:
    """The first day of each period in lower-case `texts`, and NaT where a text is no period.

    Also returns the kind of period where it took the whole column to show it, so that later
    rows can be read in the same way.
    """
    days = np.full(len(texts), "NaT", "M8[D]")
    short = texts[texts.str.len() < 16].astype(object)
    for pattern, replacement in _REWRITES:
        short = short.str.replace(pattern, replacement, regex=True)
    found = short.str.extract(_PERIOD).dropna()
    if found.empty:
        return days, None
    mark = found[1].mode()[0]
    found = found[found[1].map(_LETTERS).fillna("") == _LETTERS.get(mark, "")]
    year, part = found[0].to_numpy(np.int64), found[2].to_numpy(np.int64)
    digits = found[2].str.len().to_numpy()
    # A number loses its last zero, so that October is 2024.1.
    padded = np.where((digits == 1) & (mark == "."), 10 * part, part)
    if mark in _LETTERS:
        kind = kind if mark == "w" and kind in ("year-week", "epi-week") else _LETTERS[mark]
    elif kind not in (*PERIODS, ANY_WEEK):
        kind = _kind(year, mark, part, padded, digits)
    if kind is None:
        return days, None
    if kind == ANY_WEEK:
        long = (date(int(y), 12, 28).isocalendar().week == 53 for y in year[padded == 53] if y)
        kind = "year-week" if all(long) else "epi-week"
    unpadded = kind in _MONTHS_IN and (kind != "year-month" or (part[digits == 1] > 1).any())
    days[found.index] = _starts(kind, year, part if unpadded else padded)
    plain = (mark in _LETTERS and kind != "epi-week") or (kind == "year-month" and mark != ".")
    return days, None if plain else kind


def _kind(year: Ints, mark: str, part: Ints, padded: Ints, digits: Ints) -> str | None:
    """What a part with no letter counts, judged by the values that it takes."""
    years = len(np.unique(year))
    if mark in ("-", "/") and (part == (year + 1) % 100).all() and (years > 1 or part[0] > 12):
        return "fiscal-year"
    if (digits == 3).any():
        return "year-day" if mark == "-" or (not mark and years > 1) else None
    if mark in ("", ".") and (digits == 1).all() and (not mark or part.max() > 1):
        return "year-quarter" if years > 1 and part.min() == 1 and part.max() == 4 else None
    if mark == "." and part.min() >= 1 and 10 <= part.max() <= 12:
        return "year-month"
    # One part above 12 may be a slip in a column of months, unless it continues a run of weeks.
    waits, late = np.diff(np.unique(52 * year + padded)), (padded > 12).sum()
    run = late > 1 or (late == 1 and (waits <= 1).all())
    if run and padded.min() >= 1 and (padded <= 53).mean() > 0.9:
        return ANY_WEEK if not waits.size or waits.min() <= 4 else None
    return "year-month"


def _starts(kind: str, year: Ints, part: Ints) -> NDArray[np.datetime64]:
    first, following = (_start(kind, y, n) for y, n in ((year, part), (year + 1, 1 + 0 * part)))
    valid = part == (year + 1) % 100 if kind == "fiscal-year" else (part > 0) & (first < following)
    return np.where(valid & (year > 0), first, np.datetime64("NaT", "D"))


def _start(kind: str, year: Ints, part: Ints) -> NDArray[np.datetime64]:
    january = (year - 1970).astype("M8[Y]").astype("M8[M]")
    if kind in _MONTHS_IN or kind == "fiscal-year":
        return np.asarray(january + ((part - 1) * _MONTHS_IN.get(kind, 0)).astype("m8[M]"), "M8[D]")
    day = january.astype("M8[D]").astype(np.int64)
    if kind == "year-day":
        return np.asarray(day + part - 1, "M8[D]")
    # Week 1 holds 4 January. A week is dated by its Monday, though the CDC's begins on Sunday.
    fourth = day + 3 + (kind == "epi-week")
    return np.asarray(fourth - (fourth + 3) % 7 + 7 * (part - 1), "M8[D]")
