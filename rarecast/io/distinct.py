"""A column as its distinct texts, so that each is converted once however many rows repeat it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarecast.models.arrays import Array, Bools, Objects
from rarecast.models.errors import bad_row

type Causes = Objects
"""Why each row is rejected, or "" where it is not."""

SAMPLE = 1_000
_MISSING = r"n/?a|n\.a\.?|#n/?a|<na>|nan|nat|null|\(null\)|none|nil|missing|\\n|\?|\.{1,3}|[-–—]*"  # noqa: RUF001
_PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
_LONGEST_QUOTED = 60


def is_text(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether a column holds strings."""
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def has_bytes(column: pa.ChunkedArray, *spans: bytes) -> bool:
    """Whether some text may have a byte in one of the spans, such as b"AZ" or b".".

    NumPy scans a column's buffers far faster than Arrow scans its cells. A span runs from its first
    byte to its last, wrapping round past 255. A slice may share its buffer with other rows.
    """
    buffers = (chunk.buffers()[2] for chunk in column.chunks)
    texts = (np.frombuffer(buffer, np.uint8) for buffer in buffers if buffer)
    return any((text - s[0]).min() <= (s[-1] - s[0]) % 256 for text in texts for s in spans)


def without_gaps(column: pa.ChunkedArray, *gaps: str) -> pa.ChunkedArray:
    """Texts with the empty ones made null, and also any that are among `gaps`."""
    if not all(pc.min(pc.binary_length(chunk)).as_py() for chunk in column.chunks):
        column = pc.if_else(pc.equal(column, ""), None, column)
    for gap in gaps:
        if has_bytes(column, gap[0].encode()):
            column = pc.if_else(pc.equal(column, gap), None, column)
    return column


def parsed(texts: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    """Texts as Arrow parses them, or None as soon as a chunk holds one that it cannot."""
    try:
        return pa.chunked_array([chunk.cast(kind) for chunk in texts.chunks], kind)
    except pa.ArrowInvalid:
        return None


def as_numpy(column: pa.ChunkedArray) -> Array:
    """Numbers or times in an array of their own, which can be written to."""
    chunks = column.chunks or [column.combine_chunks()]
    return np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in chunks])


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
    normal = pa.array(texts.to_pandas().str.normalize(form), pa.large_string())
    return pa.chunked_array([normal]) if isinstance(texts, pa.ChunkedArray) else normal


def quoted(text: str) -> str:
    """A value, short enough for a one-line message."""
    return repr(text if len(text) <= _LONGEST_QUOTED else text[:_LONGEST_QUOTED] + "...")


@dataclass(frozen=True)
class Distinct:
    """A column whose row `i` holds `texts[codes[i]]`. Texts are in order of first appearance."""

    name: str
    texts: pa.Array
    causes: Causes | None
    column: pa.ChunkedArray
    stored: pa.Array  # the distinct values as they are in `column`
    text_of_stored: NDArray[np.int32]

    @classmethod
    def of(
        cls,
        name: str,
        column: pa.ChunkedArray,
        spell: Callable[[pa.Array], pa.Array],
        causes: Causes | None = None,
    ) -> Self:
        """Encode a column, whose distinct values `spell` turns into text."""
        if pa.types.is_dictionary(column.type) or isinstance(column.type, pa.BaseExtensionType):
            column = pa.chunked_array([spell(column.combine_chunks())])
        stored = pc.unique(column)
        clean = pc.dictionary_encode(trimmed(spell(stored)))
        return cls(name, clean.dictionary, causes, column, stored, clean.indices.to_numpy())

    @cached_property
    def codes(self) -> NDArray[np.int32]:
        """Each row's position in `texts`."""
        return self.text_of_stored[np.asarray(pc.index_in(self.column, self.stored), np.int32)]

    def text(self, index: int) -> str:
        """One of the texts, quoted for a message."""
        return quoted(self.texts[index].as_py())

    def refuse(self, bad: Bools, problem: str) -> None:
        """Raise for the first row whose text `bad` marks. `problem` follows the quoted text."""
        if bad.any():
            index = int(np.argmax(bad))
            row = int(np.argmax(self.codes == index))
            raise bad_row(self.name, row, f"{self.text(index)} {problem}")

    def reject(self, bad: Bools, problem: str) -> None:
        """Note the problem of every such row in `causes` or, with none to note it in, raise."""
        if self.causes is None:
            self.refuse(bad, problem)
        elif bad.any():
            for row in np.flatnonzero(bad[self.codes] & (self.causes == "")):
                self.causes[row] = f"Column {self.name!r}: {self.text(self.codes[row])} {problem}"
