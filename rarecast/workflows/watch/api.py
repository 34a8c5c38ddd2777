"""`Watch`, the loop from Python."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Self, override

import pandas as pd
import xarray as xr

from rarecast.inference.formats.atomic import PathLike
from rarecast.inference.hmm.monitor import MonitorFit
from rarecast.inference.progress import log
from rarecast.models.display import Card, Displayed
from rarecast.store import cases, database, tables
from rarecast.workflows.options import ReadingOptions
from rarecast.workflows.watch.first_run import first_run
from rarecast.workflows.watch.notices import notices, when
from rarecast.workflows.watch.reading import later_rows, read_verdicts, stacked
from rarecast.workflows.watch.run import Run, Store


class Update(Displayed):
    """What a call changed: the rows that it scored or scored again, and those that it rejected."""

    def __init__(self, run: Run) -> None:
        self._scored, self._rejects = run.ledger.scored, run.rejects

    @property
    def actions(self) -> list[str]:
        """The column `action` of `to_frame`. For one event it is much quicker."""
        return self._scored.actions()

    @cached_property
    def rejects(self) -> pd.DataFrame:
        """The input rows that could not be used, and the `cause` of each."""
        return stacked(self._rejects)

    def to_frame(self) -> pd.DataFrame:
        """The decisions: the new rows in their order, and then the rows that were scored again."""
        return self._scored.to_frame()

    def to_xarray(self) -> xr.Dataset:
        """The same, along the dimension `row`."""
        return xr.Dataset.from_dataframe(self.to_frame().rename_axis("row"))

    @override
    def card(self) -> Card:
        """What the object says of itself."""
        table = self.to_frame()
        facts = {"rows scored": f"{len(table):,}", "rejects": f"{len(self.rejects):,}"}
        return Card("Update", facts, table if len(table) else None)


class Watch(Displayed):
    """A store of entities' states, recent rows, verdicts and cases. Use `create` or `open`.

    Each method is one transaction, which is on disk when it returns. Threads and processes may
    share a store, and writers take turns.

    Examples
    --------
    >>> flights = rc.datasets.flight_days()
    >>> watch = Watch.create(
    ...     "store", flights[flights["date"] < "2013-02-08"], entity=["carrier", "origin"],
    ...     time="date", value="cancelled", trials="scheduled", random_seed=1)
    >>> storm = {"carrier": "UA", "origin": "EWR", "date": "2013-02-08"}
    >>> watch.update(storm | {"cancelled": 70, "scheduled": 120}).actions
    ['fraud']
    """

    def __init__(self, store: Store) -> None:
        self._store, self._db = store, store.db

    @classmethod
    def create(cls, path: PathLike, history: object, **options: object) -> Self:
        """Fit a model to a history, and make a store that holds its rows.

        Parameters
        ----------
        history
            A frame, or the path of a file. Rows that cannot be used are logged and left out.
        **options
            Those of `rarecast detect` under their Python names, such as `entity`, `time`, `value`,
            `states`, `costs`, `capacity`, `keep` and `random_seed`. `baseline` is "auto" unless it
            is given. `horizon` is how many periods late a row may be, and `case_gap` is how many
            periods apart two flags of one case may be.
        """
        if database.exists(Path(path).expanduser()):
            raise database.taken(path)
        first = first_run(history, options)
        watch = cls(Store(path, new=True))
        with watch._store.run(first) as run:
            rejects = watch._told(run).rejects
        if len(rejects):
            cause = rejects["cause"].iloc[0]
            log.warning("Rows left out of the history: %s. The first: %s", len(rejects), cause)
        return watch

    @classmethod
    def open(cls, path: PathLike, *, timeout: float = 60) -> Self:
        """Open a store. A call waits up to `timeout` seconds for another writer to finish."""
        return cls(Store(path, timeout))

    @property
    def fit(self) -> MonitorFit:
        """The fit in force."""
        with self._db.transaction(write=False):
            return self._store.scorer.fit

    def update(self, rows: object, *, max_gap: int | None = None) -> Update:
        """Score new, late or corrected rows. Rows that the store holds already change nothing.

        Parameters
        ----------
        rows
            A frame, the path of a file, or one row as a dict. A dict is quickest when it holds
            plain numbers and text, and a datetime or ISO 8601 text.
        max_gap
            Accept rows after a pause of up to so many periods. By default a row that lies more
            than a horizon, or half a year, ahead of the rest is taken for a mistake.
        """
        with self._store.run() as run:
            if not (isinstance(rows, Mapping) and run.add_event(rows)):
                run.add(later_rows(rows, self._db.settings, ReadingOptions()), max_gap)
            return self._told(run)

    def verdicts(self, frame: object) -> Update:
        """Say what cases or rows turned out to be. A later verdict replaces an earlier one.

        Parameters
        ----------
        frame
            A frame, the path of a file, or one dict. It has `verdict`, and either `case` or the
            entity and time columns. A verdict is a state's name, or "unknown" to take one back.
            Lines with no verdict are skipped.
        """
        with self._store.run() as run:
            reading, verdicts = read_verdicts(frame, self._db.settings, ReadingOptions())
            run.rejects.append(reading.without(run.take(verdicts)).rejects)
            return self._told(run)

    def refit(self) -> Update:
        """Fit again to the rows that are kept and their verdicts. Cases and the old fit stay."""
        made = self._store.fit_again()  # other writers go on meanwhile
        with self._store.run() as run:
            run.adopt(made)
            return self._told(run)

    def cases(self) -> pd.DataFrame:
        """Every case, in order of expected gain, with an empty `verdict` to fill in."""
        with self._db.transaction(write=False):
            found = cases.summaries(self._db, self._store.scorer.prices)
            return cases.cases_table(self._db.settings, found)

    def decisions(self) -> pd.DataFrame:
        """The latest decision on every row that is kept, by entity and time."""
        with self._db.transaction(write=False):
            raw = tables.stored(self._db, "1")
            return tables.decisions(self._db.settings, self._store.scorer.prices, raw)

    def close(self) -> None:
        """Let go of the store's files. Nothing is lost if this is never called."""
        self._db.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _told(self, run: Run) -> Update:
        for notice in notices(self._db.settings, run):
            log.warning("%s", notice)
        for problem in run.fitted.diagnostics["problems"] if run.fitted else ():
            log.warning("The fit failed a check. %s", problem)
        return Update(run)

    @override
    def card(self) -> Card:
        """What the object says of itself."""
        with self._db.transaction(write=False):
            db, settings = self._db, self._db.settings
            facts = {
                "entities": f"{db.execute('SELECT count(*) FROM entities').fetchone()[0]:,}",
                "latest period": when(settings, db.newest),
                "horizon": f"{settings.horizon:,} periods of {settings.clock}",
                "baseline": settings.options["baseline"],
            }
        return Card(f"Watch of {db.folder}", facts)
