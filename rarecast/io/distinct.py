"""A column as its distinct texts, so that each is converted once however many rows repeat it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarecast.models.arrays import Bools
from rarecast.models.errors import bad_row

_MISSING = r"n/?a|n\.a\.?|#n/?a|<na>|nan|nat|null|\(null\)|none|nil|missing|\\n|\?|\.{1,3}|[-–—]*"  # noqa: RUF001
_PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
_LONGEST_QUOTED = 60


def trimmed(texts: pa.Array) -> pa.Array:
    """Texts without the spaces, visible or not, around them. A null becomes empty."""
    return pc.utf8_trim(texts.fill_null(""), _PADDING)


def matches(texts: pa.Array, pattern: str) -> Bools:
    """Whether each whole text has the form `pattern`, in any letter case."""
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True), bool)


def spelt_missing(texts: pa.Array) -> Bools:
    """Whether each text is empty or a usual spelling of a missing number or date."""
    return matches(texts, _MISSING)


def normalised(texts: pa.Array, form: str) -> pa.Array:
    """Texts in a Unicode normal form, which ASCII is in already."""
    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return texts
    return pa.array(texts.to_pandas().str.normalize(form), pa.large_string())


def quoted(text: str) -> str:
    """A value, short enough for a one-line message."""
    return repr(text if len(text) <= _LONGEST_QUOTED else text[:_LONGEST_QUOTED] + "...")


@dataclass(frozen=True)
class Distinct:
    """A column whose row `i` holds `texts[codes[i]]`. Texts are in order of first appearance."""

    name: str
    texts: pa.Array
    codes: NDArray[np.int32]

    @classmethod
    def of(cls, name: str, column: pa.Array, spell: Callable[[pa.Array], pa.Array]) -> Self:
        """Encode a column, whose distinct values `spell` turns into text."""
        raw = pc.dictionary_encode(column, null_encoding="encode")
        clean = pc.dictionary_encode(trimmed(spell(raw.dictionary)))
        return cls(name, clean.dictionary, clean.indices.to_numpy()[raw.indices.to_numpy()])

    def text(self, index: int) -> str:
        """One of the texts, quoted for a message."""
        return quoted(self.texts[index].as_py())

    def first_row(self, index: int) -> int:
        """The position of the first row that holds one of the texts."""
        return int(np.argmax(self.codes == index))

    def refuse(self, bad: Bools, problem: str) -> None:
        """Raise for the first row whose text `bad` marks. `problem` follows the quoted text."""
        if bad.any():
            index = int(np.argmax(bad))
            raise bad_row(self.name, self.first_row(index), f"{self.text(index)} {problem}")
