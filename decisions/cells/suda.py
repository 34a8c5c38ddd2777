"""Minimal sample uniques, and the SUDA score of Elliot, Manning and Ford (2002)."""

import math
from itertools import pairwise
from numbers import Integral

import numpy as np
import pandas as pd

from rarecast.decisions.cells.subsets import Search, affordable_size, members
from rarecast.models.arrays import Ints, kernel
from rarecast.models.errors import InputError
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.variates import LEAN

MAX_MINIMAL_UNIQUES = 50_000_000


def suda(table: Table, max_size: int | None) -> pd.DataFrame:
    """For each occupied cell, `suda_score` and `minimal_uniques`, the smallest subsets first."""
    keys, cells = len(table.keys), len(table.counts)
    if max_size is not None and (not isinstance(max_size, Integral) or max_size < 1):
        raise InputError(f"max_size must be a whole number of at least 1, not {max_size!r}.")
    largest, affordable = min(max_size or keys, keys), affordable_size(keys, cells)
    if largest > affordable:
        raise InputError(
            f"{keys} keys have too many subsets of up to {largest} to search in {cells:,} cells. "
            f"Pass max_size={affordable} or less."
        )
    owner, masks = _minimal_uniques(table, largest)
    is_known = masks & (table.lacking @ (1 << np.arange(keys)))[owner] == 0
    owner, masks = owner[is_known], masks[is_known]
    kind, distinct = pd.factorize(masks, sort=True)
    subsets = [tuple(table.keys[key] for key in members(int(mask))) for mask in distinct]
    sizes = np.array([len(subset) for subset in subsets], dtype=np.int64)[kind]
    worth = np.array([float(math.factorial(keys - size)) for size in range(keys + 1)])
    named = np.fromiter(subsets, dtype=object)[kind[np.lexsort((sizes, owner))]].tolist()
    ends = np.bincount(owner, minlength=cells).cumsum().tolist()
    minimal = [tuple(named[start:end]) for start, end in pairwise([0, *ends])]
    score = np.bincount(owner, worth[sizes], cells)
    return pd.DataFrame({"suda_score": score, "minimal_uniques": minimal})


def _minimal_uniques(table: Table, largest: int) -> tuple[Ints, Ints]:
    """Each subset on which a record is unique while on no part of it: its cell, and its mask."""
    # One linked list a cell. An entry is (cell, mask, the cell's previous entry).
    entries, used = np.empty((0, 3), dtype=np.int64), 0
    latest = np.full(len(table.counts), -1)
    uniques = np.flatnonzero(table.counts == 1)
    for mask, cells, _ in Search(table, table.codes[uniques], largest, few=table.counts[uniques]):
        alone = uniques[cells]
        if used > MAX_MINIMAL_UNIQUES:
            raise InputError(
                f"There are over {MAX_MINIMAL_UNIQUES:,} minimal uniques. Pass a smaller max_size."
            )
        if used + len(alone) > len(entries):
            entries = np.vstack([entries, np.empty((used // 2 + len(alone), 3), dtype=np.int64)])
        used = _add_if_minimal(alone, mask, entries, used, latest)
    return entries[:used, 0], entries[:used, 1]


@kernel(**LEAN)
def _add_if_minimal(cells: Ints, mask: int, entries: Ints, used: int, latest: Ints) -> int:
    for cell in cells:
        entry = latest[cell]
        while entry >= 0 and entries[entry, 1] & ~mask:
            entry = entries[entry, 2]
        if entry < 0:
            entries[used, 0], entries[used, 1], entries[used, 2] = cell, mask, latest[cell]
            latest[cell] = used
            used += 1
    return used
