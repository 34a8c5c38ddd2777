"""Sampling zeros: cells that could hold a record and hold none. There may be billions."""

import math

import numpy as np

from rarecast.models.arrays import Ints
from rarecast.models.errors import InputError
from rarecast.models.tables.data import cells
from rarecast.models.tables.data.cells import Region
from rarecast.models.tables.data.table import Pattern, Table

MAX_LISTED = 1_000_000
MOST_SIMULATED = 10_000


def count(table: Table, region: Region) -> int:
    """The cells of a region, occupied or not, that are not structural zeros."""
    return cells.count_outside(region, table.structural)


def every_cell(table: Table, pattern: Pattern) -> Ints:
    """The codes of every cell that agrees with a pattern."""
    region = table.region(pattern)
    if (size := cells.count_outside(region, ())) > MAX_LISTED:
        raise InputError(
            f"That names {size:,} cells, and the limit is {MAX_LISTED:,}. Fix more keys, or "
            "summarise them with sampling_zeros()."
        )
    return cells.listed(region)


def some_empty(table: Table, region: Region, rng: np.random.Generator) -> Ints:
    """The sampling zeros of a region: all of them, or an even sample where they are many."""
    if math.prod(int(mask.sum()) for mask in region) <= MAX_LISTED:
        codes = cells.listed(region)
    elif count(table, region):
        codes = cells.group(cells.uniform_outside(region, table.structural, MAX_LISTED // 10, rng))[
            0
        ]
    else:
        return table.codes[:0]
    empty = codes[(table.find(codes) < 0) & ~table.impossible(codes)]
    return empty if len(empty) <= MOST_SIMULATED else rng.choice(empty, MOST_SIMULATED, False)
