"""Filtering entities over their new rows, and again over old ones when their past changes.

Each entity has its state after its last row. It also has a snapshot of its state before its first
row in each span of `horizon` periods, for as long as a late row could fall in that span. A late
row, a correction or a verdict filters the entity again from the snapshot before it, so beliefs are
those of one pass over the rows in order. The spans of different entities start on different
periods, so every day costs the same.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import starmap
from operator import itemgetter

from rarecast.decisions.actions.choice import least_cost
from rarecast.store.cases import Flag
from rarecast.store.database import CASE, CELLS, PERIOD, PLACE, TAG, TICK, Database, Row
from rarecast.store.scoring import Scorer
from rarecast.store.tables import Scored

ANY_TAG = "*"
"""The tag of a verdict that holds for all of an entity's rows at one time."""
KEY = itemgetter(PERIOD, TICK, TAG)
"""What tells a row from its entity's others."""

_ROWS_AT_ONCE = 20_000
_STATE_BYTES_AT_ONCE = 2**25
_ENTITY = "SELECT id, name, first, last, tick, judged, state FROM entities"
_PERIOD = itemgetter(PERIOD)

type Moment = tuple[int, float]  # a period, and a tick in it


@dataclass(slots=True)
class Entity:
    """An entity as it is stored, and then the rows over which it is being filtered."""

    id: int
    name: str
    first: int | None  # the periods of its first and last rows, and the last row's tick
    last: int | None
    tick: float | None
    judged: bool
    state: bytes
    rows: list[Row] = field(default_factory=list)
    since: Moment = (0, 0)  # the rows from here on are written
    verdicts: dict[tuple[float, str], int] = field(default_factory=dict)


class Replay:
    """The filtering that one transaction does.

    Attributes
    ----------
    scored, flags
        The rows that were scored, and those of them that are yet to be flagged.
    order
        The key that sorts an entity's rows.
    """

    def __init__(self, database: Database, scorer: Scorer) -> None:
        self._db, self._settings, self.scorer = database, database.settings, scorer
        self.scored = Scored(self._settings, scorer.prices, database.run + 1)
        self.flags: list[Flag] = []
        self.order = itemgetter(TICK, TAG if self._settings.identity == "id" else PLACE, TAG)

    @property
    def out_of_reach(self) -> int:
        """No late row can fall in a span that starts on this period or before it."""
        return self._db.newest - 2 * self._settings.horizon

    def _span(self, entity: Entity, period: int) -> int:
        """The first period of the entity's span that holds this period."""
        return period - (period + entity.id) % self._settings.horizon

    def entity(self, by: str, value: object) -> Entity | None:
        """The entity with this "id" or "key"."""
        found = self._db.execute(f"{_ENTITY} WHERE {by} = ?", (value,)).fetchone()
        return Entity(*found) if found else None

    def entities(self) -> Iterator[Entity]:
        """Every entity, a few in memory at a time."""
        last = self._db.execute("SELECT max(id) FROM entities").fetchone()[0] or 0
        for first in range(1, last + 1, 1000):
            found = self._db.execute(f"{_ENTITY} WHERE id BETWEEN ? AND ?", (first, first + 999))
            yield from starmap(Entity, found.fetchall())

    def _stored(self, entity: Entity, start: int) -> list[Row]:
        return self._db.execute(
            f"SELECT {self._db.fields} FROM scored WHERE entity = ? AND period IN "
            "(SELECT period FROM periods WHERE period BETWEEN ? AND ?)",
            (entity.id, start, entity.last),
        ).fetchall()

    def restarted(self, entity: Entity, since: Moment) -> Entity:
        """The entity, ready to be filtered over all its rows that are kept."""
        entity.rows = sorted(self._stored(entity, self._db.oldest), key=self.order)
        entity.state, entity.last, entity.since = b"", None, since
        return entity

    def rewound(
        self, entity: Entity, since: Moment, rows: Iterable[Row] = (), zeros: Iterable[Row] = ()
    ) -> Entity:
        """The entity, ready to be filtered from `since`, with these rows and zeros for the rest."""
        together = {}
        if entity.tick is not None and since <= (entity.last, entity.tick):
            start, horizon = self._span(entity, since[0]), self._settings.horizon
            before = self._db.execute(
                "SELECT state FROM snapshots WHERE entity = ? AND period IN (?, ?, ?) "
                "ORDER BY period",
                (entity.id, start, start + horizon, start + 2 * horizon),
            ).fetchone()
            together = {KEY(row): row for row in self._stored(entity, start)}
            entity.state, entity.last = before[0], None
        for row in rows:
            if (old := together.get(KEY(row))) and old[CASE]:
                row = (*row[:CASE], old[CASE], *row[CELLS:])
            together[KEY(row)] = row
        for zero in zeros:
            together.setdefault(KEY(zero), zero)
        entity.rows, entity.since = sorted(together.values(), key=self.order), since
        return entity

    def filter(self, entities: Iterable[Entity]) -> None:
        """Filter entities over their rows, a batch at a time."""
        batch, rows, most = [], 0, _STATE_BYTES_AT_ONCE // len(self.scorer.start)
        for entity in entities:
            if entity.rows:
                batch.append(entity)
                rows += len(entity.rows)
            if rows >= _ROWS_AT_ONCE or len(batch) > most:
                self._filter_batch(batch)
                self.scored.compact()
                batch, rows = [], 0
        if batch:
            self._filter_batch(batch)

    def _filter_batch(self, batch: list[Entity]) -> None:
        db, horizon, reach = self._db, self._settings.horizon, self.out_of_reach
        for entity in batch:
            if entity.judged:
                given = db.execute("SELECT * FROM verdicts WHERE entity = ?", (entity.id,))
                entity.verdicts = {(tick, tag): state for _, tick, tag, state, _ in given}
        active = batch
        while active:  # each round takes an entity to the end of a span
            rows, owners, bounds, snapshots = list[Row](), list[Entity](), [0], []
            for entity in active:
                span = self._span(entity, max(entity.rows[0][PERIOD], reach))
                if span > reach and (entity.last is None or entity.last < span):
                    snapshots.append((span, entity.id, entity.state))
                end = bisect_left(entity.rows, span + horizon, key=_PERIOD)
                rows += entity.rows[:end]
                owners += [entity] * end
                bounds.append(len(rows))
                entity.rows, (entity.last, entity.tick) = entity.rows[end:], rows[-1][:2]
            if snapshots:
                db.executemany("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)", snapshots)
            self._score(active, bounds, rows, owners)
            active = [entity for entity in active if entity.rows]
        db.executemany(
            "UPDATE entities SET first = ?, last = ?, tick = ?, state = ? WHERE id = ?",
            [(one.first, one.last, one.tick, one.state, one.id) for one in batch],
        )

    def _score(
        self, entities: list[Entity], bounds: list[int], rows: list[Row], owners: list[Entity]
    ) -> None:
        """Move the entities' states over these rows, and write the rows that changed."""
        scorer, default = self.scorer, self.scorer.prices.default
        known = scorer.known(rows)
        for place, (row, owner) in enumerate(zip(rows, owners, strict=True)):
            if given := owner.verdicts:
                for tag in ANY_TAG, row[TAG]:
                    known[place] = given.get((row[TICK], tag), known[place])
        before = [entity.state or scorer.start for entity in entities]
        states, outputs, expected = scorer.advance(before, bounds, rows, known)
        for entity, state in zip(entities, states, strict=True):
            entity.state = state

        records, names, risks = list[Row](), [], expected.T.tolist()
        results = zip(least_cost(expected).tolist(), risks, outputs.tolist(), known, strict=True)
        for row, owner, (chosen, risk, output, verdict) in zip(rows, owners, results, strict=True):
            if row[:2] < owner.since:
                continue
            action, gain = None, 0.0
            if chosen != default and (saved := risk[default] - risk[chosen]) >= 0:
                wanted, at = scorer.prices.actions[chosen], len(self.scored) + len(records)
                if row[CASE]:
                    action, gain = wanted, saved
                else:  # it is flagged later, if its period has the capacity
                    flag = Flag(KEY(row), owner.id, owner.name, wanted, saved, verdict, at)
                    self.flags.append(flag)
            records.append((owner.id, *row, verdict, action, gain, *output))
            names.append(owner.name)
        if records:
            marks = ", ?" * (len(records[0]) - 1)
            self._db.executemany(f"INSERT OR REPLACE INTO scored VALUES (?{marks})", records)
            self.scored.extend(names, records)
