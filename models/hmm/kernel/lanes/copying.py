"""Copying rows into lanes and back, where each lane is a run of consecutive rows.

That is a transpose, which is done on square tiles in registers: as many steps as there are lanes.
"""

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.kernel.lanes.compiling import compile_once, table_of
from rarecast.models.hmm.kernel.lanes.tracing import Code, Value, where


def copy_runs(rows: Floats, packed: Floats, bounds: Ints, runs: Ints, empty: float | None) -> None:
    """Copy C-ordered `rows` into `packed` (S, W), or back again if `empty` is None.

    `empty` is put where there is no row, and a single row stands for every row. `runs` is
    (3, blocks, W): the row that each lane's step 0 would have, its first step with a row, and its
    end.
    """
    arrays = [rows, packed, bounds, runs, np.array([empty], float)]
    copy = compile_once(_copying, packed.shape[1], empty is not None, len(rows) == 1)
    copy.function(table_of(arrays), 0)


def _copying(width: int, into_lanes: bool, one_row: bool) -> str:
    code = Code(width)
    rows, packed = code.argument(1), code.argument(2).lanes
    bounds, runs, empty = code.argument(1, "i64"), code.argument(3, "i64"), code.argument(1)[0]
    for block in code.range(runs.shape[1]):
        first, n_steps = bounds[block], bounds[block + 1] - bounds[block]
        for step in code.range(n_steps, 0, width):
            t = code.constants(range(width)) + step
            at = [runs[0, block, lane] + step for lane in range(width)]
            used = [(t >= runs[1, block, i]) & (t < runs[2, block, i]) for i in range(width)]
            if into_lanes:
                own = [
                    rows[0] if one_row else rows.load_run(*run)
                    for run in zip(at, used, strict=True)
                ]
                tile = [where(mask, run, empty) for mask, run in zip(used, own, strict=True)]
                for i, lanes in enumerate(_transposed(tile)):
                    with code.when(step + i < n_steps):
                        packed[first + step + i] = lanes
            else:
                tile = [
                    packed[first + where(step + i < n_steps, step + i, 0)] for i in range(width)
                ]
                for row, mask, run in zip(at, used, _transposed(tile), strict=True):
                    rows.prefetch(row)
                    rows.store_run(row, mask, run)
    return code.module(code.integer)


def _transposed(tile: list[Value]) -> list[Value]:
    """Each perfect shuffle of the two halves turns the bits of an entry's position by one."""
    size, half = len(tile), len(tile) // 2
    order = [i // 2 + i % 2 * size for i in range(2 * size)]
    for _ in range(half.bit_length()):
        pairs = zip(tile[:half], tile[half:], strict=True)
        tile = [a.shuffled(b, part) for a, b in pairs for part in (order[:size], order[size:])]
    return tile
