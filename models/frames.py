"""Columns out of a user's data frame, with errors that name the column and the row."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.dates import coded_dates, parse_dates
from rarecast.models.errors import InputError, bad_row, unknown

_ARROW = pa.Table, pa.RecordBatch
_EXACT = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_BOOLEANS = {"true": 1, "false": 0}


def as_pandas(frame: object) -> pd.DataFrame:
    """A pandas, Polars or Arrow frame as a pandas one, its rows numbered from 0."""
    rows: pd.DataFrame = frame
    if hasattr(frame, "to_pandas"):
        table: pa.Table = frame.to_arrow() if hasattr(frame, "to_arrow") else frame
        rows = frame.to_pandas()
        for place, field in enumerate(table.schema if isinstance(table, _ARROW) else ()):
            values = table.column(place)
            if pa.types.is_decimal(field.type) and field.type.scale:
                rows[field.name] = np.asarray(values.cast(pa.string()).cast(pa.float64()))
            elif field.type in _EXACT and values.null_count and _are_large(values):
                # A missing value has made floats of them, in which large ids run together.
                rows[field.name] = values.to_pandas(types_mapper=_EXACT.get).array
    if not isinstance(rows, pd.DataFrame):
        raise InputError(f"Expected a pandas, Polars or Arrow frame, not {type(rows).__name__}.")
    return rows.reset_index(drop=True)


def _are_large(values: pa.Array | pa.ChunkedArray) -> bool:
    return any(abs(end or 0) >= 2**53 for end in pc.min_max(values).as_py().values())


def names(given: str | Iterable[str] | None) -> tuple[str, ...]:
    """No name, one name or several, as a tuple."""
    if given is None:
        return ()
    return (given,) if isinstance(given, str) else tuple(given)


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """The one column called `name`."""
    if name not in frame.columns:
        raise unknown("column", name, frame.columns)
    if isinstance(frame[name], pd.DataFrame):
        raise InputError(f"Several columns are called {name!r}. Rename all but one.")
    return frame[name]


def refuse(name: str, bad: Bools, problem: Callable[[int], str]) -> None:
    """Raise for the first row that `bad` marks. `problem` words it, given that row's position."""
    if bad.any():
        position = int(np.argmax(bad))
        raise bad_row(name, position, problem(position))


def numbers(frame: pd.DataFrame, name: str) -> Floats:
    """A column as finite floats, NaN where a value is missing."""
    raw = column(frame, name)
    if raw.dtype == np.float64 and not np.isinf(raw.to_numpy()).any():
        return np.asarray(raw)
    if raw.dtype.kind in "mM":
        raise InputError(f"Column {name!r} holds dates or durations. Convert it to numbers.")
    values: Floats = pd.to_numeric(raw, errors="coerce").to_numpy(float, na_value=np.nan)
    if raw.dtype.kind == "O" and (left := np.isnan(values) & raw.notna().to_numpy()).any():
        values = values.copy()
        values[left] = raw[left].astype(str).str.strip().str.lower().map(_BOOLEANS)
    refuse(
        name,
        ~np.isfinite(values) & raw.notna().to_numpy(),
        lambda row: f"{str(raw.iloc[row])!r} is not a finite number. Correct it or leave it empty.",
    )
    return values


def as_text(labels: pd.Series) -> pd.Series:
    """Labels, none of them missing, as they are written: 7, 7.0 and "7" name the same thing."""
    codes, distinct = pd.factorize(labels)
    whole = distinct.dtype.kind == "f" and (distinct % 1 == 0).all()
    written = (distinct.astype("int64") if whole else distinct).astype(str)
    return pd.Series(written.take(codes), index=labels.index, name=labels.name)


def level_codes(labels: pd.Series, levels: Iterable[object]) -> Ints:
    """Each label's position among `levels`, or -1 where it is missing or is none of them.

    They match as `as_text` writes them. Where that finds no level, true and false match in any
    letter case, and match 1 and 0, since each program spells them in its own way.
    """
    codes, distinct = pd.factorize(labels)
    places = {text: n for n, text in enumerate(as_text(pd.Series(list(levels))))}
    flags = {_flag(text): place for text, place in places.items() if _flag(text) is not None}
    found = [places.get(text, flags.get(_flag(text), -1)) for text in as_text(pd.Series(distinct))]
    return np.array([*found, -1], np.int64).take(np.asarray(codes, np.int64))


def _flag(text: str) -> int | None:
    return int(text) if text in ("0", "1") else _BOOLEANS.get(text.strip().lower())


def as_times(raw: pd.Series, order: str | None = None) -> tuple[pd.Series, str | None]:
    """A column as timestamps or numbers, and the date order that reads later rows alike.

    Numbers such as 19970101 are dates, unless `order` is "number".
    """
    name = str(raw.name)
    refuse(
        name, raw.isna().to_numpy(), lambda _: "the time is missing. Fill it in or drop the row."
    )
    if isinstance(raw.dtype, pd.PeriodDtype):
        return raw.dt.start_time, None
    if isinstance(raw.dtype, pd.ArrowDtype):
        raw = raw.astype(object)
    if raw.dtype.kind == "M":
        return raw, None
    if raw.dtype.kind in "iuf" and not (len(raw) and str(raw.iloc[0])[:2] in ("19", "20")):
        dates = None
    else:
        codes, distinct = pd.factorize(raw)
        written = as_text(pd.Series(distinct)).astype(str).str.strip()
        texts = pa.array(written, pa.large_string())
        numeric = raw.dtype.kind in "iuf" or pd.to_numeric(written, errors="coerce").notna().all()
        dates = coded_dates(texts, order) if numeric else parse_dates(texts, order)
    if dates is None:
        whole = raw.dtype.kind in "iu"
        return raw if whole else pd.Series(numbers(raw.to_frame(name), name), name=name), None
    refuse(
        name,
        dates.times.isna().to_numpy()[codes],
        lambda row: (
            f"{str(raw.iloc[row])!r} is not a time such as 2024-01-31. Correct it, or say how "
            "times are written with rarecast.read(..., date_order=)."
        ),
    )
    refuse(
        name,
        dates.ambiguous[codes],
        lambda row: (
            f"{str(raw.iloc[row])!r} is not a time until the order of day and month is known. "
            "Convert the column, or open the file with rarecast.read(..., date_order=)."
        ),
    )
    return dates.column(codes, name), dates.order
