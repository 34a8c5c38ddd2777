"""Copying rows into lanes and back, where each lane is a run of consecutive rows."""

from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.kernel.lanes.compiling import compile_once, table_of
from rarecast.models.hmm.kernel.lanes.tracing import Code, where

_TILE = 64  # steps whose lanes stay in the cache until all are done


def copy_runs(rows: Floats, packed: Floats, bounds: Ints, runs: Ints, *, into_lanes: bool) -> None:
    """Copy between C-ordered (n, rows) and (n, S, W). A single row stands for every row.

    `runs` is (3, blocks, W): the row that each lane's step 0 would have, its first step that has a
    row, and its end.
    """
    compile_once(_copying).function(table_of([rows, packed, bounds, runs]), into_lanes)


def _copying() -> str:
    code = Code(1)
    rows, packed, bounds, runs = (code.argument(*a) for a in ((2,), (3,), (1, "i64"), (3, "i64")))
    stride = where(code.cast(rows.shape[1], "i64", 1) > 1, 1, 0)
    for column in code.range(rows.shape[0]):
        for block in code.range(runs.shape[1]):
            first = bounds[block]
            for tile in code.range(bounds[block + 1] - first, 0, _TILE):
                for lane in code.range(packed.shape[2]):
                    row, begin, end = (runs[part, block, lane] for part in range(3))
                    steps = (
                        where(end < tile + _TILE, end, tile + _TILE),
                        where(begin > tile, begin, tile),
                    )
                    with code.when(code.integer.equals(1)):
                        for t in code.range(*steps):
                            packed[column, first + t, lane] = rows[column, (row + t) * stride]
                    with code.when(code.integer.equals(0)):
                        for t in code.range(*steps):
                            rows[column, row + t] = packed[column, first + t, lane]
    return code.module(code.integer)
