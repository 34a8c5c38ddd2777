"""The cells that a user asks about. Those that hold no record may number billions."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rarecast.inference.tables.population.remainder import Cells
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError, bad_row
from rarecast.models.frames import as_pandas
from rarecast.models.tables.data import cells
from rarecast.models.tables.data.cells import Region
from rarecast.models.tables.data.keys import UNSEEN
from rarecast.models.tables.data.table import Pattern, Table

if TYPE_CHECKING:
    from rarecast.decisions.cells.rare import RareCells

# The ways to choose cells for `RareCells.minimum`.
type Where = Pattern | pd.DataFrame | ArrayLike | Callable[[pd.DataFrame], ArrayLike]

MAX_LISTED = 1_000_000
MAX_DRAWS = 10_000_000
MOST_SIMULATED = 10_000


def agreeing(table: Table, pattern: Pattern) -> Ints:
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
    elif cells.count_outside(region, table.structural):
        drawn = cells.uniform_outside(region, table.structural, MAX_LISTED // 10, rng)
        codes = cells.group(drawn)[0]
    else:
        return table.codes[:0]
    empty = codes[(table.find(codes) < 0) & ~table.impossible(codes)]
    return empty if len(empty) <= MOST_SIMULATED else rng.choice(empty, MOST_SIMULATED, False)


def minimum(
    result: "RareCells", where: Where, sampling_zeros: bool, expected: bool, draws: int
) -> Floats:
    """The draws of `RareCells.minimum`."""
    if not isinstance(draws, Integral) or not 1 <= draws <= MAX_DRAWS:
        raise InputError(f"draws must be a whole number from 1 to {MAX_DRAWS:,}, not {draws!r}.")
    table, rng = result.fit.table, result.fit.generator(result.random_seed)
    codes, unlisted = _chosen(result, where), False
    if sampling_zeros:
        if not isinstance(where, Mapping):
            raise InputError("sampling_zeros needs `where` to be a dict from keys to levels.")
        region = table.region(where)
        codes = np.vstack([codes, some_empty(table, region, rng)])
        unlisted = len(codes) < cells.count_outside(region, table.structural)
    if not len(codes):
        raise InputError("`where` selects no cell. Widen it, or pass sampling_zeros=True.")
    asked = Cells.of(table, result.population_size, codes)
    chunks = result.fit.joint(asked, draws, rng, expected=expected)
    least = np.min([chunk.min(axis=0) for chunk in chunks], axis=0)
    # Cells left unlisted cannot lower a minimum that is already nothing.
    if unlisted and least.any():
        raise InputError(f"`where` covers over {MOST_SIMULATED:,} sampling zeros. Narrow it.")
    return np.asarray(least)


def named(table: Table, rows: pd.DataFrame) -> Ints:
    """The codes of a frame of cells, all of whose levels must be known."""
    frame = as_pandas(rows)
    codes = table.encode(frame)
    for row, key in np.argwhere(codes == UNSEEN)[:1]:
        problem = "the table has no such level. Score the row with records() instead."
        raise bad_row(table.keys[key], row, problem)
    return codes


def _chosen(result: "RareCells", where: Where) -> Ints:
    table = result.fit.table
    if isinstance(where, Mapping):
        return table.codes[cells.inside(table.region(where), table.codes)]
    if hasattr(where, "columns"):
        codes = cells.group(named(table, where))[0]
        return codes[~table.impossible(codes)]
    given = where(result.to_frame()) if callable(where) else where
    # A mask made from a sorted frame still means the rows that its index names.
    mask = np.asarray(given.sort_index() if isinstance(given, pd.Series) else given)
    if mask.dtype != bool or mask.shape != table.counts.shape:
        raise InputError(
            f"`where` must be a dict, a frame of cells, or True or False for each of the "
            f"{len(table.counts):,} rows of to_frame()."
        )
    return np.asarray(table.codes[mask])
