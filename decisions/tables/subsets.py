"""Every margin of a table that a cell falls in, found by splitting groups one key at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rarecast.models.arrays import Bools, Ints, kernel

MAX_SUBSETS = 100_000
MAX_SUBSET_CELLS = 5_000_000_000


class Margin(NamedTuple):
    """Some cells, and the records that agree with each of them on a subset of the keys."""

    keys: tuple[int, ...]
    cells: Ints
    records: Ints

    @property
    def mask(self) -> int:
        """The subset, one bit a key."""
        return sum(1 << key for key in self.keys)


def affordable_size(keys: int, cells: int) -> int:
    """The size up to which all subsets of the keys can be searched."""
    budget, size = min(MAX_SUBSETS, MAX_SUBSET_CELLS // cells), 0
    while size < keys and (budget := budget - math.comb(keys, size + 1)) >= 0:
        size += 1
    return max(size, 1)


def members(mask: int) -> tuple[int, ...]:
    """The keys of a subset that is held one bit a key."""
    return tuple(key for key in range(mask.bit_length()) if mask >> key & 1)


def margins(codes: Ints, counts: Ints, wanted: Bools, largest: int) -> Iterator[Margin]:
    """Visit the subsets of up to `largest` keys, each after all of its own subsets.

    Only `wanted` cells are reported, and the caller may unmark them on the way. A cell is not
    followed further down a branch once it stands alone.
    """
    columns = np.ascontiguousarray(codes.T, dtype=np.int32)
    levels = columns.max(axis=1) + 1

    def visit(keys: tuple[int, ...], order: Ints, starts: Ints) -> Iterator[Margin]:
        for key in range(keys[0] if keys else len(columns)):
            finer, bounds, cells, records = _split(
                order, starts, columns[key], levels[key], counts, wanted
            )
            yield Margin((key, *keys), cells, records)
            if len(finer) and len(keys) + 1 < largest:
                yield from visit((key, *keys), finer, bounds)

    return visit((), np.arange(len(counts)), np.array([0, len(counts)]))


@kernel()
def _split(
    order: Ints, starts: Ints, key: Ints, levels: int, counts: Ints, wanted: Bools
) -> tuple[Ints, Ints, Ints, Ints]:
    """Split each group `order[starts[g]:starts[g + 1]]` by one more key.

    Returns the new groups that have several cells, a wanted one among them, in the same form; then
    the wanted cells, and the records in the group of each.
    """
    finer, bounds = np.empty(len(order), np.int64), np.zeros(len(order) + 1, np.int64)
    cells, records = np.empty(len(order), np.int64), np.empty(len(order), np.int64)
    size, total = np.zeros(levels, np.int64), np.zeros(levels, np.int64)
    needed, place = np.zeros(levels, np.bool_), np.full(levels, -1)
    groups = found = 0
    for g in range(len(starts) - 1):
        group = order[starts[g] : starts[g + 1]]
        for cell in group:
            size[key[cell]] += 1
            total[key[cell]] += counts[cell]
            needed[key[cell]] |= wanted[cell]
        for cell in group:
            level = key[cell]
            if wanted[cell]:
                cells[found], records[found] = cell, total[level]
                found += 1
            if needed[level] and size[level] > 1:
                if place[level] < 0:
                    place[level] = bounds[groups]
                    bounds[groups + 1] = bounds[groups] + size[level]
                    groups += 1
                finer[place[level]] = cell
                place[level] += 1
        for cell in group:
            level = key[cell]
            size[level], total[level], needed[level], place[level] = 0, 0, False, -1
    return finer[: bounds[groups]], bounds[: groups + 1], cells[:found], records[:found]
