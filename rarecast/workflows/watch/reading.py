"""Screened rows and verdicts from a file or a frame, with the unusable ones set aside."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rarecast.inference.progress import log
from rarecast.io.columns import Reading
from rarecast.io.files import read_file, read_frame
from rarecast.io.options import Options, Role
from rarecast.models.errors import InputError
from rarecast.models.frames import as_pandas
from rarecast.store import incoming
from rarecast.store.settings import Settings
from rarecast.store.times import in_zone, instants
from rarecast.store.verdicts import Verdict
from rarecast.workflows.inputs import Reader
from rarecast.workflows.options import ReadingOptions
from rarecast.workflows.sequences import blank_unknown


class Screened(Reading):
    """A reading in which bad rows were rejected, so that it has these two tables."""

    written: pd.DataFrame
    rejects: pd.DataFrame


def read_rows(
    source: object, reader: Reader, verdicts: Sequence[str | None] = (), states: Sequence[str] = ()
) -> Screened:
    """A file, a frame or one dict. In the columns of `verdicts`, NA means that there is none."""
    how: dict[str, Any] = {"optional": reader.optional, "others": "drop", "rejecting": True}
    if isinstance(source, str | PathLike):
        log.info("Reading %s", Path(source).name)
        reading = read_file(Path(source), reader.roles, reader.options, **how)
    else:
        frame = as_pandas(pd.DataFrame([source]) if isinstance(source, Mapping) else source)
        reading = read_frame(frame, reader.roles, reader.options, **how)
    return Screened(**vars(reading) | {"frame": blank_unknown(reading.frame, verdicts, states)})


def later_rows(source: object, settings: Settings, given: ReadingOptions) -> Screened:
    """Rows for a store, read as its history was."""
    roles: dict[str, Role] = dict(settings.reading["roles"])
    roles.pop(settings.options["known_at"], None)
    roles[settings.time] = "times" if settings.dated else "numbers"
    optional = set(roles) - {settings.time, *settings.entity, *settings.cells}
    optional |= incoming.optional_columns(settings) & set(roles)
    if not settings.reading["options"]["letter_case"]:  # as the store does between files
        given = replace(given, letter_case=given.letter_case or "merge")
    reader = Reader.of(roles, given, {"reading": settings.reading}, optional=optional)
    reading = read_rows(source, reader, [settings.known_state, settings.truth], settings.states)
    if settings.dated and len(reading.frame) and reading.frame[settings.time].dtype.kind != "M":
        causes = np.full(
            len(reading.frame),
            f"Column {settings.time!r} holds a number, and not a date. Format it as a date.",
            object,
        )
        return without(reading, causes)
    return reading


def without(reading: Screened, causes: NDArray[np.object_]) -> Screened:
    """With the rows that have a cause moved to the rejects."""
    bad = pd.notna(causes)
    if not bad.any():
        return reading
    written = reading.written[bad].rename(columns={"cause": "cause_input"})
    return replace(
        reading,
        frame=reading.frame[~bad].reset_index(drop=True),
        written=reading.written[~bad].reset_index(drop=True),
        rejects=stacked([reading.rejects, written.assign(cause=causes[bad])]),
    )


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
    typed = {one.name: getattr(given, one.name, None) for one in fields(Options)}
    options = Options(**typed | {"letter_case": "keep", "totals": "keep", "sheet": None})
    reading = read_rows(
        source, Reader(roles, options, ["case", *keys]), ["verdict"], settings.states
    )
    frame = reading.frame
    if "case" not in frame and not {*settings.entity, settings.time} <= set(frame):
        wanted = ", ".join(map(repr, [*settings.entity, settings.time]))
        raise InputError(
            f"Verdicts need the column 'case', or else {wanted}. Add one or the other."
        )
    filled = frame["verdict"].notna().to_numpy()
    frame = frame[filled].reset_index(drop=True).reindex(columns=list(roles)).astype("str")
    reading = replace(reading, frame=frame, written=reading.written[filled].reset_index(drop=True))

    # Times are read only where there is no case, since a spreadsheet may have rewritten the rest.
    # A line that was added to cases.csv has its time under "start".
    texts = frame[settings.time].fillna(frame["start"]).where(frame["case"].isna()).dropna()
    moments, causes = {}, np.full(len(frame), None)
    if len(texts):
        order = given.date_order or settings.reading["options"]["date_order"]
        role: Role = "times" if settings.dated else "numbers"
        lines = pd.DataFrame({settings.time: texts, "line": texts.index})
        timed = read_rows(
            lines, Reader({settings.time: role, "line": "numbers"}, Options(date_order=order))
        )
        causes[timed.rejects["line"].astype(int)] = timed.rejects["cause"]
        times = timed.frame.dropna()
        if len(times) and (times[settings.time].dtype.kind == "M") == settings.dated:
            time, shift = instants(in_zone(settings, times[settings.time]))
            found = incoming.periods_of(settings, times).tolist(), time.tolist(), shift.tolist()
            moments = dict(zip(times["line"].tolist(), zip(*found, strict=True), strict=True))
    lines = pd.DataFrame(
        {
            "state": frame["verdict"],
            "case": frame["case"],
            "name": incoming.names_of(settings, frame),
            "moment": [moments.get(line) for line in frame.index],
            "row_id": frame[settings.id_column] if settings.id_column else None,
        }
    )[pd.isna(causes)]
    plain = lines.astype(object).where(lines.notna(), None)
    return without(reading, causes), [Verdict(*line) for line in plain.itertuples(index=False)]
