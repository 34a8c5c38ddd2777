"""Tables and summaries on disk."""

import json
from collections.abc import Iterable, Mapping
from itertools import batched
from pathlib import Path
from typing import cast

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

import rarecast
from rarecast.inference.formats.parts import write_parts
from rarecast.inference.samplers.chains import cores, in_threads
from rarecast.io.distinct import matches
from rarecast.io.labels import spell
from rarecast.models.partitions import Partitions, present
from rarecast.workflows.options import Files

SCHEMA_VERSION = 1

_ROWS_AT_ONCE = 20_000
_FORMULA = r"(?s)(?:\s*[-=+@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}]|[\t\r]).*"
_HARMLESS = r"-|[-+][\d.,]+(?:e[-+]?\d+)?"


def table_name(stem: str, files: Files, in_pieces: bool) -> str:
    """The name of an output with a row for each of the input's. A folder's ends in a slash."""
    as_parts = in_pieces and files.format != "csv"
    return f"{stem}.parquet/" if as_parts else f"{stem}.{files.format or 'csv'}"


def write_frames[N](
    made: Partitions[tuple[pd.DataFrame, N]] | Partitions[tuple[pd.DataFrame, N] | None],
    folder: Path,
    name: str,
) -> list[N]:
    """Write the partitions' frames as the output `name`, and return the notes beside them."""
    path, parts = folder / name, cast("Partitions[tuple[pd.DataFrame, N] | None]", made)
    if name.endswith("/"):
        return write_parts(parts, path)
    if len(parts) == 1:
        ((frame, note),) = present(parts)
        write_table(path, frame)
        return [note]
    from pyarrow import parquet

    notes = write_parts(parts, scratch := path.with_suffix(".parts"))
    _write_csv(path, (parquet.ParquetFile(part).read() for part in sorted(scratch.iterdir())))
    return notes


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write Parquet exactly, or CSV that a spreadsheet can open safely."""
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    if path.suffix != ".parquet":
        _write_csv(path, [table])
        return
    from pyarrow import parquet

    with path.open("wb") as file:
        parquet.write_table(table, file)


def _write_csv(path: Path, tables: Iterable[pa.Table]) -> None:
    """Spelling the numbers is most of the work, so each core spells some of the rows."""
    with path.open("wb") as file:
        for table in map(for_spreadsheets, tables):
            if not file.tell():
                csv.write_csv(table[:0], file)
            for batches in batched(table.to_batches(_ROWS_AT_ONCE), cores()):
                file.writelines(in_threads(_lines, batches))


def _lines(rows: pa.RecordBatch) -> pa.Buffer:
    csv.write_csv(rows, text := pa.BufferOutputStream(), csv.WriteOptions(include_header=False))
    return text.getvalue()


def for_spreadsheets(table: pa.Table) -> pa.Table:
    """A table whose times are no finer than they need be, and whose text cannot run as formulas."""
    names = _neutralised(pa.array(table.column_names, pa.large_string())).to_pylist()
    return pa.table([_plain(column.combine_chunks()) for column in table.columns], names=names)


def _plain(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.dictionary_decode())
    if pa.types.is_timestamp(kind):
        coarser = [pa.timestamp("s", kind.tz)] if kind.tz else [pa.date32(), pa.timestamp("s")]
        for form in coarser:
            if (rounded := column.cast(form, safe=False)).cast(kind).equals(column):
                return rounded
        return column
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return column
    return pc.if_else(column.is_valid(), _neutralised(spell(column).fill_null("")), None)


def _neutralised(texts: pa.Array) -> pa.Array:
    """With an apostrophe before each text that a spreadsheet would run. Numbers stay numbers."""
    formulas = matches(texts, _FORMULA)
    if not formulas.any():
        return texts
    formulas &= ~matches(texts, _HARMLESS)
    return pc.if_else(formulas, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def write_summary(path: Path, summary: Mapping[str, object]) -> None:
    """Write strict JSON, in which a figure that is undefined is null."""
    whole = {"schema_version": SCHEMA_VERSION, "rarecast_version": rarecast.__version__, **summary}
    loose = json.dumps(whole, default=lambda number: number.tolist())
    strict = json.loads(loose, parse_constant=lambda _: None)
    path.write_text(json.dumps(strict, indent=2, ensure_ascii=False) + "\n", "utf-8", "replace")
