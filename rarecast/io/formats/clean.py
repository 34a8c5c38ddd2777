"""Delimited files as programs write them, which Arrow can type in one pass on every core."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rarecast.io import layout, sources
from rarecast.io.distinct import has_bytes, is_text, matches
from rarecast.io.formats import delimited
from rarecast.io.numbers import SURE_POINT
from rarecast.io.options import Options, Role
from rarecast.models.errors import InputError

_SMALL_BYTES, _HEAD_BYTES = 2**20, 2**15  # the types of a larger file are judged by its head
_GAPS = ["", "NA"]


def grid(
    path: Path, roles: Mapping[str, Role], options: Options, *, infer: bool
) -> tuple[layout.Grid, list[str]] | None:
    """A file's typed cells and its header, or None if anything in it needs a closer reading."""
    if sources.is_compressed(path) or options.encoding or options.decimal == ",":
        return None
    try:
        if not path.is_file() or (size := path.stat().st_size) > sources.MAX_TEXT_BYTES:
            return None
        with path.open("rb") as file:
            start = file.read(_HEAD_BYTES if size > _SMALL_BYTES else size) + file.readline(
                _HEAD_BYTES
            )
        head, delimiter = delimited.split(path, start, options)
        if layout.find_header(head, roles)[0]:
            return None
        # Parsing is quicker with no quotes to look for, and `_is_sound` finds any that come later.
        quote = delimiter != "\t" and b'"' in start.partition(b"\n")[2] and '"'
        (header,) = head.rows([0])
        kinds = {
            place: _kind(head.cells[place][1:], roles.get(name, "infer" if infer else "verbatim"))
            for place, name in zip(
                head.cells.column_names, layout.column_names(header, roles, roles), strict=True
            )
        }
        cells = pyarrow.csv.read_csv(
            pa.OSFile(str(path)),
            pyarrow.csv.ReadOptions(column_names=list(kinds), skip_rows=1),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, quote_char=quote, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=kinds, null_values=_GAPS),
        )
        if not all(header) or not all(map(_is_sound, cells.columns)):
            return None
    except (OSError, ValueError, pa.ArrowException, InputError):
        return None
    # An empty row holds the header's place, so that rows keep their numbers.
    cells = pa.concat_tables([cells.slice(0, 1).take(pa.nulls(1, pa.int8())), cells])
    widths = np.broadcast_to(np.int32(len(header)), len(cells))
    decimal = "." if pa.float64() in kinds.values() else head.decimal
    return layout.Grid(cells, widths, decimal), header


def _kind(texts: pa.ChunkedArray, role: str) -> pa.DataType:
    """The type that a column's first rows suggest, where Arrow would read it as the reader does."""
    texts = texts.filter(pc.invert(pc.is_in(texts, pa.array(_GAPS, texts.type))))
    if len(texts) and role in ("times", "infer"):
        for zone, form in (None, r"(?:[ T][\d:.]+)?"), ("UTC", r"[ T][\d:.]+Z"):
            if matches(texts, rf"\d{{4}}-\d\d-\d\d{form}").all():
                return pa.timestamp("us", zone)
    if len(texts) and role in ("numbers", "either", "infer"):
        if (
            matches(texts, r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:e[-+]?\d+)?").all()
            and matches(texts, SURE_POINT).any()
        ):
            return pa.float64()
        if role != "infer" and matches(texts, r"-?\d+").all():  # unnamed, they may be codes
            return pa.int64()
    return pa.large_string()


def _is_sound(column: pa.ChunkedArray) -> bool:
    """Whether no number is infinite, and no text has a sign of a stray quote."""
    if is_text(column):
        return not has_bytes(column, b"\0\x1f", b'"')
    return column.type != pa.float64() or not pc.any(pc.is_inf(column)).as_py()
