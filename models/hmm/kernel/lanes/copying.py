"""Copying rows into lanes and back, where each lane is a run of consecutive rows."""

from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.kernel.lanes.compiling import compile_once, table_of
from rarecast.models.hmm.kernel.lanes.tracing import Code


def copy_runs(rows: Floats, packed: Floats, bounds: Ints, runs: Ints, *, into_lanes: bool) -> None:
    """Copy between C-ordered (n, rows) and (n, S, W). A single row stands for every row.

    `runs` is (3, blocks, W): the row that each lane's step 0 would have, its first step that has a
    row, and its end.
    """
    arrays = table_of([rows, packed, bounds, runs])
    compile_once(_copying, packed.shape[2], into_lanes, rows.shape[1] == 1).function(arrays, 0)


def _copying(width: int, into_lanes: bool, one_row: bool) -> str:
    code = Code(width)
    rows, packed, bounds, runs = (code.argument(*a) for a in ((2,), (3,), (1, "i64"), (3, "i64")))
    for column in code.range(rows.shape[0]):
        for block in code.range(runs.shape[1]):
            first = bounds[block]
            lanes = [[runs[part, block, lane] for part in range(3)] for lane in range(width)]
            for t in code.range(bounds[block + 1] - first):
                packed.lanes.prefetch((column, first + t))
                for lane, (row, begin, end) in enumerate(lanes):
                    slot, own = (column, first + t, lane), (column, 0 if one_row else row + t)
                    with code.when((t >= begin) & (t < end)):
                        if into_lanes:
                            packed[slot] = rows[own]
                        else:
                            rows[own] = packed[slot]
    return code.module(code.integer)
