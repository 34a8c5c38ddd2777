"""Text whose cells are split by a comma, a semicolon, a tab or a bar."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd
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
_CONTROL = re.compile("[\0-\x08\x0e-\x19]")
_NOT_A_TABLE = re.compile(
    r'%PDF-|PK\x03|[^\r\n]*\0[^\0\r\n]|\s*(?:\[?\s*\{\s*"|\[\s*\[|\{\\rtf|<[?!]|<(?i:html|table|stata))'
)
_END = "\x03"  # an added last line, which ends in a cell of its own unless a quote is left open


@dataclass(frozen=True)
class _Text:
    """A file's text as UTF-8, and how it was written."""

    content: bytes
    delimiter: str
    quoting: bool
    widths: list[int]  # of its first rows


def grid(path: Path, options: Options) -> Grid:
    """The cells of a delimited file, compressed or not."""
    if not (content := sources.content(path)):
        return Grid.of([], None)
    content, encoding = _as_utf8(path, content, options.encoding)
    found = split(path, content, options)[0]
    if not (options.encoding or encoding.startswith("utf")):
        log.warning("Read %s as %s. If its text looks wrong, give --encoding.", path.name, encoding)
    return found


def split(path: Path, content: bytes, options: Options) -> tuple[Grid, str]:
    """The cells in all or the first of a file's lines of UTF-8, and its delimiter."""
    text = _text(path, content, options)
    with sources.opening(path, csv.Error):
        found = _split(text)
    if b'"' in text.content:
        _check_quotes(path, text, found)
    decimal = "." if text.delimiter == "," else None
    return Grid(found.cells[:-1], found.widths[:-1], decimal), text.delimiter


def write_copy(
    source: Path, target: Path, cells: Mapping[int, pd.Series], options: Options
) -> None:
    """Copy a file with new `cells`, by column and row. Every other character stays as it is."""
    written = sources.content(source)
    content, encoding = _as_utf8(source, written, options.encoding)
    text = _text(source, content, options)
    delimiter = re.escape(text.delimiter)
    field = ('(?:[ \ufeff]*"(?:[^"]|"")*+")?' if text.quoting else "") + f"[^{delimiter}\r\n]*+"
    line = f"({field}(?:{delimiter}{field})*+)(\r\n?|\n|\\Z)"
    lines = re.findall(line, written.decode(encoding, "replace"))  # with its byte-order mark
    fields, rows = re.compile(f"{delimiter}({field})"), {}
    for place, new in cells.items():
        for row, cell in new.fillna("").items():
            if row not in rows:
                rows[row] = fields.findall(text.delimiter + lines[row][0])
            needs_quotes = text.quoting and re.search(f'["\r\n{delimiter}]', cell)
            rows[row][place] = '"' + cell.replace('"', '""') + '"' if needs_quotes else cell
    for row, parts in rows.items():
        lines[row] = text.delimiter.join(parts) or '""', lines[row][1]
    try:
        content = "".join(line + end for line, end in lines).encode(encoding)
    except UnicodeEncodeError as error:
        raise InputError(
            f"{error.object[error.start]!r} cannot be written in {encoding}, the encoding "
            f"of {source.name!r}. Save that file as UTF-8."
        ) from error
    sources.write(target, content)


def _text(path: Path, content: bytes, options: Options) -> _Text:
    content = content.removeprefix(codecs.BOM_UTF8)
    head = content[:_HEAD_BYTES].decode(errors="ignore")
    if _NOT_A_TABLE.match(head) or len(_CONTROL.findall(head[:1000].rstrip("\0"))) > 4:
        raise InputError(
            f"{path.name!r} is not a table as text. rarecast reads CSV and TSV (also as .gz, .bz2, "
            ".xz, .zst or .zip), Excel and .ods workbooks, Parquet, Stata (.dta) and SPSS (.sav). "
            f"Convert it, give it its true extension, or give {settle('encoding', 'NAME')}."
        )
    head = "".join(islice(io.StringIO(head, newline=None), HEAD_ROWS))
    delimiter = options.delimiter or _delimiter(head)
    # Many programs write tab-separated text with no quoting at all.
    quoting = delimiter != "\t" or b'"' not in content or _is_well_quoted(content, "\t")
    with sources.opening(path, csv.Error):
        widths = [len(row) for row in _rows(io.StringIO(head), delimiter, quoting) if row]
    return _Text(content, delimiter, quoting, widths or [1])


def _as_utf8(path: Path, content: bytes, encoding: str | None) -> tuple[bytes, str]:
    """A file's text and its encoding: the one that was named, or else one of the usual ones."""
    if encoding:
        try:
            return content.decode(encoding).encode(errors="replace"), encoding
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{path.name!r} is not {encoding} text. Correct {settle('encoding', 'NAME')}."
            ) from error
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return str(decoded.unicode_markup).encode(errors="replace"), str(decoded.original_encoding)


def _is_well_quoted(content: bytes, delimiter: str) -> bool:
    """Whether each quote that opens a cell closes at the cell's end, having swallowed no rows."""
    mark = rf"\x{{{ord(delimiter):x}}}"
    inside = r'(?:[^"\t]|"")*|(?:[^"\r\n]|"")*' if delimiter == "\t" else '(?:[^"]|"")*'
    cell = rf'(?: *"(?:{inside})" *|(?: *[^ "\r\n{mark}][^\r\n{mark}]*| *))'
    whole = pa.array([content], pa.large_binary())
    return bool(pc.match_substring_regex(whole, rf"^{cell}(?:[\r\n{mark}]{cell})*$")[0].as_py())


def _check_quotes(path: Path, text: _Text, found: Grid) -> None:
    """Refuse a quote that is left open, whether to the end or to a stray quote further down."""
    if found.rows([len(found.cells) - 1])[0][0] == _END:
        one_line_a_row = len(found.cells) >= text.content.count(b"\n") + 2
        if one_line_a_row or not text.quoting or _is_well_quoted(text.content, text.delimiter):
            return
    for column in found.cells.columns:
        if (row := pc.index(pc.match_substring(column, "\n"), True).as_py()) >= 0:
            opened = column[row].as_py().splitlines()[0]
            raise InputError(
                f"{path.name!r}, line {row + 1}: the quote before {quoted(opened)} is never "
                "closed at the end of a cell. Close it or remove it."
            )


def _delimiter(head: str) -> str:
    present = [mark for mark in ",;\t|" if mark in head]
    if present in ([], [","]):  # nothing to choose, which spares a slow import
        return ","
    from clevercsv import Detector

    dialect = Detector().detect(head.replace("\0", ""), delimiters=present)
    return (dialect and dialect.delimiter) or ","


def _rows(lines: Iterable[str], delimiter: str, quoting: bool) -> Iterator[list[str]]:
    quote = '"' if quoting else None
    return csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True)


def _split(text: _Text) -> Grid:
    """Arrow splits the rows that have the usual width, and hands the others back."""
    content, delimiter = text.content, text.delimiter
    width, widest = mode(text.widths), max(text.widths)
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
            quote_char=text.quoting and '"',
            newlines_in_values=b'"' in content,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    # Arrow takes a quote after a space as text.
    if text.quoting and b'"' in content and f'{delimiter} "'.encode() in content:
        unquoted = [pc.replace_substring_regex(c, '^ +"(.*)" *$', r"\1") for c in cells.columns]
        cells = pa.table(unquoted, names=names)
    widths = np.full(len(cells) + len(others), width)
    if others:
        rows = [next(_rows([line], delimiter, text.quoting)) for line in others.values()]
        odd = Grid.of([[*row[:widest], " ".join(row[widest:])][: len(row)] for row in rows], None)
        widths[list(others)] = odd.widths
        places = np.concatenate([np.delete(np.arange(len(widths)), list(others)), list(others)])
        cells = pa.concat_tables([cells, odd.cells], promote_options="default")
        cells = cells.take(np.argsort(places, kind="stable"))
    return Grid(cells, widths, None)
