"""A copy of an input file in its own format, with only some cells changed."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from rarecast.io import sources
from rarecast.io.columns import Reading
from rarecast.io.formats import delimited, labelled, parquet


def copy_suffix(source: Path) -> str:
    """The suffix of a file's copy, such as ".csv.gz". Any workbook's is ".xlsx"."""
    if source.suffix.lower() in sources.WORKBOOK_SUFFIXES:
        return ".xlsx"
    return "".join(source.suffixes[-2:]) if sources.is_compressed(source) else source.suffix


def write_copy(
    source: Path, target: Path, reading: Reading, changes: Mapping[str, pd.Series]
) -> None:
    """Write `source` again as `target`, with every row and column in order.

    `reading` is what `read_file` made of `source`. Each series in `changes` is indexed by
    positions in its frame, and holds a cell's new text, or a missing value to blank it. Of a
    workbook only the sheet that was read is kept, since another might repeat what was changed.
    """
    places, suffix = reading.places, source.suffix.lower()
    assert places is not None  # a whole file's reading has them
    cells = {
        places.columns[name]: new.astype("string").set_axis(places.rows[new.index])
        for name, new in changes.items()
        if len(new)
    }
    if suffix in sources.PARQUET_SUFFIXES:
        parquet.write_copy(source, target, cells)
    elif suffix in sources.LABELLED_SUFFIXES:
        labelled.write_copy(source, target, cells)
    elif places.sheet is not None:
        from rarecast.io.formats import workbooks

        workbooks.write_copy(source, target, cells, places.sheet)
    else:
        delimited.write_copy(source, target, cells, reading.options)
