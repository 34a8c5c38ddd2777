"""Where the table lies in a grid: its header, its records, and the rows that are neither."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecast.inference.progress import log
from rarecast.io.distinct import matches, quoted, trimmed
from rarecast.io.options import Role, settle
from rarecast.io.sources import HEAD_ROWS, Grid
from rarecast.models.arrays import Bools, Ints
from rarecast.models.errors import InputError, bad_row, unknown

_TOTAL = r" *(?:(?:grand |sub-? ?)?totals?|sum|summe|gesamt|totaal|totale):? *"
_UNIT = r"[-=_]*|\([^\d].*\)|\[[^\d].*\]"


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_header(grid: Grid, wanted: Collection[str]) -> tuple[int, int]:
    """The header's position, and how many of the `wanted` names it has.

    It is the first row with the most of those names. Where none has any, it is the first row
    that fills the most of the columns in use; the first column is left out, as titles fill it.
    """
    head = [trimmed(row.values).to_pylist() for row in grid.rows[:HEAD_ROWS]]
    if not any(map(any, head)):
        return 0, -1
    names = {_folded(name) for name in wanted}
    found = [len(names.intersection(map(_folded, row))) for row in head]
    if max(found):
        return int(np.argmax(found)), max(found)
    filled = np.zeros((len(head), max(map(len, head))), bool)
    for position, row in enumerate(head):
        filled[position, : len(row)] = [bool(cell) for cell in row]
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
    wanted: Collection[str],
    optional: Collection[str],
    totals: str | None,
) -> pa.Table:
    """The rows below the header, less blank rows, repeats of the header and unused columns."""
    header = trimmed(grid.rows[header_at].values).to_pylist()
    names = column_names(header, wanted, optional)
    body = grid.rows[header_at + 1 :]
    parts = [_split(chunk, header, names) for chunk in body.chunks or [body.combine_chunks()]]
    table = pa.concat_tables(part.table for part in parts)
    n_filled = np.concatenate([part.n_filled for part in parts])
    kept = n_filled > 0

    def refuse(bad: Bools, problem: str) -> None:
        if bad.any():
            row = int(np.argmax(bad))
            shown = quoted(", ".join(body[row].as_py()))
            raise InputError(f"Line {header_at + row + 2}, {shown}, {problem}")

    table = table.drop_columns(
        [
            name
            for name, saved in zip(names, header, strict=True)
            if not saved and not pc.max(pc.binary_length(table[name])).as_py()
        ]
    )
    if table.num_columns > 2 and totals != "keep" and (n_filled > 1).any():
        note = kept & (np.arange(len(body)) > np.flatnonzero(n_filled > 1)[-1])
        note[0] = kept[0] and matches(trimmed(body[0].values), _UNIT).all()
        if totals is None:
            mend = settle("totals", "drop", "keep")
            refuse(note, f"looks like a total, a note or units. Remove it, or give {mend}.")
        kept &= ~note
    refuse(
        kept & np.concatenate([part.misfit for part in parts]),
        f"does not have the header's {_width(header)} fields. Complete it, quote any value that "
        f"holds the delimiter, or give {settle('delimiter', 'CHARACTER')}.",
    )
    # Such a row may also be a record whose every value is missing.
    hollow = (n_filled == 0) & (pc.list_value_length(body).to_numpy() > 1)
    if n_hollow := int(hollow[: np.flatnonzero(kept).max(initial=0)].sum()):
        log.warning("Rows skipped for being empty or repeating the header: %d.", n_hollow)
    n_kept = int(kept.sum())
    return table[:n_kept] if kept[:n_kept].all() else table.filter(kept)


class _Part(NamedTuple):
    """Some rows as columns. A repeat of the header counts as a row with no cell filled."""

    table: pa.Table
    n_filled: Ints
    misfit: Bools


def _width(header: Sequence[str]) -> int:
    return max(place for place, name in enumerate(header, 1) if name)


def _split(rows: pa.LargeListArray, header: Sequence[str], names: Sequence[str]) -> _Part:
    cells = pa.concat_arrays([trimmed(rows.flatten()), pa.array([""], pa.large_string())])
    offsets = rows.offsets.to_numpy() - rows.offsets[0].as_py()
    starts, widths = offsets[:-1], np.diff(offsets)
    filled_before = np.concatenate([[0], np.cumsum(pc.binary_length(cells).to_numpy() > 0)])
    n_filled = np.diff(filled_before[offsets])
    n_placed = filled_before[starts + np.minimum(widths, len(header))] - filled_before[starts]

    columns, is_header = [], np.ones(len(rows), bool)
    for place, name in enumerate(header):
        columns.append(cells.take(np.where(place < widths, starts + place, len(cells) - 1)))
        is_header &= np.asarray(pc.equal(columns[-1], name))
    misfit = (n_placed < n_filled) | (widths < _width(header))
    return _Part(pa.table(columns, names=names), np.where(is_header, 0, n_filled), misfit)


def without_totals(table: pa.Table, roles: Mapping[str, Role], totals: str | None) -> pa.Table:
    """Refuse or drop the rows that a named column, or the last row's first cell, calls a total."""
    if totals == "keep" or not len(table):
        return table
    is_total = np.zeros(len(table), bool)
    for place, name in enumerate(table.column_names):
        column = table[name]
        if place and name not in roles:
            continue
        if not (pa.types.is_large_string(column.type) or pa.types.is_string(column.type)):
            continue
        texts = pc.unique(column).drop_null()
        found = np.array(pc.is_in(column, texts.filter(matches(texts, _TOTAL))))
        if roles and name not in roles:
            found[:-1] = False
        if found.any() and totals is None:
            row = int(np.argmax(found))
            raise bad_row(
                name,
                row,
                f"{column[row].as_py()!r} looks like a total row, not a record. Remove it, or "
                f"give {settle('totals', 'drop', 'keep')}.",
            )
        is_total |= found
    return table.filter(~is_total) if is_total.any() else table
