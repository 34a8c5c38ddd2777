"""Flags that belong together, as cases: the capacity, the grouping and the queue.

A flag that was raised keeps its place in its period's capacity and in its case, even if a verdict
or a correction takes it back later, because someone may have acted on it.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from rarecast.decisions.actions.choice import within_capacity
from rarecast.store.database import Database
from rarecast.store.scoring import Prices
from rarecast.store.settings import Settings
from rarecast.store.tables import beside, cell_name, costs_of, entity_columns, output_name, stored
from rarecast.store.times import shown

STATUSES = "new", "open", "confirmed", "dismissed", "withdrawn", "lapsed"
_QUEUED = STATUSES[:2]
_COLUMNS = ["case", "start", "end", "peak", "expected_gain", "status", "verdict"]
_COLUMNS += ["action", "rows", "seen", "expected", "probability", "at_stake"]


class Flag(NamedTuple):
    """A row on which acting pays, and its position among the rows that were scored."""

    key: tuple[int, float, str]  # its period, tick and tag
    entity: int
    name: str
    action: str
    gain: float
    known: int
    position: int


def open_cases(db: Database, wanted: list[Flag]) -> dict[int, tuple[str, float, int]]:
    """Raise the flags that their periods have room for. Gives each one's action, gain and case."""
    raised = {}
    for period, group in groupby(sorted(wanted), lambda flag: flag.key[0]):
        flags = _admitted(db, period, list(group))
        db.execute("UPDATE periods SET flags = flags + ? WHERE period = ?", (len(flags), period))
        for flag in flags:
            raised[flag.position] = outcome = flag.action, flag.gain, _case_for(db, period, flag)
            db.execute(
                "UPDATE scored SET action = ?, gain = ?, case_id = ? "
                "WHERE period = ? AND tick = ? AND tag = ? AND entity = ?",
                (*outcome, *flag.key, flag.entity),
            )
    return raised


def _admitted(db: Database, period: int, flags: list[Flag]) -> list[Flag]:
    if db.settings.capacity is None:
        return flags
    used = db.execute("SELECT flags FROM periods WHERE period = ?", (period,)).fetchone()[0]
    names = np.unique([flag.name for flag in flags], return_inverse=True)[1]
    gain, step = np.array([flag.gain for flag in flags]), np.zeros(len(flags), np.int64)
    kept = within_capacity(gain, step, names, db.settings.capacity - used)
    return [flag for flag, admitted in zip(flags, kept, strict=True) if admitted]


def _case_for(db: Database, period: int, flag: Flag) -> int:
    """The entity's case that is near in time, or a new one. A dismissed case does not grow."""
    values = {"entity": flag.entity, "period": period, "gap": db.settings.case_gap}
    near = db.execute(
        "SELECT id FROM cases WHERE entity = :entity AND last >= :period - :gap "
        "AND first <= :period + :gap AND (:period BETWEEN first AND last OR NOT "
        f"(SELECT {_dismissed(db)} FROM scored INDEXED BY flagged WHERE case_id = cases.id)) "
        "ORDER BY max(first - :period, :period - last), id LIMIT 1",
        values,
    ).fetchone()
    if near:
        grow = "UPDATE cases SET first = min(first, ?), last = max(last, ?) WHERE id = ?"
        db.execute(grow, (period, period, near[0]))
        return int(near[0])
    new = flag.entity, period, period, db.newest, flag.known < 0
    return db.execute("INSERT INTO cases VALUES (NULL, ?, ?, ?, ?, ?, NULL)", new).lastrowid or 0


def _is_event(db: Database, column: str = "known") -> str:
    return f"{column} IN ({', '.join(str(int(state)) for state in db.settings.events)})"


def _dismissed(db: Database) -> str:
    """Of a case's rows, in SQL: some have a verdict, none is an event, and no flag awaits one."""
    return f"max(known >= 0) AND NOT max({_is_event(db)} OR (known < 0 AND action IS NOT NULL))"


def latest(db: Database) -> int:
    """The number of the case that was opened last, or 0."""
    return int(db.execute("SELECT max(id) FROM cases").fetchone()[0] or 0)


def track_record(db: Database) -> dict[str, int]:
    """How all alerts so far turned out, and how many events came to light with no alert.

    A case is an alert if the model raised it before any verdict on its first flag.
    """
    found = db.execute(
        "SELECT count(*), total(confirmed), total(dismissed) FROM ("
        f"SELECT max({_is_event(db)}) AS confirmed, {_dismissed(db)} AS dismissed "
        "FROM scored INDEXED BY flagged JOIN cases ON id = case_id "
        "WHERE case_id IS NOT NULL AND alerted GROUP BY case_id)"
    ).fetchone()
    missed = db.execute(f"SELECT count(*) FROM verdicts WHERE missed AND {_is_event(db, 'state')}")
    counts = map(int, (*found, *missed.fetchone()))
    return dict(zip(("alerts", "confirmed", "dismissed", "missed_rows"), counts, strict=True))


def seen_and_expected(settings: Settings, raw: pd.DataFrame) -> pd.DataFrame:
    """For each record, the first value column and what the model expected, in the same units."""
    value = settings.values[0]
    if settings.cells[value] == "label":
        return pd.DataFrame(np.nan, raw.index, ["seen", "expected"])
    seen = raw[cell_name(settings, value)]
    if "expected" in settings.outputs:
        band = "expected", "expected_low", "expected_high"
        return pd.DataFrame({"seen": seen, **{n: raw[output_name(settings, n)] for n in band}})
    per = settings.trials or settings.exposure
    size = raw[cell_name(settings, per)] if per else 1
    return pd.DataFrame(
        {"seen": seen, "expected": raw[output_name(settings, "usual_level")] * size}
    )


def summaries(db: Database, prices: Prices, recent: bool = False) -> pd.DataFrame:
    """One row a case, the queue first. `recent` leaves out the cases that are past the horizon.

    Those that the latest period's runs opened count as recent, however old they are.
    """
    settings, earliest = db.settings, db.newest - db.settings.horizon
    which = "FROM cases WHERE last >= ? OR opened = ?"
    values = earliest if recent else -np.inf, db.newest
    names = ["case", "entity", "first", "last", "opened", "alerted"]
    found = db.execute(f"SELECT id, {', '.join(names[1:])} {which}", values).fetchall()
    cases = pd.DataFrame(np.array(found, np.int64).reshape(-1, len(names)), columns=names)
    raw = stored(db, f"case_id IN (SELECT id {which})", values)
    costs = costs_of(settings, prices, raw)[prices.default, settings.events]
    rows = pd.concat([raw, seen_and_expected(settings, raw)], axis=1).assign(
        case=raw["case_id"].astype("int64"),
        at_stake=costs.max(axis=0),
        probability=raw[[f"o{state}" for state in settings.events]].sum(axis=1),
        confirmed=raw["known"].isin(settings.events),
        judged=raw["known"] >= 0,
        waiting=(raw["known"] < 0) & raw["action"].notna(),
    )
    rows["gain"] = rows["gain"].where(rows["waiting"], 0)
    rows["excess"] = (rows["seen"] - rows["expected"]).abs().fillna(rows["probability"])
    by_case, cases = rows.groupby("case"), cases.set_index("case")
    peak = rows.loc[by_case["excess"].idxmax()].set_index("case")
    cases = cases.join(by_case[["confirmed", "judged", "waiting"]].any())
    cases = cases.join(by_case[["gain", "at_stake"]].sum()).join(peak[["name", "seen", "expected"]])
    for name, moment in {"start": by_case.first(), "end": by_case.last(), "peak": peak}.items():
        times = shown(settings, moment["time"].values, moment["shift"].values)
        cases[name] = times.set_axis(moment.index)
    tests = {
        "confirmed": cases["confirmed"],
        "lapsed": cases["waiting"] & (cases["last"] < earliest),
        "new": cases["waiting"] & (cases["opened"] == db.newest),
        "open": cases["waiting"],
        "dismissed": cases["judged"],
    }
    status = np.select([test.astype(bool) for test in tests.values()], list(tests), "withdrawn")
    cases = cases.assign(
        status=pd.array(status, "str"),
        expected_gain=cases["gain"].where(np.isin(status, _QUEUED), 0.0),
        rows=by_case.size(),
        probability=by_case["probability"].max(),
        action=rows.sort_values("gain").groupby("case")["action"].last(),
    )
    cases["queued"] = cases["status"].isin(_QUEUED)
    order = ["expected_gain", "queued", "last", "at_stake"]
    return cases.sort_values(order, ascending=False, kind="stable").reset_index()


def cases_table(settings: Settings, cases: pd.DataFrame) -> pd.DataFrame:
    """Summaries as the user sees them, with an empty `verdict` to fill in."""
    ours = cases.assign(verdict=pd.Series(None, cases.index, "str"))[_COLUMNS]
    table = beside(
        pd.DataFrame(entity_columns(settings, cases["name"]), cases.index), dict(ours.items())
    )
    return table[["case", *table.columns.drop("case")]]
