"""Excel and OpenDocument workbooks."""

import re
import zipfile
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from rarecast.io import sources
from rarecast.io.labels import cell_text
from rarecast.io.layout import Grid
from rarecast.io.options import Options
from rarecast.models.errors import InputError, choose

MAX_SHEET_CELLS = 50_000_000
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>(?!</c>)')


def grids(path: Path, options: Options) -> dict[str, Grid]:
    """The cells of each sheet, or of the one that `options` names."""
    with sources.opening(path, CalamineError), path.open("rb") as file:
        if zipfile.is_zipfile(path):
            _check_size(path)
        book = CalamineWorkbook.from_filelike(file)
        names = book.sheet_names
        names = [choose("sheet", options.sheet, names)] if options.sheet else names
        return {name: _grid(book.get_sheet_by_name(name), options.decimal or ".") for name in names}


def _grid(sheet: CalamineSheet, decimal: str) -> Grid:
    """A sheet from A1, its numbers spelt with the mark that its text cells are said to have."""
    rows = [
        [cell_text(c).replace(".", decimal) if isinstance(c, float) else cell_text(c) for c in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:  # a merged cell holds for each of its rows
            row[left : left + 1] = rows[top][left : left + 1]
    return Grid.of(rows, decimal)


def _check_size(path: Path) -> None:
    """Refuse a workbook that would not fit in memory.

    Calamine holds a sheet as a full rectangle, and aborts the process if it cannot allocate one.
    """
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > sources.MAX_TEXT_BYTES:
            raise sources.too_much_text(path)
        for name in archive.namelist():
            if not name.startswith("xl/worksheets/"):
                continue
            letters, rows = {b"A"}, 0
            with archive.open(name) as sheet:
                while block := sheet.read(sources.BLOCK_BYTES):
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
