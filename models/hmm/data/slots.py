"""Which partition an entity belongs to.

An entity's name hashes to one of `SLOTS` slots, and a partition is a range of slots. So a
checkpoint that was written in any number of parts can be resumed in any other.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarecast.models.arrays import Ints
from rarecast.models.frames import as_text

SLOTS = 2**16
SLOT, ORIGIN = "<slot>", "<origin>"


def slots_of(entities: pd.DataFrame) -> Ints:
    """Each row's slot."""
    columns = []
    for _, labels in entities.items():
        codes, distinct = pd.factorize(labels)
        texts = pd.concat([as_text(pd.Series(distinct)), pd.Series([""])])  # "" is code -1, missing
        columns.append((codes, pa.array(texts, pa.large_string())))
    return (name_hashes(columns, len(entities)) % SLOTS).astype(np.int64)


def name_hashes(columns: Iterable[tuple[Ints, pa.Array]], rows: int) -> NDArray[np.uint64]:
    """A hash of each row's name, from each column's codes and the texts that they stand for.

    Spellings that may name one entity, such as 7 and "7.0", hash alike. Saved checkpoints are
    divided by this hash, so it must not change.
    """
    mixed = np.zeros(rows, np.uint64)
    for codes, texts in columns:
        hashes = pd.util.hash_array(_bare(texts).to_numpy(zero_copy_only=False), categorize=False)
        mixed = pd.util.hash_array(mixed + hashes[codes])
    return mixed


def _bare(texts: pa.Array) -> pa.Array:
    """Only the letters and digits, in lower case."""
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = pa.array(texts.to_pandas().str.normalize("NFKC"), pa.large_string())
    texts = pc.utf8_lower(texts)
    if pc.all(pc.ascii_is_alnum(texts), min_count=0).as_py():
        return texts
    return pc.replace_substring_regex(texts, r"\.0$|[^\p{Ll}\p{Lo}\pN]", "")


def slot_ranges(count: int) -> list[range]:
    """The slots, cut into so many ranges."""
    count = min(count, SLOTS)
    return [range(*ends) for ends in pairwise(SLOTS * i // count for i in range(count + 1))]
