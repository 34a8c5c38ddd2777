"""Recording what rows turned out to be, by case or by entity and time."""

import math
from collections import Counter
from typing import NamedTuple

from rarecast.models.errors import unknown
from rarecast.models.hmm.data.time_grid import DAY
from rarecast.store.database import Database
from rarecast.store.incoming import id_tag
from rarecast.store.replay import ANY_TAG, Moment
from rarecast.store.settings import folded

WITHDRAWN = "unknown"
"""The verdict that takes an earlier one back."""


class Verdict(NamedTuple):
    """One line of a verdict file: its `case`, or else its entity's `name` and its `moment`.

    A moment is a period, a time and a shift. `row_id` picks one of several rows at that time.
    """

    state: str
    case: str | None
    name: str | None
    moment: tuple[int, float, int] | None
    row_id: str | None = None


class Judge:
    """Records verdicts in a transaction.

    Attributes
    ----------
    changed
        For each entity whose verdicts changed, the earliest moment that they changed.
    counts
        How many verdicts were "taken", "repeated", or "held" for a row that has yet to come.
    """

    def __init__(self, database: Database) -> None:
        self._db, self._settings = database, database.settings
        self.changed: dict[int, Moment] = {}
        self.counts: Counter[str] = Counter()
        states = self._settings.states
        self._states = {WITHDRAWN: -1} | {folded(name): i for i, name in enumerate(states)}
        self._states |= {name: i for i, name in enumerate(states)}

    def take(self, verdict: Verdict) -> str | None:
        """Record a verdict, or say why it cannot be used."""
        state = self._states.get(verdict.state, self._states.get(folded(verdict.state).rstrip(".")))
        if state is None:
            return str(unknown("verdict", verdict.state, [*self._settings.states, WITHDRAWN]))
        if verdict.case is not None:
            return self._by_case(verdict.case, state)
        if verdict.name is None or verdict.moment is None:
            return "The verdict has neither a case, nor an entity and a time that can be read."
        return self._by_time(verdict, verdict.moment, state)

    def _by_case(self, case: str, state: int) -> str | None:
        db, number = self._db, int(case) if case.isdecimal() and len(case) < 18 else None
        found = db.execute("SELECT entity, verdict FROM cases WHERE id = ?", (number,)).fetchone()
        if not found:
            return f"There is no case {case!r}."
        if found[1] == state:  # the case may have grown since, by rows that nobody has judged
            self.counts["repeated"] += 1
            return None
        db.execute("UPDATE cases SET verdict = ? WHERE id = ?", (state, number))
        rows = db.execute("SELECT period, tick, tag FROM scored WHERE case_id = ?", (number,))
        for period, tick, tag in rows.fetchall():
            self._record(found[0], period, tick, tag, state)
        self.counts["taken"] += 1
        return None

    def _by_time(self, verdict: Verdict, moment: tuple[int, float, int], state: int) -> str | None:
        db, settings, (period, time, shift) = self._db, self._settings, moment
        name = verdict.name or ""
        # A name that looks like a formula was written with an apostrophe before it.
        keys = settings.key(name), settings.key(name.removeprefix("'"))
        lookup = "SELECT id FROM entities WHERE key IN (?, ?) ORDER BY key <> ?"
        if not (found := db.execute(lookup, (*keys, keys[0])).fetchone()):
            return "The store has no entity of this name."
        if period > db.newest + settings.max_gap:
            return "It is far in the future. Correct its time."
        tick, tag = time if settings.every_row else period, ANY_TAG
        if settings.every_row and verdict.row_id is not None:
            tag = id_tag(verdict.row_id)
        held = "SELECT DISTINCT tick FROM scored WHERE period = ? AND entity = ? AND ? IN (tag, ?)"
        ticks = [one for (one,) in db.execute(held, (period, found[0], tag, ANY_TAG))]
        # A date alone stands for the whole day, and an id finds its row without the exact time.
        loose = settings.dated and ((time + shift) % DAY == 0 or tag != ANY_TAG)
        ticks = [tick] if tick in ticks else ticks if loose else []
        if not ticks and period < db.newest - settings.horizon:
            return "The store holds no row of this entity at this time."
        changed = [self._record(found[0], period, one, tag, state) for one in ticks or [tick]]
        if any(changed):  # so that a verdict on the whole case can be given again
            within = "entity = ? AND ? BETWEEN first AND last"
            db.execute(f"UPDATE cases SET verdict = NULL WHERE {within}", (found[0], period))
        self.counts["held" if not ticks else "taken" if any(changed) else "repeated"] += 1
        return None

    def _record(self, entity: int, period: int, tick: float, tag: str, state: int) -> bool:
        """Whether this is news."""
        db, rows = self._db, f"entity = :entity AND tick = :tick AND :tag IN (tag, '{ANY_TAG}')"
        values = {"entity": entity, "period": period, "tick": tick, "tag": tag, "state": state}
        db.execute(f"DELETE FROM verdicts WHERE {rows}", values)
        db.execute(  # a row was missed if it is in no case that the model raised
            "INSERT INTO verdicts SELECT :entity, :tick, :tag, :state, count(*) AND NOT total("
            "(SELECT alerted FROM cases WHERE id = case_id)) "
            f"FROM scored WHERE period = :period AND {rows}",
            values,
        )
        db.execute("UPDATE entities SET judged = 1 WHERE id = :entity AND NOT judged", values)
        update = f"UPDATE scored SET known = :state WHERE period = :period AND {rows}"
        if not db.execute(f"{update} AND known <> :state", values).rowcount:
            return False
        self.changed[entity] = min((period, tick), self.changed.get(entity, (period, math.inf)))
        return True
