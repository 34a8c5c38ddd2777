"""Where the table lies in a grid: its header, its records, and the rows that are neither."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarecast.inference.progress import log
from rarecast.io.distinct import Causes, has_bytes, is_text, matches, quoted, trimmed
from rarecast.io.labels import spell
from rarecast.io.options import Role, settle
from rarecast.models.arrays import Bools, Ints
from rarecast.models.errors import InputError, bad_row, unknown

HEAD_ROWS = 100
_TOTAL = r" *(?:(?:grand |sub-? ?)?totals?|sum|summe|gesamt|totaal|totale):? *"
_NOTE = r"(?:(?:data )?sources?|(?:foot)?notes?|quellen?|fuente|fonte|bron) ?\d?:.*"
_PROSE = r"[*†©].*|.*\S: .*|(?:\S+ ){5}.*|\(?[\d,]+ (?:rows|records).*|end of .*"
_UNIT = r"[-=_]*|[$€£%]|\([^\d].*\)|\[[^\d].*\]"


@dataclass(frozen=True)
class Grid:
    """A sheet or a text file as columns of text, before any row is known to be the header.

    `widths` counts the fields that each row was written with. `decimal` is the decimal mark that
    the format implies, if it implies one.
    """

    cells: pa.Table
    widths: NDArray[np.integer]
    decimal: str | None

    @classmethod
    def of(cls, rows: Sequence[Sequence[str]], decimal: str | None) -> "Grid":
        """From rows of any lengths."""
        columns = (pa.array(c, pa.large_string()) for c in zip_longest(*rows, fillvalue=""))
        cells = pa.table({str(place): column for place, column in enumerate(columns)})
        return cls(cells, np.array([len(row) for row in rows], np.int64), decimal)

    def rows(self, places: Iterable[int]) -> list[list[str]]:
        """Some rows, without the spaces around their cells."""
        taken = pa.concat_tables([self.cells.slice(place, 1) for place in places]).combine_chunks()
        columns = (trimmed(spell(column.chunk(0))).to_pylist() for column in taken.columns)
        return [list(row) for row in zip(*columns, strict=True)]


@dataclass(frozen=True)
class Records:
    """A file's records, and the place in the file of each of their rows and columns.

    There are `causes` if bad rows are to be rejected one by one.
    """

    table: pa.Table
    rows: pd.Index
    columns: dict[str, int]
    causes: Causes | None

    @classmethod
    def of(cls, table: pa.Table, rows: pd.Index | None = None, *, rejecting: bool = False) -> Self:
        """From a table that has nothing but records, which lie at `rows` or else from 0 on."""
        columns = {name: place for place, name in enumerate(table.column_names)}
        causes = np.full(len(table), "", object) if rejecting else None
        return cls(table, pd.RangeIndex(len(table)) if rows is None else rows, columns, causes)

    def only(self, kept: Bools) -> "Records":
        """Some of the rows."""
        count = np.count_nonzero(kept)
        rows = slice(count) if kept[:count].all() else kept
        table = self.table[rows] if isinstance(rows, slice) else self.table.filter(kept)
        causes = None if self.causes is None else self.causes[rows]
        return Records(table, self.rows[rows], self.columns, causes)

    def without_totals(self, roles: Mapping[str, Role], totals: str | None) -> "Records":
        """Refuse or drop rows that a named column, or the last row's first cell, calls a total."""
        is_total = np.zeros(len(self.table), bool)
        for place, name in enumerate(self.table.column_names):
            column, named = self.table[name], not roles or name in roles
            if totals == "keep" or (place and name not in roles) or not is_text(column):
                continue
            found = _totals(column if named else column[-1:])
            found += 0 if named else len(column) - 1
            for row in found if totals is None else ():
                problem = (
                    f"{column[row].as_py()!r} looks like a total row, not a record. Remove it, or "
                    f"give {settle('totals', 'drop', 'keep')}."
                )
                if self.causes is None:
                    raise bad_row(name, int(row), problem)
                self.causes[row] = problem
            is_total[found] = totals == "drop"
        return self.only(~is_total)


def _totals(column: pa.ChunkedArray) -> Ints:
    """The rows that read Total or the like."""
    if not has_bytes(column, b"lm", b"LM"):  # each spelling has one of these
        return np.zeros(0, np.int64)
    words = pc.unique(column).drop_null()
    words = words.filter(matches(words, _TOTAL))
    return np.flatnonzero(pc.is_in(column, words) if len(words) else [])


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_header(grid: Grid, wanted: Collection[str]) -> tuple[int, int]:
    """The header's position, and how many of the `wanted` names it has.

    It is the first row with the most of those names. Where none has any, it is the first row
    that fills the most of the columns in use; the first column is left out, as titles fill it.
    """
    head = grid.rows(range(min(len(grid.cells), HEAD_ROWS))) if len(grid.cells) else []
    if not any(map(any, head)):
        return 0, -1
    names = {_folded(name) for name in wanted}
    found = [len(names.intersection(map(_folded, row))) for row in head]
    if max(found):
        return int(np.argmax(found)), max(found)
    filled = np.array(head, object).astype(bool)
    others = filled[:, filled.sum(axis=0) > 1][:, 1:]
    return int(np.argmax(others.sum(axis=1) + filled.any(axis=1))), 0


def column_names(
    header: Sequence[str], wanted: Collection[str], optional: Collection[str]
) -> list[str]:
    """One distinct name a column: as it is `wanted`, in whatever case and spacing it was saved."""
    names = [name.strip() or f"column {place}" for place, name in enumerate(header, 1)]
    folded = [_folded(name) for name in names]
    claimed: dict[int, str] = {}
    for name in wanted:
        places = [place for place, saved in enumerate(names) if saved == name]
        places = places or [place for place, saved in enumerate(folded) if saved == _folded(name)]
        if not places:
            if name in optional:
                continue
            raise unknown("column", name, names)
        if len(places) > 1:
            raise InputError(f"{len(places)} columns are called {name!r}. Rename all but one.")
        if claimed.setdefault(places[0], name) != name:
            raise InputError(f"{claimed[places[0]]!r} and {name!r} are one column. Spell it once.")
    taken = set(wanted)
    for place, name in enumerate(names):
        while place not in claimed and name in taken:
            name = f"{name} ({place + 1})"
        names[place] = claimed.get(place, name)
        taken.add(name)
    return names


def records(
    grid: Grid,
    header_at: int,
    header: Sequence[str],
    names: Sequence[str],
    totals: str | None,
    rejecting: bool,
) -> Records:
    """The rows below the header, less blank rows, repeats of the header and unused columns."""
    start = header_at + 1
    table = grid.cells[start:].rename_columns(names)
    found = Records.of(table, pd.RangeIndex(start, len(grid.cells)), rejecting=rejecting)
    widths, width = grid.widths[start:], max(n for n, name in enumerate(header, 1) if name)
    kept = ~_blank_or_header(table, header)
    skipped = np.flatnonzero(~kept)
    skipped = skipped[widths[skipped] > 1]

    def refuse(bad: Bools, problem: str) -> None:
        if found.causes is not None:
            found.causes[bad] = f"The line {problem}"
        elif bad.any():
            line = start + int(np.argmax(bad))
            shown = ", ".join(grid.rows([line])[0][: grid.widths[line]])
            raise InputError(f"Line {line + 1}, {quoted(shown)}, {problem}")

    misfit = widths < width
    for place, name in enumerate(table.column_names):
        if not header[place]:
            filled = np.asarray(pc.not_equal(trimmed(table[name]), "")) & kept
            misfit |= filled & (place >= grid.widths[header_at])
            if not filled.any() or (place >= grid.widths[header_at] and not rejecting):
                table = table.drop_columns(name)
    notes = np.zeros(len(kept), bool)
    if totals != "keep" and kept.any():
        places = found.rows if kept.all() else found.rows[kept]
        notes = _notes(grid, places, table.num_columns)[start:]
        if totals is None:
            mend = settle("totals", "drop", "keep")
            refuse(notes, f"looks like a total, a note or units. Remove it, or give {mend}.")
        else:
            kept &= ~notes
    refuse(
        kept & misfit & ~notes,
        f"does not have the header's {width} fields. Complete it, quote any value that "
        f"holds the delimiter, or give {settle('delimiter', 'CHARACTER')}.",
    )
    # A skipped row among the records may be one whose every value is missing.
    if len(skipped) and (n_hollow := np.sum(skipped < np.flatnonzero(kept).max(initial=0))):
        log.warning("Rows skipped for being empty or repeating the header: %d.", n_hollow)
    return replace(found, table=table).only(kept)


def _blank_or_header(table: pa.Table, header: Sequence[str]) -> Bools:
    typed = [column for column in table.columns if not is_text(column)]
    if not all(column.null_count for column in typed):
        return np.zeros(len(table), bool)
    blank, repeat = np.ones(len(table), bool), np.full(len(table), not typed)
    for column in typed:
        blank &= np.asarray(column.is_null())
    for column, name in zip(table.columns, header, strict=True):
        if not (is_text(column) and (left := blank | repeat).any()):
            continue
        cells = trimmed(column if left.all() else column.filter(left))
        blank[left] &= np.asarray(pc.equal(cells, ""))
        repeat[left] &= np.asarray(pc.equal(cells, name))
    return np.asarray(blank | repeat)


def _notes(grid: Grid, places: pd.Index, width: int) -> Bools:
    """Which of the rows at `places` are units under the header, or notes at the end."""
    notes, tail = np.zeros(len(grid.cells), bool), places[-HEAD_ROWS:].to_numpy()
    rows = [[cell for cell in row if cell] for row in grid.rows(tail)]
    firsts, lone = pa.array([row[0] for row in rows]), np.array([len(row) == 1 for row in rows])
    if width > 2 and not lone.all():
        notes[places[0]] = matches(pa.array(grid.rows(places[:1])[0]), _UNIT).all()
    else:  # a row with one cell may well be a record, unless it is prose or is set apart
        set_apart = lone & (np.diff(tail, prepend=tail[0]) > 1) & (width > 1)
        prose = matches(firsts, _PROSE) | set_apart
        lone &= np.logical_or.accumulate(prose & lone) & (prose.mean() < 0.5) & ~prose[~lone].any()
        lone &= prose if width == 1 else True
    marked = matches(firsts, _NOTE)
    notes[tail[np.logical_and.accumulate((lone | (marked & ~marked[0]))[::-1])[::-1]]] = True
    return notes
