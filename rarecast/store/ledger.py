"""Adding rows to a store: telling new ones from repeats and corrections, and dropping old ones.

One event and a day of a million entities take the same path, in batches of entities.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from rarecast.store.cases import open_cases
from rarecast.store.database import CELLS, PERIOD, PLACE, Database, Row
from rarecast.store.incoming import cause_of
from rarecast.store.merging import merged, zeros
from rarecast.store.replay import KEY, Entity, Moment, Replay
from rarecast.store.scoring import Scorer
from rarecast.store.times import instants, starts

_PERIOD = itemgetter(PERIOD)


class Ledger:
    """The changes that one transaction makes to the rows.

    Attributes
    ----------
    scored
        The rows that were scored, or scored again.
    counts
        How many rows were "new", "late", "corrected", "repeated", or "stale" in a repeated file,
        and how many "entities" were new, or were known but "respelt".
    late_periods
        The periods of the late rows.
    refused
        The cause for each `place` whose row could not be used.
    """

    def __init__(self, database: Database, scorer: Scorer) -> None:
        self._db, self._settings = database, database.settings
        self._replay = Replay(database, scorer)
        self.scored = self._replay.scored
        self.counts: defaultdict[str, int] = defaultdict(int)
        self.late_periods: set[int] = set()
        self.refused: dict[int, str] = {}
        self._seen: set[int] = set()
        self._zeros: list[Row] = []
        self._fresh: list[int] = []

    def add(
        self, arrivals: Iterable[tuple[str, list[Row]]], periods: Iterable[int], repeat: bool
    ) -> None:
        """Take each named entity's rows, which lie in `periods`. A `repeat` corrects nothing."""
        db, settings = self._db, self._settings
        earliest = db.newest - settings.horizon if db.run else -math.inf
        self._open([period for period in periods if period >= earliest], earliest)
        self._replay.filter(self._arrived(arrivals, earliest, repeat))
        if settings.absent == "zero" and self._fresh:
            self._replay.filter(self._silent())
        self._close()

    def replay(self, changed: dict[int, Moment]) -> None:
        """Filter entities again, each from the moment at which a verdict changed it."""
        self._replay.filter(self._judged(changed))
        self._close()

    def rebuild(self, scorer: Scorer) -> None:
        """Filter every entity afresh under a new fit. Rows past the horizon keep their results."""
        self._replay.scorer = scorer
        self._db.execute("DELETE FROM snapshots")
        self._db.execute("UPDATE entities SET state = x''")
        since = self._db.newest - self._settings.horizon, -math.inf
        self._replay.filter(
            self._replay.restarted(entity, since) for entity in self._replay.entities()
        )
        self._close()

    def _open(self, periods: list[int], earliest: float) -> None:
        """Note the periods that get their first rows."""
        db, held = self._db, "SELECT 1 FROM periods WHERE period = ?"
        self._fresh = sorted(p for p in periods if not db.execute(held, (p,)).fetchone())
        if self._fresh:
            time, shift = instants(starts(self._settings, self._fresh))
            begun = zip(self._fresh, time.tolist(), shift.tolist(), strict=True)
            db.executemany("INSERT INTO periods VALUES (?, ?, ?, 0)", begun)
            db.newest = max(self._fresh[-1], db.newest) if db.run else self._fresh[-1]
            db.oldest = min(self._fresh[0], db.oldest) if db.run else self._fresh[0]
        if self._settings.absent == "zero":
            recent = db.execute("SELECT * FROM periods WHERE period >= ? ORDER BY 1", (earliest,))
            self._zeros = zeros(self._settings, recent)

    def _close(self) -> None:
        """Open cases for the new flags, and drop what is no longer needed."""
        db, settings = self._db, self._settings
        if self._replay.flags:
            self.scored.flag(open_cases(db, self._replay.flags))
        if self._fresh:
            # Flagged rows stay, as the record of their cases.
            dropped = db.oldest, max(db.oldest, db.newest - settings.retention)
            within = "WHERE period >= ? AND period < ? AND case_id IS NULL"
            db.execute(f"DELETE FROM scored {within}", dropped)
            db.execute(f"DELETE FROM events {within}", dropped)
            db.execute("DELETE FROM snapshots WHERE period <= ?", (self._replay.out_of_reach,))
            db.oldest = dropped[1]
        db.run, self._replay.flags, self._fresh, self._zeros = self.scored.run, [], [], []
        db.execute(
            "UPDATE status SET run = ?, newest = ?, oldest = ?", (db.run, db.newest, db.oldest)
        )

    def _arrived(
        self, arrivals: Iterable[tuple[str, list[Row]]], earliest: float, repeat: bool
    ) -> Iterator[Entity]:
        db = self._db
        for name, rows in arrivals:
            key = self._settings.key(name)
            found = self._replay.entity("key", key)
            entity = found or Entity(0, name, None, None, None, False, b"")
            if entity.name != name:
                self.counts["respelt"] += 1
            changed = self._changed(entity, rows, earliest, repeat)
            if changed and not found:
                insert = "INSERT INTO entities (key, name, judged, state) VALUES (?, ?, 0, x'')"
                entity.id = db.execute(insert, (key, name)).lastrowid or 0
                self.counts["entities"] += 1
            if changed and self._settings.aggregate:
                changed = self._merged(entity, changed)
            if changed:
                self._seen.add(entity.id)
                yield self._with(entity, changed)

    def _changed(self, entity: Entity, rows: list[Row], earliest: float, repeat: bool) -> list[Row]:
        """Those of an entity's arriving rows that are new or corrected. The later of two wins."""
        table = "events" if self._settings.aggregate else "scored"
        same = "period = ? AND entity = ? AND tick = ? AND tag = ?"
        one = f"SELECT {self._db.fields} FROM {table} WHERE {same}"
        latest = {KEY(row): row for row in rows}
        self.counts["repeated"] += len(rows) - len(latest)
        changed = []
        for (period, tick, tag), row in latest.items():
            old, kind = None, "late" if period < earliest + self._settings.horizon else "new"
            if entity.last is not None and period <= entity.last:
                old = self._db.execute(one, (period, entity.id, tick, tag)).fetchone()
            if old and old[PLACE] >= 0:
                kind = "stale" if repeat else "corrected"
                kind = "repeated" if old[CELLS:] == row[CELLS:] else kind
                row = (*old[: PLACE + 1], *row[PLACE + 1 :])
            if period < earliest and kind not in ("repeated", "stale"):
                self.refused[latest[period, tick, tag][PLACE]] = (
                    f"It is past the horizon: a row may be at most {self._settings.horizon:,} "
                    "periods older than the store's latest."
                )
                continue
            self.counts[kind] += 1
            if kind == "late":
                self.late_periods.add(period)
            if kind not in ("repeated", "stale"):
                changed.append(row)
        return changed

    def _merged(self, entity: Entity, events: list[Row]) -> list[Row]:
        """Store events, and give one row for each period in which they lie."""
        db, rows = self._db, []
        for period, group in groupby(sorted(events, key=KEY), _PERIOD):
            new, old = list(group), []
            if entity.last is not None and period <= entity.last:
                held = f"SELECT {self._db.fields} FROM events WHERE period = ? AND entity = ?"
                old = db.execute(held, (period, entity.id)).fetchall()
            together = sorted({KEY(row): row for row in old + new}.values(), key=self._replay.order)
            start = db.execute("SELECT * FROM periods WHERE period = ?", (period,)).fetchone()
            row = merged(self._settings, start, together)
            cells = dict(zip(self._settings.cells, row[CELLS:], strict=True))
            if cause := self._replay.scorer.refusal(cells) or cause_of(self._settings, cells):
                self.refused |= {one[PLACE]: f"Once its step is merged: {cause}" for one in new}
                continue
            marks = ", ?" * len(row)
            insert = f"INSERT OR REPLACE INTO events VALUES (?{marks})"
            db.executemany(insert, [(entity.id, *one) for one in new])
            rows.append(row)
        return rows

    def _with(self, entity: Entity, rows: list[Row]) -> Entity:
        """The entity, ready to be filtered from the first of these rows or of its new zeros."""
        changes = [min(rows, key=KEY)[:2]] if rows else []
        if rows and (entity.first is None or changes[0][0] < entity.first):
            entity.first = changes[0][0]
        if self._zeros:
            due = self._fresh[bisect_left(self._fresh, entity.first or 0) :]
            changes += [(period, period) for period in due[:1]]
        since = min(changes)
        filling = self._zeros[bisect_left(self._zeros, since[0], key=_PERIOD) :]
        return self._replay.rewound(entity, since, rows, filling)

    def _silent(self) -> Iterator[Entity]:
        """The entities with no row in this run, which are due zeros in its new periods."""
        for entity in self._replay.entities():
            begun = entity.first is not None and entity.first <= self._fresh[-1]
            if begun and entity.id not in self._seen:
                yield self._with(entity, [])

    def _judged(self, changed: dict[int, Moment]) -> Iterator[Entity]:
        earliest = self._db.newest - self._settings.horizon
        for number, since in changed.items():
            entity = self._replay.entity("id", number)
            assert entity is not None
            if since[0] < earliest and (entity.first or 0) >= self._db.oldest:
                yield self._replay.restarted(entity, since)
            else:
                yield self._replay.rewound(entity, max(since, (earliest, -math.inf)))
