"""Text whose cells are split by a comma, a semicolon, a tab or a bar."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rarecast.inference.progress import log
from rarecast.io import sources
from rarecast.io.distinct import quoted
from rarecast.io.layout import HEAD_ROWS, Grid
from rarecast.io.options import Options, settle
from rarecast.models.errors import InputError

_HEAD_BYTES = 2**17
_END = "\x03"  # an added last line, which ends in a cell of its own unless a quote is left open


def grid(path: Path, options: Options) -> Grid:
    """The cells of a delimited file, compressed or not."""
    content = _as_utf8(path, options.encoding).removeprefix(codecs.BOM_UTF8)
    head = content[:_HEAD_BYTES].decode(errors="ignore")
    if "\0" in re.split("[\r\n]", head)[0].rstrip("\0"):
        raise InputError(
            f"{path.name!r} is not text in a usual encoding. Give it its true extension, such as "
            f".xlsx, .parquet or .gz, or give {settle('encoding', 'NAME')}."
        )
    head = "".join(islice(io.StringIO(head, newline=None), HEAD_ROWS))
    delimiter = options.delimiter or _delimiter(head)
    with sources.opening(path, csv.Error):
        widths = [len(row) for row in _rows(io.StringIO(head), delimiter) if row] or [1]
        found = _split(content, delimiter, mode(widths), max(widths))
    if (last := found.rows([len(found.cells) - 1])[0])[0] != _END:
        opened = next(cell for cell in reversed(last) if _END in cell).partition("\n")[0]
        raise InputError(
            f"{path.name!r}, line {len(found.cells)}: the quote before {quoted(opened)} is never "
            "closed. Close it or remove it."
        )
    return Grid(found.cells[:-1], found.widths[:-1], "." if delimiter == "," else None)


def _as_utf8(path: Path, encoding: str | None) -> bytes:
    """A file's text, read in the encoding that was named or else in one of the usual ones."""
    content = sources.content(path)
    if encoding:
        try:
            return content.decode(encoding).encode(errors="replace")
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{path.name!r} is not {encoding} text. Correct {settle('encoding', 'NAME')}."
            ) from error
    if content.isascii():
        return content
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    found = decoded.original_encoding or "an unknown encoding"
    if not found.startswith("utf"):
        log.warning("Read %s as %s. If its text looks wrong, give --encoding.", path.name, found)
    return (decoded.unicode_markup or "").encode(errors="replace")


def _delimiter(head: str) -> str:
    present = [mark for mark in ",;\t|" if mark in head]
    if present in ([], [","]):  # nothing to choose, which spares a slow import
        return ","
    from clevercsv import Detector

    dialect = Detector().detect(head.replace("\0", ""), delimiters=present)
    return (dialect and dialect.delimiter) or ","


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _split(content: bytes, delimiter: str, width: int, widest: int) -> Grid:
    """Arrow splits the rows that have the usual `width`, and hands the others back."""
    if not delimiter.isascii():
        content, delimiter = content.replace(delimiter.encode(), b"\x1f"), "\x1f"
    names, others = [str(place) for place in range(width)], {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        others[row.number - 1] = row.text
        return "skip"

    cells = pyarrow.csv.read_csv(
        pa.BufferReader(content + f"\n{_END}{delimiter * (width - 1)}".encode()),
        # Rows are numbered only on one thread.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**22),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
        ),
    )
    if b'"' in content and b' "' in content:  # Arrow takes a quote after a space as text
        unquoted = [pc.replace_substring_regex(c, '^ +"(.*)" *$', r"\1") for c in cells.columns]
        cells = pa.table(unquoted, names=names)
    widths = np.full(len(cells) + len(others), width)
    if others:
        rows = [next(_rows([text], delimiter)) for text in others.values()]
        odd = Grid.of([[*row[:widest], " ".join(row[widest:])][: len(row)] for row in rows], None)
        widths[list(others)] = odd.widths
        places = np.concatenate([np.delete(np.arange(len(widths)), list(others)), list(others)])
        cells = pa.concat_tables([cells, odd.cells], promote_options="default")
        cells = cells.take(np.argsort(places, kind="stable"))
    return Grid(cells, widths, None)
