"""Numbers as people write them: either decimal mark, thousands, currency, accountants' signs."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarecast.io.distinct import Distinct, matches, normalised, spelt_missing
from rarecast.io.options import settle
from rarecast.models.arrays import Bools, Floats

_OTHER_MARK = {".": ",", ",": "."}
_LARGEST_EXACT = 2**53
_CURRENCY = "[$€£¥₹]"
_REWRITES = (
    ("\u2212", "-"),
    (rf"^([-+(]?){_CURRENCY} ?", r"\1"),
    (rf" ?{_CURRENCY}([-)]?)$", r"\1"),
    (r"^\(([^-+]+)\)$", r"-\1"),
    (r"^([^-+]+)-$", r"-\1"),
    (r"^\+", ""),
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

    def values(self, given: str | None, proved: str | None, usual: str | None) -> NDArray[Any]:
        """One number a row.

        The decimal mark is the one `given`, else this column's own, else the one that other
        columns have `proved`, else the format's `usual` one.
        """
        refuse = self.column.refuse
        refuse(~self.numeric & ~self.missing, "is not a number. Correct it or leave it empty.")
        self._refuse_mixed_currencies()
        decimal = given or self.mark() or proved or usual
        # Where points are usual, a stray decimal comma must not turn 35.616 into thousands.
        if not given and (decimal is None or usual not in (None, decimal)):
            refuse(
                matches(self._texts, rf"-?[1-9]\d{{0,2}}[{usual or '.,'}]\d{{3}}(?:e.*)?"),
                "may have decimals or thousands. Name the decimal mark with "
                f"{settle('decimal', '.', ',')}.",
            )
        mark = decimal or "."
        refuse(
            self.numeric & ~self._fits[mark],
            f"is not a number where the decimal mark is {mark!r}. Correct it, or give "
            f"{settle('decimal', _OTHER_MARK[mark])}.",
        )
        texts = pc.if_else(self.missing, None, self._texts)
        texts = pc.replace_substring_regex(texts, f"[{_OTHER_MARK[mark]} '\u2019]", "")
        texts = pc.replace_substring(texts, mark, ".")
        values = pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False)
        refuse(np.isinf(values), "is too large for a number. Correct it or leave it empty.")
        return narrowed(values)[self.column.codes]

    def _refuse_mixed_currencies(self) -> None:
        signs = pc.extract_regex(self.column.texts, f"(?P<sign>{_CURRENCY})").flatten()[0]
        if len(found := pc.unique(signs.drop_null())) > 1:
            self.column.refuse(
                np.asarray(pc.is_in(signs, found[1:])),
                f"is not in {found[0].as_py()} as earlier rows are. Convert all to one currency.",
            )


def narrowed(values: Floats) -> NDArray[Any]:
    """Integers if every value is whole, so that 12 and 12.0 read alike."""
    whole = (np.abs(values) <= _LARGEST_EXACT) & (values == np.round(values))
    return values.astype(np.int64) if whole.all() else values
