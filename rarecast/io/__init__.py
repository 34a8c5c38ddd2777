"""One reader for every command: text, workbooks, Parquet, Stata and SPSS, as people save them."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import pandas as pd

from rarecast.io.files import read_file
from rarecast.io.options import Options, Role
from rarecast.models.frames import names

__all__ = ["read"]


def read(
    path: str | PathLike[str],
    *,
    labels: str | Iterable[str] | None = None,
    numbers: str | Iterable[str] | None = None,
    times: str | Iterable[str] | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    letter_case: str | None = None,
    totals: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a file as the commands do, and refuse what is ambiguous instead of guessing.

    Parameters
    ----------
    path
        A CSV or TSV file, perhaps compressed, a workbook, or a Parquet, Stata or SPSS file.
    labels, numbers, times
        Columns that must have that type, named in any letter case. The names also find the header
        row and the sheet. Labels stay the text that they were, `007` and `NA` included. Any other
        column keeps its type in Parquet. Elsewhere it becomes numbers or dates if all its values
        are, and otherwise stays text.
    date_order
        "dmy", "mdy" or "ymd", where dates such as 01/02/2024 do not show it. For times such as
        202405: "year-month", "year-week", "epi-week", "year-quarter", "year-day", "fiscal-year"
        or "number".
    decimal
        "." or ",", where numbers such as 35.616 do not show it.
    letter_case
        "merge" or "keep" labels that differ only in letter case.
    totals
        "drop" or "keep" rows that look like totals or footnotes.
    encoding, delimiter
        For text that is not Unicode or Windows-1252, or is not split by a comma, a semicolon,
        a tab or a bar.
    sheet
        The sheet to read, where several have the columns.

    Raises
    ------
    InputError
        With the column, the row and what to correct, or the option that settles the matter.

    Examples
    --------
    >>> rc.datasets.flight_days().to_csv("flights.csv", sep=";", index=False)
    >>> rc.read("flights.csv", labels="carrier", times="date").shape
    (11864, 5)
    """
    roles: dict[str, Role] = dict.fromkeys(names(numbers), "numbers")
    roles.update(dict.fromkeys(names(labels), "labels"))
    roles.update(dict.fromkeys(names(times), "times"))
    options = Options(
        date_order=date_order,
        decimal=decimal,
        letter_case=letter_case,
        totals=totals,
        encoding=encoding,
        delimiter=delimiter,
        sheet=sheet,
    )
    return read_file(Path(path).expanduser(), roles, options, others="infer").frame
