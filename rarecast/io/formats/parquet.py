"""Parquet, whose columns state their types."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # without it, periods arrive as bare integers
import pyarrow as pa

from rarecast.io import layout, sources
from rarecast.io.labels import spell

INT96_UNIT = "us"
"""Old writers' timestamps overflow after 2262 in Arrow's own choice, the nanosecond."""


def read(
    path: Path, wanted: Collection[str], optional: Collection[str], *, whole: bool
) -> pa.Table:
    """All of a file's columns if `whole`, or else only the `wanted` ones."""
    from pyarrow.parquet import ParquetFile

    with sources.opening(path, UnicodeError), path.open("rb") as file:
        reader = ParquetFile(file, coerce_int96_timestamp_unit=INT96_UNIT)
        saved = reader.schema_arrow.names
        names = layout.column_names(saved, wanted, optional)
        named = [old for old, new in zip(saved, names, strict=True) if new in wanted]
        table = plain_table(reader.read(None if whole else named), wanted, optional)
        table.validate(full=True)
        return table


def plain_table(table: pa.Table, wanted: Collection[str], optional: Collection[str]) -> pa.Table:
    """A typed table with its names as `wanted`, and its columns in types that pandas has."""
    names = layout.column_names(table.column_names, wanted, optional)
    return pa.table([_plain(column) for column in table.columns], names=names)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return column if kind.ordered else _plain(column.cast(kind.value_type))
    if pa.types.is_string_view(kind):
        return column.cast(pa.large_string())
    if not isinstance(kind, pa.BaseExtensionType) or kind.extension_name == "pandas.period":
        return column
    if kind.extension_name == "pandas.interval":
        bands = pd.Categorical(column.to_pandas(), ordered=True)
        return pa.chunked_array([pa.array(bands.rename_categories(str))])
    return pa.chunked_array([[None if v is None else str(v) for v in column.to_pylist()]], "string")


def write_copy(source: Path, target: Path, cells: Mapping[int, pd.Series]) -> None:
    """Copy a file with new `cells`, by column and row. A column given new text becomes text."""
    from pyarrow import parquet

    table = parquet.ParquetFile(source, coerce_int96_timestamp_unit=INT96_UNIT).read()
    described = table.schema.pandas_metadata
    for place, new in cells.items():
        field, column, rows = table.field(place), table.column(place), np.arange(len(table))
        if (texts := new.dropna()).size:
            rows[texts.index] = len(table) + np.arange(len(texts))
            old = spell(column.combine_chunks())
            column = pa.chunked_array([old, pa.array(texts.array, old.type)])
            field = pa.field(field.name, old.type)
            for entry in described["columns"] if described else ():
                if entry["field_name"] == field.name:
                    entry.update(pandas_type="unicode", numpy_type="object", metadata=None)
        rows[new.index[new.isna()]] = -1
        column = column.take(pa.array(rows, mask=rows < 0))
        table = table.set_column(place, field.with_nullable(True), column)
    if described:
        table = table.replace_schema_metadata(
            {**table.schema.metadata, b"pandas": json.dumps(described)}
        )
    parquet.write_table(table, target)
