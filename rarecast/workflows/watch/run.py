"""An open store, and one run on it: a transaction that takes verdicts, rows and a new fit."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from rarecast.inference.formats.atomic import PathLike
from rarecast.inference.hmm.monitor import MonitorFit
from rarecast.inference.loading import load
from rarecast.inference.progress import log
from rarecast.models.arrays import Objects
from rarecast.models.errors import InputError
from rarecast.store import database, drift, incoming
from rarecast.store.database import Database
from rarecast.store.incoming import PLACES_A_RUN
from rarecast.store.ledger import Ledger
from rarecast.store.scoring import Scorer
from rarecast.store.settings import Settings
from rarecast.store.tables import as_given, stored
from rarecast.store.verdicts import Judge, Verdict
from rarecast.workflows.options import DetectOptions
from rarecast.workflows.watch import first_run
from rarecast.workflows.watch.first_run import FirstRun, Fitted
from rarecast.workflows.watch.reading import Screened

_MOST_ROWS_FITTED = 2_000_000


class Store:
    """A store's database, and the fit that it names. With `new`, the folder may be empty."""

    def __init__(self, folder: PathLike, timeout: float = 60, new: bool = False) -> None:
        path = Path(folder).expanduser()
        if new:
            try:
                path.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                message = f"Cannot make the store {str(path)!r}: {error.strerror}."
                raise InputError(message) from error
        elif not database.exists(path):
            raise InputError(
                f"{str(path)!r} holds no store. Make one from a history, with Watch.create."
            )
        self.db = Database(path, timeout)
        self._loaded: tuple[Settings, int, Scorer] | None = None

    @property
    def scorer(self) -> Scorer:
        """The fit and the costs in force. Ask inside a transaction."""
        db, last = self.db, self._loaded
        if last is None or last[0] is not db.settings:
            same = last is not None and last[1] == db.fit
            fit = last[2].fit if last and same else cast("MonitorFit", load(db.fit_path(db.fit)))
            last = self._loaded = db.settings, db.fit, Scorer(fit, db.settings)
        return last[2]

    @contextmanager
    def run(self, first: FirstRun | None = None) -> Iterator["Run"]:
        """One transaction. The `first` makes the store, and takes its history."""
        try:
            with self.db.transaction(new=first.settings if first else None):
                if first:
                    first.fitted.fit.save(self.db.fit_path(1))
                run = Run(self)
                if first:
                    run.add(first.history)
                    run.fitted = first.fitted
                    drift.remember(self.db)
                yield run
        except BaseException:
            self._loaded = None  # a fit that was rolled back may share its number with the next
            raise

    def fit_again(self) -> Fitted:
        """A fit to the rows that are kept and their verdicts. A large store gives some entities."""
        db = self.db
        with db.transaction(write=False):
            settings, clock = db.settings, self.scorer.fit.spec.clock
            table = "events" if settings.aggregate else "scored"
            count = db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            some = "period >= ? AND (judged OR id % ? = 0)"
            share = db.oldest, math.ceil(count / _MOST_ROWS_FITTED) if settings.entity else 1
            raw = stored(db, f"{some} AND place >= 0", share, table)
            known = raw.get("known")
            if known is None:  # each event takes the verdict on its step
                steps = stored(db, f"{some} AND known >= 0", share)[["entity", "period", "known"]]
                known = raw.merge(steps, "left", ["entity", "period"])["known"].fillna(-1)
        given = [n for n in settings.cells if not (settings.counts_rows and n in settings.values)]
        frame, verdicts = as_given(settings, raw, given), None
        if (known >= 0).any():
            verdicts = settings.known_state or "verdict" + "_" * ("verdict" in frame)
            frame[verdicts] = pd.Series([*settings.states, None]).take(known.astype(int)).array
        options = DetectOptions(**settings.options, costs=settings.costs)
        options = replace(options, capacity=settings.capacity, known_state=verdicts, known_at=None)
        log.info("Fitting again, to %s rows", f"{len(frame):,}")
        made = first_run.fitted(frame, options, clock)
        made.fit.settings["reading"] = settings.reading
        return made


class Run:
    """What one transaction does, and what it has to tell.

    Attributes
    ----------
    ledger, judge
        They hold the rows that were scored, and the counts of rows and of verdicts.
    rejects
        Tables of the lines that could not be used, with their `cause`.
    gaps
        The first and last period of each stretch with no rows that this run passed over.
    fitted
        The fit that this run made, if it made one.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._db = store, store.db
        self.ledger = Ledger(store.db, store.scorer)
        self.judge: Judge | None = None
        self.rejects: list[pd.DataFrame] = []
        self.gaps: list[tuple[int, int]] = []
        self.fitted: Fitted | None = None

    def add_event(self, event: Mapping[str, object]) -> bool:
        """Take one event of plain values without pandas, if it is one that can be used."""
        db, scorer = self._db, self._store.scorer
        place = self.ledger.scored.run * PLACES_A_RUN
        arrival = incoming.one_event(db.settings, scorer.prices, scorer.refusal, event, place)
        if arrival is None:
            return False
        period, newest = arrival[1][0][0], db.newest
        if not -db.settings.horizon <= period - newest <= db.settings.max_gap:
            return False
        self.ledger.add([arrival], [period], repeat=False)
        if period > newest + 1:
            self.gaps.append((newest + 1, period - 1))
        if cause := self.ledger.refused.pop(place, None):
            self.rejects.append(pd.DataFrame([{**event, "cause": cause}]))
        return True

    def add(self, reading: Screened, max_gap: int | None = None) -> None:
        """Take the rows of a file or a frame."""
        db, settings = self._db, self._db.settings
        if len(reading.frame):
            refusal = self._store.scorer.refusal
            reading = reading.without(incoming.causes(settings, reading.frame, refusal))
        if len(reading.frame):
            digest = incoming.digest(reading.frame)
            periods = incoming.periods_of(settings, reading.frame)
            if db.run:
                ahead = incoming.too_far_ahead(settings, periods, db.newest, max_gap)
                reading, periods = reading.without(ahead), periods[pd.isna(ahead)]
        if len(reading.frame):
            log.info("Scoring")
            repeat = not db.execute("INSERT OR IGNORE INTO inputs VALUES (?)", (digest,)).rowcount
            places = self.ledger.scored.run * PLACES_A_RUN + np.arange(len(periods))
            distinct = np.unique(periods).tolist()
            newest = db.newest if db.run else distinct[0]
            arrivals = incoming.by_entity(settings, reading.frame, periods, places)
            self.ledger.add(arrivals, distinct, repeat)
            causes = np.array([self.ledger.refused.get(place) for place in places.tolist()])
            reading = reading.without(causes)
            self.gaps += gaps_in([newest, *(period for period in distinct if period > newest)])
        self.rejects.append(reading.rejects)

    def take(self, verdicts: list[Verdict]) -> Objects:
        """Record verdicts, and update their entities' beliefs. Gives why each was refused."""
        self.judge = judge = self.judge or Judge(self._db)
        causes = np.array([judge.take(verdict) for verdict in verdicts], object)
        self.ledger.replay(judge.changed)
        judge.changed.clear()
        return causes

    def adopt(self, made: Fitted) -> None:
        """Put a new fit in force, and filter every entity again under it."""
        db, self.fitted = self._db, made
        made.fit.save(db.fit_path(db.fit + 1))
        db.revise(db.settings, db.fit + 1)
        self.ledger.rebuild(self._store.scorer)
        drift.remember(db)


def gaps_in(periods: list[int]) -> list[tuple[int, int]]:
    """The first and last period of each stretch that these sorted periods leave out."""
    return [(one + 1, other - 1) for one, other in pairwise(periods) if other > one + 1]
