"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING
from xml.parsers import expat

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported

from rarecast.io import sources
from rarecast.io.labels import cell_text
from rarecast.io.layout import Grid
from rarecast.io.options import Options
from rarecast.models.errors import InputError, choose

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet  # type: ignore[import-untyped,unused-ignore]

type _Extent = tuple[int, int, int, str]  # rows, columns, filled cells, the last column's name

MAX_SHEET_CELLS = 50_000_000
_SMALL_SHEET, _CELLS_A_VALUE = 5_000_000, 100  # a larger and emptier sheet has a stray cell
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>(?!</c>)')


def grids(path: Path, options: Options) -> dict[str, Grid]:
    """The cells of each sheet, or of the one that `options` names."""
    with sources.opening(path, CalamineError, expat.ExpatError), path.open("rb") as file:
        if zipfile.is_zipfile(path):
            _check_size(path)
        book = CalamineWorkbook.from_filelike(file)
        names = book.sheet_names
        names = [choose("sheet", options.sheet, names)] if options.sheet else names
        return {name: _grid(book, name, options.decimal or ".") for name in names}


def _rows(book: CalamineWorkbook, name: str) -> Sequence[Sequence[object]]:
    """A sheet's cells from A1. A cell merged over several rows holds for each of them."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # Calamine reads no merges from OpenDocument
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        return sheet.to_python(skip_empty_area=False)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _grid(book: CalamineWorkbook, name: str, decimal: str) -> Grid:
    """A sheet as text, its numbers spelt with the mark that its text cells are said to have."""
    rows = [
        [cell_text(c).replace(".", decimal) if isinstance(c, float) else cell_text(c) for c in row]
        for row in _rows(book, name)
    ]
    return Grid.of(rows, decimal)


def write_copy(source: Path, target: Path, cells: Mapping[int, pd.Series], name: str) -> None:
    """Copy one sheet as .xlsx with new `cells`, by column and row. Formulas become their values."""
    import openpyxl  # type: ignore[import-untyped,unused-ignore]

    if source.suffix.lower() in (".xlsx", ".xlsm"):
        book = openpyxl.load_workbook(source, data_only=True, keep_links=False)
        for other in set(book.sheetnames) - {name}:
            del book[other]
        book.active, sheet = 0, book[name]
        sheet.sheet_state, sheet._pivots, sheet._charts = "visible", [], []  # these cache values
        book.defined_names.clear()
    else:
        book = openpyxl.Workbook()
        sheet = book.active
        sheet.title = name[:31]
        for row, values in enumerate(_rows(CalamineWorkbook.from_path(source), name)):
            for place, value in enumerate(values):
                _put(sheet, row, place, value)
    for merged in list(sheet.merged_cells.ranges):
        if merged.min_col - 1 in cells and merged.max_row > merged.min_row:
            sheet.unmerge_cells(merged.coord)
            for row in range(merged.min_row, merged.max_row):
                _put(sheet, row, merged.min_col - 1, merged.start_cell.value)
    for place, new in cells.items():
        for row, text in new.fillna("").items():
            _put(sheet, row, place, text)
    with target.open("wb") as file:
        book.save(file)


def _put(sheet: "Worksheet", row: int, place: int, value: object) -> None:
    cell = sheet.cell(row + 1, place + 1)
    cell.value, cell.comment = None if value == "" else value, None
    if value and isinstance(value, str):
        cell.data_type = "s"  # text that starts with = stays text


def _check_size(path: Path) -> None:
    """Refuse a workbook that would not fit in memory.

    Calamine holds a sheet as a full rectangle, and aborts the process if it cannot allocate one.
    """
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > sources.MAX_TEXT_BYTES:
            raise sources.too_much_text(path)
        for name in archive.namelist():
            if name.startswith("xl/worksheets/") or name == "content.xml":
                with archive.open(name) as part:
                    extents = _ods_extents(part) if name == "content.xml" else [_xlsx_extent(part)]
                for rows, columns, filled, column in extents:
                    limit = min(MAX_SHEET_CELLS, max(_SMALL_SHEET, _CELLS_A_VALUE * filled))
                    if rows * columns > limit:
                        raise InputError(
                            f"A sheet of {path.name!r} reaches column {column} and row {rows:,}, "
                            f"past the limit of {limit:,} cells. Delete any stray cell there, "
                            "or save the table as CSV."
                        )


def _xlsx_extent(sheet: IO[bytes]) -> _Extent:
    letters, rows, filled = {b"A"}, 0, 0
    while block := sheet.read(sources.BLOCK_BYTES):
        cells = _FILLED_CELL.findall(block)
        letters.update(column for column, _ in cells)
        rows, filled = int(cells[-1][1]) if cells else rows, filled + len(cells)
    last = max(letters, key=lambda column: (len(column), column))
    columns = sum((letter - 64) * 26**place for place, letter in enumerate(last[::-1]))
    return rows, columns, filled, last.decode()


def _ods_extents(content: IO[bytes]) -> list[_Extent]:
    """OpenDocument gives no cell its address, but counts runs of like rows and cells."""
    extents: list[_Extent] = []
    row = column = height = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, height
        if tag == "table:table":
            row = 0
            extents.append((0, 0, 0, ""))
        elif tag == "table:table-row":
            height = int(attributes.get("table:number-rows-repeated", 1))
            row, column = row + height, 0
        elif tag in ("table:table-cell", "table:covered-table-cell") and extents:
            column += (run := int(attributes.get("table:number-columns-repeated", 1)))
            if any(name.startswith("office:") for name in attributes):
                widest = max(column, extents[-1][1])
                extents[-1] = row, widest, extents[-1][2] + run * height, f"{widest:,}"

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.ParseFile(content)
    return extents
