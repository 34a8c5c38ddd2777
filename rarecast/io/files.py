"""From a path to a table of records, whatever the format."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import pyarrow as pa

from rarecast.io import layout, sources
from rarecast.io.columns import Reading, convert
from rarecast.io.formats import delimited
from rarecast.io.options import Options, Others, Role, settle
from rarecast.models.errors import InputError


def read_file(
    path: Path,
    roles: Mapping[str, Role],
    options: Options,
    *,
    optional: Collection[str] = (),
    known: Mapping[str, Iterable[str]] | None = None,
    others: Others = "keep",
) -> Reading:
    """Read a whole file, which may lack the `optional` columns. `convert` explains the rest."""
    if path.suffix.lower() in sources.PARQUET_SUFFIXES:
        table, decimal = _parquet(path, roles, optional, whole=others != "drop"), None
        others = "keep" if others == "infer" else others  # Parquet states its types
    else:
        grid = _grid(path, roles, options)
        header_at, found = layout.find_header(grid, roles)
        if found < 0:
            raise InputError(f"{path.name!r} is empty. Export it again.")
        table = layout.records(grid, header_at, roles, optional, options.totals)
        decimal = grid.decimal
    table = layout.without_totals(table, roles, options.totals)
    if not len(table):
        raise InputError(f"{path.name!r} has a header but no rows. Export it again.")
    return convert(table, roles, options, usual_decimal=decimal, known=known, others=others)


def plain_table(table: pa.Table, wanted: Collection[str], optional: Collection[str]) -> pa.Table:
    """A Parquet table, or a batch of one, with its names as wanted and its categories spelt out."""
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, names=layout.column_names(table.column_names, wanted, optional))


def _parquet(
    path: Path, wanted: Collection[str], optional: Collection[str], *, whole: bool
) -> pa.Table:
    """A Parquet file: all its columns if `whole`, else only the `wanted` ones."""
    from pyarrow import parquet

    with sources.opening(path, UnicodeError), path.open("rb") as file:
        reader = parquet.ParquetFile(file)
        saved = reader.schema_arrow.names
        names = layout.column_names(saved, wanted, optional)
        named = [old for old, new in zip(saved, names, strict=True) if new in wanted]
        return plain_table(reader.read(None if whole else named), wanted, optional)


def _grid(path: Path, wanted: Collection[str], options: Options) -> layout.Grid:
    """A text file's rows, or those of the one sheet that best fits the `wanted` columns."""
    if path.suffix.lower() not in sources.WORKBOOK_SUFFIXES:
        return delimited.grid(path, options)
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
    return grids[best[0]]
