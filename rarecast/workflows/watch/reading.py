"""Screened rows and verdicts from a file or a frame, with the unusable ones set aside."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from rarecast.inference.progress import log
from rarecast.io.columns import Reading
from rarecast.io.files import read_file, read_frame
from rarecast.io.options import Options, Role
from rarecast.models.arrays import Bools, Objects
from rarecast.models.errors import InputError
from rarecast.models.frames import as_pandas
from rarecast.store import incoming
from rarecast.store.settings import Settings
from rarecast.store.times import in_zone, instants
from rarecast.store.verdicts import Verdict
from rarecast.workflows.inputs import Reader
from rarecast.workflows.options import ReadingOptions


class Screened(Reading):
    """A reading in which bad rows were rejected, so that it has these two tables."""

    written: pd.DataFrame
    rejects: pd.DataFrame

    def without(self, causes: Objects) -> Self:
        """With the rows that have a cause moved to the rejects."""
        bad = pd.notna(causes)
        if not bad.any():
            return self
        written = self.written[bad].rename(columns={"cause": "cause_input"})
        rejects = stacked([self.rejects, written.assign(cause=causes[bad])])
        return replace(self.only(~bad), rejects=rejects)

    def only(self, kept: Bools) -> Self:
        """With the other rows left out, and not rejected."""
        frame, written = (rows[kept].reset_index(drop=True) for rows in (self.frame, self.written))
        return replace(self, frame=frame, written=written)


def read_rows(source: object, reader: Reader) -> Screened:
    """A file, a frame or one dict."""
    if isinstance(source, str | PathLike):
        log.info("Reading %s", Path(source).name)
        read = partial(read_file, Path(source))
    else:
        rows = pd.DataFrame([source]) if isinstance(source, Mapping) else as_pandas(source)
        read = partial(read_frame, rows)
    got = read(
        reader.roles, reader.options, optional=reader.optional, others="drop", rejecting=True
    )
    return Screened(**vars(got) | {"frame": reader.blanked(got.frame)})


def later_rows(source: object, settings: Settings, given: ReadingOptions) -> Screened:
    """Rows for a store, read as its history was."""
    roles: dict[str, Role] = dict(settings.reading["roles"])
    roles.pop(settings.options["known_at"], None)
    roles[settings.time] = "times" if settings.dated else "numbers"
    optional = set(roles) - {settings.time, *settings.entity, *settings.cells}
    optional |= incoming.optional_columns(settings) & set(roles)
    if not settings.reading["options"]["letter_case"]:  # as the store does between files
        given = replace(given, letter_case=given.letter_case or "merge")
    reader = Reader.of(roles, given, {"reading": settings.reading})
    verdicts = settings.known_state, settings.truth
    reader = replace(reader, optional=optional, verdicts=verdicts, states=settings.states)
    reading = read_rows(source, reader)
    if settings.dated and reading.frame[settings.time].dtype.kind != "M":
        cause = f"Column {settings.time!r} holds a number, and not a date. Format it as a date."
        return reading.without(np.full(len(reading.frame), cause, object))
    return reading


def stacked(rejects: list[pd.DataFrame]) -> pd.DataFrame:
    """Several tables of rejects as one, with `cause` last."""
    filled = [one for one in rejects if len(one)] or rejects[:1] or [pd.DataFrame({"cause": []})]
    if len(filled) > 1:  # a column may hold text in one table and numbers in another
        filled = [one.astype("str") for one in filled]
    table = pd.concat(filled, ignore_index=True)
    return table[[*table.columns.drop("cause"), "cause"]]


def read_verdicts(
    source: object, settings: Settings, given: ReadingOptions
) -> tuple[Screened, list[Verdict]]:
    """The lines that have a verdict, and what each one says."""
    keys = [*settings.entity, settings.time, "start", *filter(None, [settings.id_column])]
    roles: dict[str, Role] = dict.fromkeys(["verdict", "case", *keys], "labels")
    options = Options(**vars(given) | {"letter_case": "keep", "totals": "keep", "sheet": None})
    reader = Reader(roles, options, ["case", *keys], verdicts=["verdict"], states=settings.states)
    reading = read_rows(source, reader)
    needed = [*settings.entity, settings.time]
    if "case" not in reading.frame and not set(needed) <= set(reading.frame):
        names = ", ".join(map(repr, needed))
        raise InputError(f"Verdicts need the column 'case', or else {names}. Add one or the other.")
    reading = reading.only(reading.frame["verdict"].notna().to_numpy())
    frame = reading.frame.reindex(columns=list(roles)).astype("str")

    # Times are read only where there is no case, since a spreadsheet may have rewritten the rest.
    # A line that was added to cases.csv has its time under "start".
    texts = frame[settings.time].fillna(frame["start"]).where(frame["case"].isna()).dropna()
    moments, causes = {}, np.full(len(frame), None)
    if len(texts):
        order = given.date_order or settings.reading["options"]["date_order"]
        roles = {settings.time: "times" if settings.dated else "numbers", "line": "numbers"}
        lines = pd.DataFrame({settings.time: texts, "line": texts.index})
        timed = read_rows(lines, Reader(roles, Options(date_order=order)))
        causes[timed.rejects["line"].astype(int)] = timed.rejects["cause"]
        times = timed.frame.dropna()
        if len(times) and (times[settings.time].dtype.kind == "M") == settings.dated:
            time, shift = instants(in_zone(settings, times[settings.time]))
            found = incoming.periods_of(settings, times).tolist(), time.tolist(), shift.tolist()
            moments = dict(zip(times["line"].tolist(), zip(*found, strict=True), strict=True))
    lines = frame[["verdict", "case"]].assign(
        name=incoming.names_of(settings, frame),
        moment=[moments.get(line) for line in frame.index],
        row_id=frame.get(settings.id_column),
    )[pd.isna(causes)]
    plain = lines.astype(object).where(lines.notna(), None)
    return reading.without(causes), [Verdict(*line) for line in plain.itertuples(index=False)]
