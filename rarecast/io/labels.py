"""Keys and entity names: text that stays as it was written, the same from every kind of file."""

from collections.abc import Iterable
from datetime import datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarecast.inference.progress import log
from rarecast.io.distinct import (
    Distinct,
    has_bytes,
    is_text,
    matches,
    normalised,
    quoted,
    trimmed,
    without_gaps,
)
from rarecast.io.options import settle

_NOT_VISIBLE_ASCII = b"\x7f "
# What a word processor or a web page makes of the marks on a keyboard.
_TYPESET = {
    "'": "[\u2018\u2019\u02bc]",
    '"': "[\u201c\u201d\u201e]",
    "-": "[\u2010-\u2014]",
    " ": "[\\s\xa0\u2009\u202f]+",
}


def cell_text(cell: object) -> str:
    """A typed cell of a workbook or a Parquet file, as a CSV export would spell it."""
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, Decimal):
        return f"{cell:f}".rstrip("0").rstrip(".") if "." in f"{cell:f}" else f"{cell:f}"
    if isinstance(cell, datetime) and cell.tzinfo is None and cell.time() == time():
        return str(cell.date())
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def spell(values: pa.Array) -> pa.Array:
    """Typed values as text."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return spell(values.dictionary).take(values.indices)
    if getattr(kind, "extension_name", None) in ("pandas.period", "pandas.interval"):
        return pa.array(values.to_pandas().astype("string"), pa.large_string())
    if is_text(values) or pa.types.is_integer(kind):
        return values.cast(pa.large_string())
    if pa.types.is_float32(kind):  # by way of text, so that 0.1 does not become 0.10000000149
        values = values.cast(pa.string()).cast(pa.float64())
    texts = [None if cell is None else cell_text(cell) for cell in values.to_pylist()]
    return pa.array(texts, pa.large_string())


def labels(column: Distinct, letter_case: str | None, known: Iterable[str] = ()) -> pd.Series:
    """One label a row. Only an empty cell is missing, since NA may be Namibia.

    `known` holds the labels of an earlier file, whose spelling counts as the first.
    """
    texts = _without_point_zero(normalised(column.texts, "NFC"))
    if letter_case != "keep":
        earlier = pa.array(known, texts.type)
        texts = _one_spelling(column, texts, earlier, letter_case == "merge")
        _warn_of_stray_stops(column.name, pa.concat_arrays([earlier, texts]))
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    return (column.column if texts.equals(column.stored) else texts.take(column.codes)).to_pandas()


def free_text(column: pa.ChunkedArray) -> pd.Series:
    """What `labels` gives for words whose case is kept, without finding the distinct ones."""
    texts = normalised(trimmed(column), "NFC") if has_bytes(column, _NOT_VISIBLE_ASCII) else column
    return without_gaps(texts).to_pandas()


def are_bare_ids(column: pa.ChunkedArray) -> bool:
    """Whether `labels` could find nothing to respell: ASCII in one case, with no space or stop."""
    if not is_text(column) or has_bytes(column, _NOT_VISIBLE_ASCII, b"."):
        return False
    return not (has_bytes(column, b"AZ") and has_bytes(column, b"az"))


def in_stated_order(values: pd.Series, column: pa.ChunkedArray) -> pd.Categorical:
    """The labels of an ordered dictionary, as categories in its order."""
    joined = column.combine_chunks()
    places = pd.Series(joined.indices.to_numpy(zero_copy_only=False))
    levels = pd.Series(trimmed(spell(joined.dictionary)).to_pylist(), dtype=values.dtype)
    used = values.groupby(places).first()
    levels.iloc[used.index.astype(int)] = used.array
    return pd.Categorical(values, levels[levels != ""].dropna().unique(), ordered=True)


def _without_point_zero(texts: pa.Array) -> pa.Array:
    """Spell 7.0 as 7, as a workbook does, unless the column holds codes that tell them apart."""
    if not matches(texts, r"(?:-?(?:0|[1-9]\d*)\.\d+)?").all():
        return texts
    return pc.replace_substring_regex(texts, r"\.0$", "")


def _warn_of_stray_stops(name: str, texts: pa.Array) -> None:
    bare = pc.utf8_slice_codeunits(texts.filter(matches(texts, r".+\.")), 0, -1)
    if len(twins := bare.filter(pc.is_in(bare, texts))):
        twin = twins[0].as_py()
        log.warning(
            "Column %r has both %s and %s. If they are one label, correct the file.",
            *(name, quoted(twin), quoted(f"{twin}.")),
        )


def _as_typed(texts: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring_regex(texts, r"[^!-~ ]|  ")).as_py():
        return texts
    for plain, typeset in _TYPESET.items():
        texts = pc.replace_substring_regex(texts, typeset, plain)
    return texts


def _one_spelling(column: Distinct, texts: pa.Array, known: pa.Array, merge: bool) -> pa.Array:
    """Give the first spelling to labels that differ only in typesetting, case or width.

    Case and width may be meant, so they are refused unless `merge` is set.
    """
    both = pa.concat_arrays([known, texts])
    folded = pc.utf8_lower(normalised(_as_typed(both), "NFKC"))
    group = pc.dictionary_encode(folded).indices.to_numpy()
    first = both.take(np.unique(group, return_index=True)[1][group[len(known) :]])
    respelt = np.asarray(pc.not_equal(first, texts)) & ~np.asarray(pc.is_in(texts, known))
    if respelt.any() and not merge:
        clash = respelt & np.asarray(pc.not_equal(_as_typed(first), _as_typed(texts)))
        clash &= ~matches(texts, "true|false")  # each program spells these in its own way
        for index in np.flatnonzero(clash):
            column.reject(
                np.arange(len(clash)) == index,
                f"and {quoted(first[index].as_py())} differ only in letter case or width. Give "
                f"{settle('letter_case', 'merge', 'keep')}.",
            )
    return pc.if_else(respelt, first, texts)
