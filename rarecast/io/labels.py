"""Keys and entity names: text that stays as it was written, the same from every kind of file."""

from collections.abc import Iterable
from datetime import datetime, time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarecast.inference.progress import log
from rarecast.io.distinct import Distinct, matches, normalised, quoted
from rarecast.io.options import settle
from rarecast.models.errors import bad_row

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
    if isinstance(cell, datetime) and cell.tzinfo is None and cell.time() == time():
        return str(cell.date())
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def spell(values: pa.Array) -> pa.Array:
    """Typed values as text."""
    kind = values.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_integer(kind):
        return values.cast(pa.large_string())
    if pa.types.is_float32(kind):  # by way of text, so that 0.1 does not become 0.10000000149
        values = values.cast(pa.string()).cast(pa.float64())
    return pa.array([cell_text(value) for value in values.to_pylist()], pa.large_string())


def labels(column: Distinct, letter_case: str | None, known: Iterable[str] = ()) -> pd.Series:
    """One label a row. Only an empty cell is missing, since NA may be Namibia.

    `known` holds the labels of an earlier file, whose spelling counts as the first.
    """
    texts = _without_point_zero(normalised(column.texts, "NFC"))
    if letter_case != "keep":
        earlier = pa.array(known, texts.type)
        texts = _one_spelling(column, texts, earlier, letter_case == "merge")
        _warn_of_stray_stops(column.name, pa.concat_arrays([earlier, texts]))
    return pc.if_else(pc.equal(texts, ""), None, texts).take(column.codes).to_pandas()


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
        if clash.any():
            index = int(np.argmax(clash))
            raise bad_row(
                column.name,
                column.first_row(index),
                f"{column.text(index)} and {quoted(first[index].as_py())} differ only in letter "
                f"case or width. Give {settle('letter_case', 'merge', 'keep')}.",
            )
    return pc.if_else(respelt, first, texts)
