"""A file's columns of dates."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarecast.io.distinct import (
    SAMPLE,
    Distinct,
    as_numpy,
    is_text,
    matches,
    parsed,
    spelt_missing,
    without_gaps,
)
from rarecast.io.options import settle
from rarecast.models.dates import coded_dates, parse_dates


def iso_times(column: pa.ChunkedArray) -> pd.Series | None:
    """A column's times, if it is typed as times or is all ISO 8601, in UTC or with no offset."""
    if getattr(column.type, "extension_name", None) == "pandas.period":
        return column.to_pandas().dt.start_time.dt.as_unit("us")
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _series(column)
    if not is_text(column) or not matches(column[:SAMPLE], r"(?:\d{4}-\d\d-\d\d.*)?").all():
        return None
    texts = without_gaps(column, "NA")
    in_utc = matches(column[:SAMPLE], ".*z").any() and pc.all(pc.ends_with(texts, "Z")).as_py()
    times = parsed(texts, pa.timestamp("us", "UTC" if in_utc else None))
    return None if times is None else _series(times)


def _series(times: pa.ChunkedArray) -> pd.Series:
    if times.type == pa.timestamp("us"):  # as a text file's are; Arrow's own way copies them twice
        return pd.Series(as_numpy(times), copy=False)
    return times.to_pandas(date_as_object=False).dt.as_unit("us")


class Stamps:
    """A column of dates, whose order of day and month another column may have to prove."""

    def __init__(self, column: Distinct, order: str | None) -> None:
        self.column, self._texts = column, _present(column)
        self.dates = parse_dates(self._texts, order)

    @staticmethod
    def are_coded(column: Distinct, order: str | None) -> bool:
        """Whether a column of numbers, such as 20240131, stands for dates."""
        return coded_dates(_present(column), order) is not None

    def values(self, proved: str | None) -> pd.Series:
        """One time a row."""
        dates, column = self.dates, self.column
        if dates.ambiguous.any() and proved in dates.orders:
            dates = parse_dates(self._texts, proved)
        if dates.unread.any():
            column.reject(
                dates.unread & matches(self._texts, r"\d\d?[-/. ]\d\d?[-/. ]\d\d.*"),
                f"is not a date in the order {dates.orders[0]}. Correct it, or give "
                f"{settle('date_order', 'dmy', 'mdy')} if the order is wrong.",
            )
            column.reject(
                dates.unread & matches(self._texts, r"\d{4}[-/. w]*\d\d"),
                "is not a period like the others. Correct it, or say what it counts with "
                f"{settle('date_order', 'year-week', 'epi-week', 'fiscal-year', 'number')}.",
            )
            column.reject(
                dates.unread, "is not a date. Write it as 2024-01-31 or 2024-01-31 13:45."
            )
        column.refuse(
            dates.ambiguous,
            "is ambiguous: nothing shows whether the day or the month comes first. Give "
            f"{settle('date_order', *dates.orders)}.",
        )
        return dates.column(column.codes, column.name)


def _present(column: Distinct) -> pa.Array:
    return pc.if_else(spelt_missing(column.texts), "", column.texts)
