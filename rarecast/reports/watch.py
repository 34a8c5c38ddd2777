"""The day's report of `watch`. Its pictures are plain SVG, so a morning's run draws in no time."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarecast.io.labels import cell_text
from rarecast.models.arrays import Floats
from rarecast.reports.page import render
from rarecast.store.cases import seen_and_expected
from rarecast.store.database import Database
from rarecast.store.incoming import NAME_SEPARATOR
from rarecast.store.tables import stored
from rarecast.store.times import shown

_MOST_PICTURES = 50  # of new cases, and again of open ones
_MOST_LISTED = 10
_MOST_POINTS = 400
_PERIODS_BEFORE = 4  # in gaps between cases


@dataclass(frozen=True)
class Picture:
    """An entity's rows around a case. Coordinates run from 0 to 100, rightwards and downwards."""

    seen: str
    expected: str
    band: str
    dots: list[tuple[float, float, str]]
    top: float
    bottom: float
    first: str
    last: str


def day_report(
    db: Database,
    cases: pd.DataFrame,
    rejects: pd.DataFrame,
    summary: Mapping[str, object],
    facts: Mapping[str, str],
) -> str:
    """The page, from `cases.summaries` and the contents of summary.json."""
    settings = db.settings
    times = {name: cases[name].astype(object).map(cell_text) for name in ("start", "end", "peak")}
    cases = cases.assign(**times, name=cases["name"].str.replace(NAME_SEPARATOR, ", "))

    def with_pictures(chosen: pd.DataFrame) -> list[tuple[object, Picture | None]]:
        first = chosen[:_MOST_PICTURES].itertuples()
        return [(case, _picture(db, case.case, case.entity, case.first)) for case in first]

    lately = cases["last"] > db.newest - max(settings.case_gap, 1)
    going_on = cases["waiting"] & lately & (cases["status"] == "confirmed")
    costs = {
        f"{action} if {state}": cost
        for action, row in (settings.costs or {}).items()
        for state, cost in row.items()
    }
    rules = {"capacity": f"{settings.capacity:,} a period"} if settings.capacity is not None else {}
    return render(
        "watch.html",
        summary=summary,
        settings=settings,
        event=" or ".join(settings.states[state] for state in settings.events),
        new=with_pictures(cases[cases["status"] == "new"]),
        still=with_pictures(cases[cases["status"] == "open"]),
        going_on=with_pictures(cases[going_on]),
        at_stake=cases.loc[cases["queued"], "at_stake"].sum(),
        judged=cases[
            cases["status"].isin(["confirmed", "dismissed"]) & (cases["alerted"] > 0)
        ].nlargest(_MOST_LISTED, "last"),
        rejects=[
            (", ".join(cell_text(cell) for cell in row[:-1] if pd.notna(cell)), row[-1])
            for row in rejects[:_MOST_LISTED].itertuples(index=False, name=None)
        ],
        run={"The store": facts, "Costs": costs | rules},
    )


def _picture(db: Database, case: int, entity: int, start: int) -> Picture | None:
    settings, lead = db.settings, _PERIODS_BEFORE * max(db.settings.case_gap, 7)
    periods = "period IN (SELECT period FROM periods WHERE period BETWEEN ? AND ?)"
    raw = stored(db, f"entity = ? AND {periods}", (entity, start - lead, db.newest))
    values = seen_and_expected(settings, raw)
    if values["seen"].isna().all():
        return None
    time = raw["time"].to_numpy(float)
    x = 100 * (time - time[0]) / (np.ptp(time) or 1)
    # Of many rows, each stretch is drawn by the one that is furthest from what was expected.
    excess = (values["seen"] - values["expected"]).abs().fillna(0)
    stretch = np.arange(len(raw)) * _MOST_POINTS // len(raw)
    drawn = excess.groupby(stretch).idxmax().to_numpy()
    middle = values[["seen", "expected"]]
    top, bottom = middle.max(axis=None), middle.min(axis=None)
    if "expected_high" in values:
        top = np.nanmax([top, values["expected_high"].median()])
        bottom = np.nanmin([bottom, values["expected_low"].median()])
    bottom = 0 if 0 <= bottom < top / 2 else bottom
    y = (100 * (top - values) / (top - bottom or 1)).clip(0, 100).iloc[drawn]
    x, flags = x[drawn], raw["case_id"].groupby(stretch).max().to_numpy()
    band = ""
    if "expected_high" in y:
        band = f"{_points(x, y['expected_high'])} {_points(x[::-1], y['expected_low'][::-1])}"
    kinds = np.where(flags == case, "flag", np.where(np.isnan(flags), "", "other"))
    lone = "row" if settings.every_row or len(x) < 3 else ""
    dots = zip(x.round(1).tolist(), y["seen"].round(1), kinds, strict=True)
    first, last = shown(settings, *raw[["time", "shift"]].to_numpy()[[0, -1]].T)
    return Picture(
        seen="" if settings.every_row else _points(x, y["seen"]),
        expected=_points(x, y["expected"]),
        band=band,
        dots=[(a, b, kind or lone) for a, b, kind in dots if b == b and (kind or lone)],
        top=top,
        bottom=bottom,
        first=cell_text(first),
        last=cell_text(last),
    )


def _points(x: Floats, y: pd.Series) -> str:
    return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True) if b == b)
