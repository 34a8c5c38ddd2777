"""Files in, rows of cells out. Libraries do the decoding, the dialect and the formats."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from rarecast.inference.progress import log
from rarecast.io.distinct import quoted
from rarecast.io.labels import cell_text
from rarecast.io.options import Options, settle
from rarecast.models.errors import InputError, choose

MAX_TEXT_BYTES = 2**30
MAX_SHEET_CELLS = 50_000_000
HEAD_ROWS = 100
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_ROW = pa.large_list(pa.large_string())
_BATCH_ROWS = 512
_BATCHES_A_CHUNK = 64
_BLOCK_BYTES = 2**22
_SNIFFED_CHARACTERS = 50_000
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>(?!</c>)')
_DAMAGED_ARCHIVE = zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError


@dataclass(frozen=True)
class Grid:
    """A sheet or a text file as rows of text, before any row is known to be the header.

    `decimal` is the decimal mark that the format implies, if it implies one.
    """

    rows: pa.ChunkedArray
    decimal: str | None


@contextmanager
def opening(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Report a file that is absent, unreadable or damaged as bad input."""
    name = repr(str(path))
    try:
        if not path.exists() or path.is_dir():
            raise InputError(f"There is no file at {name}. Check the path.")
        yield
    except (OSError, EOFError, pa.ArrowException, *faults) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{name} cannot be read ({cause}). Check that it is whole, and is what its name says."
        ) from error


def text_grid(path: Path, options: Options) -> Grid:
    """The rows of a delimited file, compressed or not."""
    from clevercsv import Detector

    content = _text(path, options.encoding).encode(errors="replace")
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig")
    head = list(islice(lines, HEAD_ROWS))
    if head and "\0" in head[0].rstrip("\0\n"):
        raise InputError(
            f"{path.name!r} is not text in a usual encoding. Give it its true extension, such as "
            f".xlsx, .parquet or .gz, or give {settle('encoding', 'NAME')}."
        )
    sample = "".join(head)[:_SNIFFED_CHARACTERS].replace("\0", "")
    dialect = Detector().detect(sample, delimiters=list(",;\t|"))
    delimiter = options.delimiter or (dialect and dialect.delimiter) or ","
    # The added line reads as an empty row unless an open quote swallows it.
    reader = csv.reader(chain(head, lines, ["\n"]), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = _as_rows(reader)
    except csv.Error as error:
        raise InputError(
            f"{path.name!r}, line {reader.line_num}: {error}. Look above it for an unclosed quote."
        ) from error
    if unclosed := rows[-1].as_py():
        raise InputError(
            f"{path.name!r}, line {len(rows)}: the quote before {quoted(unclosed[-1])} is never "
            "closed. Close it or remove it."
        )
    return Grid(rows, "." if delimiter == "," else None)


def _text(path: Path, encoding: str | None) -> str:
    """A file's text, in the encoding that was named or else in one of the usual ones."""
    if encoding:
        try:
            return _content(path).decode(encoding)
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{path.name!r} is not {encoding} text. Correct {settle('encoding', 'NAME')}."
            ) from error
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(_content(path), user_encodings=["utf-8", "windows-1252"])
    found = decoded.original_encoding or "an unknown encoding"
    if not found.startswith("utf"):
        log.warning("Read %s as %s. If its text looks wrong, give --encoding.", path.name, found)
    return decoded.unicode_markup or ""


def sheet_grids(path: Path, options: Options) -> dict[str, Grid]:
    """The rows of each sheet of a workbook, or of the one that `options` names."""
    from python_calamine import CalamineError, CalamineWorkbook

    grids = {}
    with opening(path, CalamineError, *_DAMAGED_ARCHIVE), path.open("rb") as file:
        if zipfile.is_zipfile(path):
            _check_size(path)
        book = CalamineWorkbook.from_filelike(file)
        names = book.sheet_names
        for name in [choose("sheet", options.sheet, names)] if options.sheet else names:
            cells = _cells(book.get_sheet_by_name(name))
            # Numeric cells are spelt with the mark that the text cells are said to have.
            mark = options.decimal or "."
            grids[name] = Grid(_as_rows([_spelt(c, mark) for c in row] for row in cells), mark)
    return grids


def _check_size(path: Path) -> None:
    """Refuse a workbook that would not fit in memory.

    Calamine holds a sheet as a full rectangle, and aborts the process if it cannot allocate one.
    """
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_TEXT_BYTES:
            raise _too_much_text(path)
        for name in archive.namelist():
            if not name.startswith("xl/worksheets/"):
                continue
            letters, rows = {b"A"}, 0
            with archive.open(name) as sheet:
                while block := sheet.read(_BLOCK_BYTES):
                    cells = _FILLED_CELL.findall(block)
                    letters.update(column for column, _ in cells)
                    rows = int(cells[-1][1]) if cells else rows
            last = max(letters, key=lambda column: (len(column), column))
            columns = sum((letter - 64) * 26**place for place, letter in enumerate(last[::-1]))
            if rows * columns > MAX_SHEET_CELLS:
                raise InputError(
                    f"A sheet of {path.name!r} reaches column {last.decode()} and row {rows:,}, "
                    f"past the limit of {MAX_SHEET_CELLS:,} cells. Delete any stray cell there, "
                    "or save the table as CSV."
                )


def _cells(sheet: Any) -> list[list[object]]:
    """A sheet's cells from A1. A cell merged over several rows holds for each of them."""
    cells: list[list[object]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in cells[top + 1 : bottom + 1]:
            row[left : left + 1] = cells[top][left : left + 1]
    return cells


def _spelt(cell: object, decimal: str) -> str:
    return cell_text(cell).replace(".", decimal) if isinstance(cell, float) else cell_text(cell)


def _as_rows(rows: Iterable[list[str]]) -> pa.ChunkedArray:
    # Batches are small so that their lists are freed before the garbage collector visits them.
    batches = (pa.array(batch, _ROW) for batch in batched(rows, _BATCH_ROWS))
    return pa.chunked_array(map(pa.concat_arrays, batched(batches, _BATCHES_A_CHUNK)), _ROW)


@contextmanager
def _only_member(path: Path) -> Iterator[Any]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise InputError(f"{path.name!r} holds {len(names)} files. Unpack it and name one.")
        with archive.open(names[0]) as member:
            yield member


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, "zstd"),
    ".zip": _only_member,
}


def _too_much_text(path: Path) -> InputError:
    return InputError(
        f"{path.name!r} holds more than {MAX_TEXT_BYTES:,} bytes of text, the most that is read "
        "at once. Convert it to Parquet, or split it."
    )


def _content(path: Path) -> bytes:
    opener = _OPENERS.get(path.suffix.lower(), partial(Path.open, mode="rb"))
    content = io.BytesIO()
    with opening(path, *_DAMAGED_ARCHIVE), opener(path) as file:
        while block := file.read(_BLOCK_BYTES):
            if max(content.tell() + len(block), path.stat().st_size) > MAX_TEXT_BYTES:
                raise _too_much_text(path)
            content.write(block)
    if not content.tell():
        raise InputError(f"{path.name!r} is empty. Export it again.")
    return content.getvalue()
