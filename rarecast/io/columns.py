"""Giving each column of a table the type that its role asks for."""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa

from rarecast.inference.progress import log
from rarecast.io.distinct import (
    SAMPLE,
    Causes,
    Distinct,
    as_numpy,
    is_text,
    matches,
    spelt_missing,
    without_gaps,
)
from rarecast.io.labels import are_bare_ids, free_text, in_stated_order, labels, spell
from rarecast.io.numbers import Numerals, PlainNumbers, narrowed
from rarecast.io.options import Known, Options, Others, Role
from rarecast.io.times import Stamps, iso_times
from rarecast.models.arrays import Numbers
from rarecast.models.errors import InputError

type _Column = pd.Series | Numbers | Numerals | PlainNumbers | Stamps

_SERIAL_DATE = r"[34]\d{4}(?:[.,]\d+)?"  # 1982 to 2036
_MAY_BE_DATE = (
    r"(?:19|20)\d{6}(?:[T ].*)?|(?:[a-z]+,? )?(?:\w{1,9}[-/., ]+){2}\d\d?.*|\d\d[a-z]{3}\d{4}.*"
)


@dataclass(frozen=True)
class Places:
    """Where a frame's rows and columns lie in their file, counted from 0."""

    rows: pd.Index
    columns: dict[str, int]
    sheet: str | None = None


@dataclass(frozen=True)
class Reading:
    """A frame, with the roles and options that read another file of its kind in the same way.

    Where bad rows are rejected, `written` holds the rows of `frame` as they were written, and
    `rejects` the other rows with their `cause`.
    """

    frame: pd.DataFrame
    roles: dict[str, Role]
    options: Options
    places: Places | None = None
    written: pd.DataFrame | None = None
    rejects: pd.DataFrame | None = None


def convert(
    table: pa.Table,
    roles: Mapping[str, Role],
    options: Options,
    *,
    usual_decimal: str | None = None,
    known: Known = None,
    others: Others = "keep",
    causes: Causes | None = None,
) -> Reading:
    """Type the columns in `roles`, and keep, drop or infer the types of the `others`.

    `usual_decimal` is the mark that the format implies, and `known` holds an earlier file's labels.
    With `causes`, a bad cell is noted there instead of raising.
    """
    unnamed = [name for name in table.column_names if others == "infer" and name not in roles]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        inferred = {name: pool.submit(_inferred, name, table[name], options) for name in unnamed}
    columns: dict[str, _Column] = {}
    settled: dict[str, Role] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if (role := roles.get(name, "verbatim")) != "verbatim":
            seen = list((known or {}).get(name, ()))
            settled[name], columns[name] = _named(name, column, role, options, seen, causes)
        elif name in inferred:
            columns[name] = inferred[name].result()
        elif others != "drop" or name in roles:
            columns[name] = as_stored(column)

    # A column that cannot show its own convention follows the rest of the file.
    numeric = (Numerals, PlainNumbers)
    mark = _agreed(c.mark() for c in columns.values() if isinstance(c, numeric))
    order = _agreed(c.dates.order for c in columns.values() if isinstance(c, Stamps))
    for name, column in columns.items():
        if isinstance(column, numeric):
            columns[name] = column.values(options.decimal, mark, usual_decimal)
        elif isinstance(column, Stamps):
            columns[name] = column.values(order)
    frame = pd.DataFrame(columns, copy=False)
    frame.attrs = {k: v for c in columns.values() for k, v in getattr(c, "attrs", {}).items()}
    return Reading(frame, settled, replace(options, date_order=options.date_order or order))


def as_stored(column: pa.ChunkedArray) -> pd.Series:
    """A column in pandas, with no value changed."""
    if pa.types.is_nested(column.type):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    return column.to_pandas(integer_object_nulls=True)


def _agreed(answers: Iterable[str | None]) -> str | None:
    given = set(answers) - {None}
    return given.pop() if len(given) == 1 else None


def _named(
    name: str,
    column: pa.ChunkedArray,
    role: Role,
    options: Options,
    known: Collection[str],
    causes: Causes | None,
) -> tuple[Role, _Column]:
    """A column's settled role, and its values or what will give them."""
    kind = column.type
    if pa.types.is_nested(kind):
        raise InputError(f"Column {name!r} holds lists or records. Flatten it to one value a row.")
    if role == "times" and (times := iso_times(column)) is not None:
        return role, times
    if role not in ("labels", "times"):
        if pa.types.is_decimal(kind):  # by way of text, since a direct cast is not exact
            return "numbers", _numbers(column.cast(pa.string()))
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            return "numbers", _numbers(column)
        if plain := PlainNumbers.of(name, column, causes, careful=role == "ranked"):
            return "numbers", plain
    if role == "labels" and not known and are_bare_ids(column):
        return role, without_gaps(column).to_pandas()

    distinct = Distinct.of(name, column, spell, causes)
    ordered = pa.types.is_dictionary(kind) and kind.ordered
    if role == "ranked" and not ordered and (typed := _typed(distinct, options)):
        return "numbers" if isinstance(typed, Numerals) else "times", typed
    if role == "times":
        return role, _times(distinct, options)
    if role in ("numbers", "either"):
        numerals = Numerals(distinct)
        if role == "numbers" or numerals.share() > 0.5:
            return "numbers", numerals
    values = labels(distinct, options.letter_case, known)
    return "labels", in_stated_order(values, column) if ordered else values


def _numbers(column: pa.ChunkedArray) -> Numbers:
    whole = column.type == pa.int64() and not column.null_count
    return narrowed(as_numpy(column if whole else column.cast(pa.float64(), safe=False)))


def _times(column: Distinct, options: Options) -> Numerals | Stamps:
    """Dates, or numbered steps."""
    numerals = Numerals(column)
    if numerals.share() <= 0.5 or Stamps.are_coded(column, options.date_order):
        return Stamps(column, options.date_order)
    if matches(column.texts, _SERIAL_DATE).all():
        log.warning(
            "Column %r is read as numbered steps. If %s is a spreadsheet's serial number for a "
            "date, format the column as dates and save the file again.",
            *(column.name, column.text(0)),
        )
    return numerals


def _inferred(name: str, column: pa.ChunkedArray, options: Options) -> _Column:
    """Numbers or dates if every value is one, and otherwise text. The first rows rule most out."""
    if not is_text(column):
        return _numbers(column) if (times := iso_times(column)) is None else times
    head = Distinct.of(name, column[:SAMPLE], spell)
    typed = _typed(head, options)
    if isinstance(typed, Stamps) and (times := iso_times(column)) is not None:
        return times
    if isinstance(typed, Numerals) and (plain := PlainNumbers.of(name, column, careful=True)):
        return plain
    wordy = matches(head.texts, r".*[a-z].*")[~spelt_missing(head.texts)].any()
    if typed is None and wordy and options.letter_case != "merge":
        return free_text(column)
    texts = Distinct.of(name, column, spell)
    return _typed(texts, options) or labels(texts, options.letter_case or "keep")


def _typed(column: Distinct, options: Options) -> Numerals | Stamps | None:
    """Numbers or dates, if every value is one."""
    missing = spelt_missing(column.texts)
    if missing.all():
        return None
    is_date = missing | matches(column.texts, _MAY_BE_DATE)
    if is_date.all() and not (stamps := Stamps(column, options.date_order)).dates.unread.any():
        return stamps
    numerals = Numerals(column)
    return numerals if numerals.share() == 1 and not numerals.are_codes() else None
