"""The SQLite file of a store: its format, its lock and its transactions.

Format 1 is the schema below and the keys of `Settings`. A released format stays readable, so a
change to either needs a new `FORMAT` and a step that upgrades the old one. No name or value of a
user's is ever part of a statement: the user's columns are called c0, c1 and so on.
"""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any  # noqa: TID251 (sqlite3 gives rows as tuples of any types)

from rarecast.inference.formats.atomic import PathLike
from rarecast.models.arrays import Json
from rarecast.models.errors import InputError
from rarecast.store.settings import Settings

FORMAT = 1
FILE = "store.sqlite"

# A row in Python is a tuple of these fields, and then of its cells. `tick` orders an entity's
# rows: it is the period on a grid, and the time otherwise. `tag` tells apart rows of one tick.
# `place` is the run and the position at which a row arrived, or -1 for a zero that was filled in.
# `time` is a number, or microseconds since 1970 in UTC, and `shift` leads from it to local time.
FIELDS = "period, tick, tag, place, time, shift, case_id"
PERIOD, TICK, TAG, PLACE, TIME, SHIFT, CASE, CELLS = range(8)
type Row = tuple[Any, ...]
type Cell = float | str | None  # a number, a label, or a missing value

# Rows are ordered by period, so that a day is added at one end and dropped from the other.
_SCHEMA = """
CREATE TABLE status (revision, run, fit, newest, oldest, settings, notes);
CREATE TABLE periods (period INTEGER PRIMARY KEY, time, shift, flags);
CREATE TABLE entities (id INTEGER PRIMARY KEY, key TEXT UNIQUE, name,
    first, last, tick, judged, state);
CREATE TABLE snapshots (period, entity, state, UNIQUE (period, entity));
CREATE TABLE events (entity, {fields}, PRIMARY KEY (period, entity, tick, tag)) WITHOUT ROWID;
CREATE TABLE scored (entity, {fields}, known, action, gain, {outputs},
    PRIMARY KEY (period, entity, tick, tag)) WITHOUT ROWID;
CREATE INDEX flagged ON scored (case_id) WHERE case_id IS NOT NULL;
CREATE TABLE verdicts (entity, tick, tag, state, missed,
    PRIMARY KEY (entity, tick, tag)) WITHOUT ROWID;
CREATE TABLE cases (id INTEGER PRIMARY KEY, entity, first, last, opened, alerted, verdict);
CREATE INDEX cases_of ON cases (entity, last);
CREATE TABLE inputs (digest TEXT PRIMARY KEY) WITHOUT ROWID
"""
_NOTICE = """This folder is the store of `rarecast watch`.

It holds entity names, recent rows, flagged rows, verdicts and cases, so protect it as you protect
the data itself. To copy or move it, take the whole folder while no run is under way.
"""
_CACHE_KILOBYTES = 131_072
_LOG_BYTES_KEPT = 2**24


def _fields(settings: Settings) -> str:
    return ", ".join([FIELDS, *(f"c{place}" for place in range(len(settings.cells)))])


def exists(folder: Path) -> bool:
    """Whether the folder holds a store. A first run that was killed leaves none."""
    if not (folder / FILE).is_file():
        return False
    database = Database(folder)
    with closing(database.connection):
        return database.version > 0


def taken(folder: PathLike) -> InputError:
    """The error for making a store where there is one."""
    return InputError(f"{str(folder)!r} holds a store already. Open it, or name another folder.")


class Database:
    """A connection to a store, with its status as of the latest transaction.

    Attributes
    ----------
    run, fit
        The number of the latest transaction that wrote, and of the fit in use.
    newest, oldest
        The latest period with a row, and the earliest whose rows are all still kept.
    fields
        The columns that make a `Row`.
    revision
        It rises whenever the settings or the fit change.
    """

    settings: Settings
    fields: str

    def __init__(self, folder: Path, timeout: float = 60) -> None:
        self.folder, self._timeout, self._lock = folder, timeout, threading.RLock()
        self.revision = self.run = self.fit = self.newest = self.oldest = 0
        try:
            self.connection = sqlite3.connect(
                folder / FILE, timeout, isolation_level=None, check_same_thread=False
            )
            self.execute, self.executemany = self.connection.execute, self.connection.executemany
            self.execute("PRAGMA synchronous = FULL")
            self.execute(f"PRAGMA cache_size = -{_CACHE_KILOBYTES}")
            self.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES_KEPT}")
            if not self.version:
                self.execute("PRAGMA journal_mode = WAL")
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from error
        if self.version > FORMAT:
            raise InputError(
                f"The store {str(folder)!r} has format {self.version}, newer than any that this "
                "rarecast reads. Upgrade rarecast."
            )

    @property
    def version(self) -> int:
        """The format of the file, or 0 if it holds nothing yet."""
        return int(self.execute("PRAGMA user_version").fetchone()[0])

    @contextmanager
    def transaction(self, *, write: bool = True, new: Settings | None = None) -> Iterator[None]:
        """Keep all that is done inside, or none of it. One inside another is part of the outer.

        With `new` settings, the transaction also makes the store.
        """
        with self._lock:
            if self.connection.in_transaction:
                yield
                return
            try:
                self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if new is not None:
                    self._create(new)
                self._read_status()
                yield
                self.execute("COMMIT")
            except BaseException as error:
                self.revision = 0  # what was read or changed may no longer be so
                self.connection.rollback()
                if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError, OSError):
                    raise self._explained(error) from error
                raise

    def revise(self, settings: Settings, fit: int) -> None:
        """Change the settings or the fit, for this process and for any other."""
        change = "UPDATE status SET revision = revision + 1, settings = ?, fit = ?"
        self.execute(change, (settings.to_json(), fit))
        self._read_status()

    @property
    def notes(self) -> Json:
        """What earlier runs have noted for later ones."""
        return dict(json.loads(self.execute("SELECT notes FROM status").fetchone()[0]))

    def note(self, **notes: object) -> None:
        """Add to those notes."""
        self.execute(
            "UPDATE status SET notes = ?", (json.dumps(self.notes | notes, default=float),)
        )

    def fit_path(self, number: int) -> Path:
        """Where a fit is saved. It is written before the transaction that names it commits."""
        return self.folder / "fits" / f"{number}.nc"

    def _read_status(self) -> None:
        found = self.execute("SELECT revision, run, fit, newest, oldest FROM status").fetchone()
        if found[0] != self.revision:
            saved = self.execute("SELECT settings FROM status").fetchone()[0]
            self.settings = Settings(**json.loads(saved))
            self.fields = _fields(self.settings)
        self.revision, self.run, self.fit, self.newest, self.oldest = found

    def _create(self, settings: Settings) -> None:
        if self.version:
            raise taken(self.folder)
        outputs = ", ".join(f"o{place}" for place in range(len(settings.outputs)))
        for statement in _SCHEMA.format(fields=_fields(settings), outputs=outputs).split(";"):
            self.execute(statement)
        self.execute("INSERT INTO status VALUES (1, 0, 1, 0, 0, ?, '{}')", (settings.to_json(),))
        self.execute(f"PRAGMA user_version = {FORMAT}")
        (self.folder / "fits").mkdir(exist_ok=True)
        (self.folder / "README.txt").write_text(_NOTICE, "utf-8")

    def _explained(self, error: BaseException) -> BaseException:
        name, code = repr(str(self.folder)), getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            return InputError(
                f"Another run is writing to the store {name}, and did not finish within "
                f"{self._timeout:g} seconds. Nothing was changed. Try again when it is done."
            )
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return InputError(f"The store {name} is damaged: {error}. Restore it from a copy.")
        if code == sqlite3.SQLITE_ERROR:  # a faulty statement is a bug of ours
            return RuntimeError(f"rarecast failed on the store {name}. Please report this.")
        return InputError(
            f"Cannot use the store {name}: {error}. Nothing was changed. Check the free space "
            "and the permissions, and run again."
        )
