"""From a path to a table of records, whatever the format."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from rarecast.io import layout, sources
from rarecast.io.columns import Places, Reading, as_stored, convert
from rarecast.io.distinct import trimmed
from rarecast.io.formats import clean, delimited, labelled, parquet
from rarecast.io.layout import Records
from rarecast.io.options import Known, Options, Others, Role, settle
from rarecast.models.errors import InputError


def read_file(
    path: Path,
    roles: Mapping[str, Role],
    options: Options,
    *,
    optional: Collection[str] = (),
    known: Known = None,
    others: Others = "keep",
    rejecting: bool = False,
) -> Reading:
    """Read a whole file, which may lack the `optional` columns. `convert` explains the rest.

    With `rejecting`, a bad row goes to the reading's `rejects`, and the file may have no rows.
    """
    suffix, sheet, decimal = path.suffix.lower(), None, None
    if suffix in (*sources.PARQUET_SUFFIXES, *sources.LABELLED_SUFFIXES):
        if suffix in sources.PARQUET_SUFFIXES:
            table = parquet.read(path, roles, optional, whole=others != "drop" or rejecting)
        else:
            table = labelled.read(path, roles, optional)
        records = Records.of(table, rejecting=rejecting)
        others = "keep" if others == "infer" else others  # these formats state their types
    else:
        is_text = suffix not in sources.WORKBOOK_SUFFIXES and not rejecting
        if is_text and (typed := clean.grid(path, roles, options, infer=others == "infer")):
            (grid, header), header_at = typed, 0
        else:
            grid, sheet = _grid(path, roles, options)
            header_at, found = layout.find_header(grid, roles)
            if found < 0:
                raise InputError(f"{path.name!r} is empty. Export it again.")
            (header,) = grid.rows([header_at])
        names = layout.column_names(header, roles, optional)
        records = layout.records(grid, header_at, header, names, options.totals, rejecting)
        decimal, table = grid.decimal, records.table
        for place, name in enumerate(table.column_names):
            if roles.get(name) == "verbatim":
                table = table.set_column(place, name, trimmed(table[name]))
        records = replace(records, table=table)
    records = records.without_totals(roles, options.totals)
    if not (len(records.table) or rejecting):
        raise InputError(f"{path.name!r} has a header but no rows. Export it again.")
    reading = _typed(records, roles, options, decimal, known, others)
    places = None if rejecting else Places(records.rows, records.columns, sheet)
    return replace(reading, places=places)


def read_frame(
    frame: pd.DataFrame,
    roles: Mapping[str, Role],
    options: Options,
    *,
    optional: Collection[str] = (),
    others: Others = "keep",
    rejecting: bool = False,
) -> Reading:
    """Type the columns of a frame in memory as those of a file would be."""
    columns = []
    for _, values in frame.items():
        try:
            columns.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # values of several types
            columns.append(pa.array(values.astype("string")))
    table = pa.table(columns, names=list(map(str, frame.columns)))
    records = Records.of(parquet.plain_table(table, roles, optional), rejecting=rejecting)
    return _typed(records, roles, options, ".", None, others)


def _typed(
    records: Records,
    roles: Mapping[str, Role],
    options: Options,
    decimal: str | None,
    known: Known,
    others: Others,
) -> Reading:
    table, causes = records.table, records.causes
    reading = convert(
        table, roles, options, usual_decimal=decimal, known=known, others=others, causes=causes
    )
    if causes is None:
        return reading
    good = causes == ""
    written = pd.DataFrame({name: as_stored(table[name]) for name in table.column_names})
    rejects = written[~good].rename(columns={"cause": "cause_input"})
    return replace(
        reading,
        frame=reading.frame[good].reset_index(drop=True),
        written=written[good].reset_index(drop=True),
        rejects=rejects.assign(cause=np.asarray(causes[~good], str)).reset_index(drop=True),
    )


def _grid(path: Path, wanted: Collection[str], options: Options) -> tuple[layout.Grid, str | None]:
    """A text file's cells, or the cells and name of the sheet that best fits the columns."""
    if path.suffix.lower() not in sources.WORKBOOK_SUFFIXES:
        return delimited.grid(path, options), None
    from rarecast.io.formats import workbooks

    grids = workbooks.grids(path, options)
    found = {name: layout.find_header(grid, wanted)[1] for name, grid in grids.items()}
    if not found:
        raise InputError(f"{path.name!r} has no sheets. Export it again.")
    best = [name for name in found if found[name] == max(found.values())]
    if len(best) > 1 and (found[best[0]] > 0 or found[best[0]] == len(wanted)):
        raise InputError(
            f"The sheets {', '.join(map(repr, best))} could each be the one to read. Give "
            f"{settle('sheet', 'NAME')}."
        )
    return grids[best[0]], best[0]
