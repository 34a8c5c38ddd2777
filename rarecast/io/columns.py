"""Giving each column of a table the type that its role asks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarecast.inference.progress import log
from rarecast.io.distinct import Distinct, matches, spelt_missing
from rarecast.io.labels import labels, spell
from rarecast.io.numbers import Numerals, narrowed
from rarecast.io.options import Options, Others, Role, settle
from rarecast.models.dates import Dates, coded_dates, parse_dates
from rarecast.models.errors import InputError

_SERIAL_DATE = r"[34]\d{4}(?:[.,]\d+)?"  # 1982 to 2036
_MAY_BE_DATE = r"(?:19|20)\d{6}(?:[T ].*)?|(?:[a-z]+,? )?(?:\w{1,9}[-/., ]+){2}\d\d?.*"


@dataclass(frozen=True)
class Reading:
    """A frame, with the roles and options that read another file of its kind in the same way."""

    frame: pd.DataFrame
    roles: dict[str, Role]
    options: Options


class Stamps:
    """A column of dates, whose order of day and month another column may have to prove."""

    def __init__(self, column: Distinct, order: str | None) -> None:
        self.column, self.texts = column, pc.if_else(spelt_missing(column.texts), "", column.texts)
        self.dates: Dates = parse_dates(self.texts, order)

    def values(self, proved: str | None) -> pd.Series:
        """One time a row."""
        dates, refuse = self.dates, self.column.refuse
        if dates.ambiguous.any() and proved in dates.orders:
            dates = parse_dates(self.texts, proved)
        refuse(
            dates.unread & matches(self.texts, r"\d\d?[-/. ]\d\d?[-/. ]\d\d.*"),
            f"is not a date in the order {dates.orders[0]}. Correct it, or give "
            f"{settle('date_order', 'dmy', 'mdy')} if the order is wrong.",
        )
        refuse(dates.unread, "is not a date. Write it as 2024-01-31 or 2024-01-31 13:45.")
        refuse(
            dates.ambiguous,
            "is ambiguous: nothing shows whether the day or the month comes first. Give "
            f"{settle('date_order', *dates.orders)}.",
        )
        return dates.column(self.column.codes, self.column.name)


def convert(
    table: pa.Table,
    roles: Mapping[str, Role],
    options: Options,
    *,
    usual_decimal: str | None = None,
    known: Mapping[str, Iterable[str]] | None = None,
    others: Others = "keep",
) -> Reading:
    """Type the columns in `roles`, and keep, drop or infer the types of the `others`.

    `usual_decimal` is the mark that the format implies, and `known` holds an earlier file's labels.
    """
    columns: dict[str, Any] = {}
    settled: dict[str, Role] = {}
    for name in table.column_names:
        if name not in roles and others == "drop":
            continue
        column = table[name].combine_chunks()
        if roles.get(name, "verbatim") != "verbatim":
            seen = (known or {}).get(name, ())
            settled[name], columns[name] = _named(name, column, roles[name], options, seen)
        elif others == "infer" and name not in roles:
            texts = Distinct.of(name, column, spell)
            columns[name] = _typed(texts, options) or labels(texts, options.letter_case or "keep")
        elif pa.types.is_nested(column.type):
            columns[name] = pd.arrays.ArrowExtensionArray(column)
        else:
            columns[name] = column.to_pandas(integer_object_nulls=True)

    # A column that cannot show its own convention follows the rest of the file.
    mark = _agreed(c.mark() for c in columns.values() if isinstance(c, Numerals))
    order = _agreed(c.dates.order for c in columns.values() if isinstance(c, Stamps))
    for name, column in columns.items():
        if isinstance(column, Numerals):
            columns[name] = column.values(options.decimal, mark, usual_decimal)
        elif isinstance(column, Stamps):
            columns[name] = column.values(order)
    frame = pd.DataFrame(columns, copy=False)
    frame.attrs = {k: v for c in columns.values() for k, v in getattr(c, "attrs", {}).items()}
    return Reading(frame, settled, replace(options, date_order=options.date_order or order))


def _agreed(answers: Iterable[str | None]) -> str | None:
    given = set(answers) - {None}
    return given.pop() if len(given) == 1 else None


def _named(
    name: str, column: pa.Array, role: Role, options: Options, known: Iterable[str]
) -> tuple[Role, Any]:
    """A column's settled role, and its values or what will give them."""
    kind = column.type
    if pa.types.is_nested(kind):
        raise InputError(f"Column {name!r} holds lists or records. Flatten it to one value a row.")
    if role == "times" and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        return role, column.to_pandas(date_as_object=False).dt.as_unit("us")
    is_number = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    if is_number and role not in ("labels", "times"):
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return "numbers", narrowed(values)

    distinct = Distinct.of(name, column, spell)
    if role == "ranked" and (typed := _typed(distinct, options)):
        return "numbers" if isinstance(typed, Numerals) else "times", typed
    if role == "times":
        return role, _times(distinct, options)
    if role in ("numbers", "either"):
        numerals = Numerals(distinct)
        if role == "numbers" or numerals.share() > 0.5:
            return "numbers", numerals
    return "labels", labels(distinct, options.letter_case, known)


def _times(column: Distinct, options: Options) -> Numerals | Stamps:
    """Dates, or numbered steps."""
    numerals, texts = Numerals(column), pc.if_else(spelt_missing(column.texts), "", column.texts)
    if numerals.share() <= 0.5 or coded_dates(texts, options.date_order):
        return Stamps(column, options.date_order)
    if matches(column.texts, _SERIAL_DATE).all():
        log.warning(
            "Column %r is read as numbered steps. If %s is a spreadsheet's serial number for a "
            "date, format the column as dates and save the file again.",
            *(column.name, column.text(0)),
        )
    return numerals


def _typed(column: Distinct, options: Options) -> Numerals | Stamps | None:
    """Numbers or dates, if every value is one."""
    missing = spelt_missing(column.texts)
    if missing.all():
        return None
    is_date = missing | matches(column.texts, _MAY_BE_DATE)
    if is_date.all() and (stamps := Stamps(column, options.date_order)).dates.unread.sum() == 0:
        return stamps
    numerals = Numerals(column)
    return numerals if numerals.share() == 1 and not numerals.are_codes() else None
