"""Numbers as people write them: either decimal mark, thousands, currency, accountants' signs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecast.io.distinct import (
    SAMPLE,
    Causes,
    Distinct,
    as_numpy,
    has_bytes,
    is_text,
    matches,
    normalised,
    parsed,
    spelt_missing,
    without_gaps,
)
from rarecast.io.labels import spell
from rarecast.io.options import settle
from rarecast.models.arrays import Bools, Numbers

_OTHER_MARK = {".": ",", ",": "."}
_LARGEST_EXACT = 2**53
SURE_POINT = r"-?(?:0?|\d{4,})\..*|.*\.(?:\d{0,2}|\d{4,})(?:e.*)?"
_COMPACT_DATE = r"(?:(?:19|20)\d{6})?"
_NOT_DIGITS = b":/"
_CURRENCY = "[$€£¥₹]"
_REWRITES = (
    ("\u2212", "-"),
    (rf"^([-+(]?){_CURRENCY} ?", r"\1"),
    (rf" ?{_CURRENCY}([-)]?)$", r"\1"),
    (r"^\(([^-+]+)\)$", r"-\1"),
    (r"^([^-+]+)-$", r"-\1"),
    (r"^\+", ""),
    (r"([\d.,]) ?%$", r"\1e-2"),
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
)


def _form(decimal: str) -> str:
    """The pattern of a number with this decimal mark, grouped in thousands or in lakhs or not."""
    group = f"[{_OTHER_MARK[decimal]} '\u2019]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
    return rf"-?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"


class Numerals:
    """A column of text, and the decimal marks under which each of its values is a number."""

    def __init__(self, column: Distinct) -> None:
        self.column = column
        self.missing = spelt_missing(column.texts)
        texts = normalised(column.texts, "NFKC")
        dressed = ~matches(texts, r"-?[\d.,]*")
        some = texts.filter(dressed)
        for pattern, replacement in _REWRITES:
            some = pc.replace_substring_regex(some, pattern, replacement)
        self._texts = pc.replace_with_mask(texts, dressed, some)
        self._fits = {mark: matches(self._texts, _form(mark)) for mark in _OTHER_MARK}

    @cached_property
    def numeric(self) -> Bools:
        """Whether each distinct text is a number under either mark."""
        return self._fits["."] | self._fits[","]

    def share(self) -> float:
        """The share of the rows with a value that hold a number; 0 if none has a value."""
        present = np.count_nonzero(~self.missing[self.column.codes])
        return np.count_nonzero(self.numeric[self.column.codes]) / max(int(present), 1)

    def are_codes(self) -> bool:
        """Whether some value would lose by being a number, as 007 or a card number would."""
        return bool(matches(self.column.texts, r"0\d.*|\+\d+|\d{16,}|true|false").any())

    def mark(self) -> str | None:
        """The decimal mark that most of the values that allow only one allow."""
        points, commas = (np.count_nonzero(fits) for fits in self._fits.values())
        if not (self._fits["."] ^ self._fits[","]).any():
            return None
        return "." if points >= commas else ","

    def values(self, given: str | None, proved: str | None, usual: str | None) -> Numbers:
        """One number a row.

        The decimal mark is the one `given`, else this column's own, else the one that other
        columns have `proved`, else the format's `usual` one.
        """
        reject = self.column.reject
        reject(~self.numeric & ~self.missing, "is not a number. Correct it or leave it empty.")
        self._reject_mixed_units()
        decimal = given or self.mark() or proved or usual
        # Where points are usual, a stray decimal comma must not turn 35.616 into thousands.
        if not given and (decimal is None or usual not in (None, decimal)):
            self.column.refuse(
                matches(self._texts, rf"-?[1-9]\d{{0,2}}[{usual or '.,'}]\d{{3}}(?:e.*)?"),
                "may have decimals or thousands. Name the decimal mark with "
                f"{settle('decimal', '.', ',')}.",
            )
        mark = decimal or "."
        reject(
            self.numeric & ~self._fits[mark],
            f"is not a number where the decimal mark is {mark!r}. Correct it, or give "
            f"{settle('decimal', _OTHER_MARK[mark])}.",
        )
        texts = pc.if_else(self._fits[mark], self._texts, None)
        texts = pc.replace_substring_regex(texts, f"[{_OTHER_MARK[mark]} '\u2019]", "")
        texts = pc.replace_substring(texts, mark, ".")
        values = pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False)
        reject(np.isinf(values), "is too large for a number. Correct it or leave it empty.")
        return narrowed(values)[self.column.codes]

    def _reject_mixed_units(self) -> None:
        if (percent := np.asarray(pc.ends_with(self.column.texts, "%")) & self.numeric).any():
            bare = self.numeric & ~percent & ~matches(self._texts, r"[0.,]*")
            # A workbook holds a cell that shows 12% as 0.12.
            bare &= ~matches(self._texts, r"-?0?[.,]\d+")
            self.column.reject(bare, "has no % as other rows have. Write all in one way.")
        signs = pc.extract_regex(self.column.texts, f"(?P<sign>{_CURRENCY})").flatten()[0]
        if len(found := pc.unique(signs.drop_null())) > 1:
            self.column.reject(
                np.asarray(pc.is_in(signs, found[1:])),
                f"is not in {found[0].as_py()} as earlier rows are. Convert all to one currency.",
            )


@dataclass(frozen=True)
class PlainNumbers:
    """A column of text that Arrow can parse as it stands, which is how programs write numbers."""

    name: str
    column: pa.ChunkedArray
    causes: Causes | None
    numbers: Numbers

    @classmethod
    def of(
        cls, name: str, column: pa.ChunkedArray, causes: Causes | None = None, *, careful: bool
    ) -> Self | None:
        """None if `Numerals` must judge the column. With `careful`, it may hold codes or dates."""
        if not is_text(column) or not matches(column[:SAMPLE], r"[-\d.e]*|na").all():
            return None
        digits = careful and not has_bytes(column, _NOT_DIGITS)
        found = parsed(without_gaps(column, "NA"), pa.int64() if digits else pa.float64())
        if found is None:
            return None
        numbers = as_numpy(found)
        largest = max(np.fmax.reduce(numbers, initial=-1), -np.fmin.reduce(numbers, initial=1))
        if largest < 0 or largest >= (1e15 if careful else np.inf):
            return None
        if careful and (_has_codes(column) or matches(column[:SAMPLE], _COMPACT_DATE).all()):
            return None
        return cls(name, column, causes, numbers)

    def mark(self) -> str | None:
        """A point, if some value could not have one between its thousands."""
        if matches(self.column[:SAMPLE], SURE_POINT).any():
            return "."
        pointed = self.column.filter(pc.match_substring(self.column, ".")) if self._pointed else []
        return "." if len(pointed) and matches(pointed, SURE_POINT).any() else None

    def values(self, given: str | None, proved: str | None, usual: str | None) -> Numbers:
        """What `Numerals.values` gives."""
        if (given or self.mark() or proved or usual) == "." or not self._pointed:
            return narrowed(self.numbers)
        return Numerals(Distinct.of(self.name, self.column, spell, self.causes)).values(
            given, proved, usual
        )

    @cached_property
    def _pointed(self) -> bool:
        return self.numbers.dtype.kind == "f" and has_bytes(self.column, b".")


def _has_codes(column: pa.ChunkedArray) -> bool:
    """Whether some text starts with a plus, or with a zero and another digit."""
    low = column.filter(pc.less(column, "1"))
    return bool(pc.any(pc.or_(pc.greater_equal(low, "00"), pc.starts_with(low, "+"))).as_py())


def narrowed(values: Numbers) -> Numbers:
    """Integers if every value is whole, so that 12 and 12.0 read alike."""
    if values.dtype.kind == "i" or (values[:SAMPLE] != np.round(values[:SAMPLE])).any():
        return values
    if not -_LARGEST_EXACT <= values.min(initial=0) <= values.max(initial=0) <= _LARGEST_EXACT:
        return values
    return whole if ((whole := values.astype(np.int64)) == values).all() else values
