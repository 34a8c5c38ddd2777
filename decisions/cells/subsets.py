"""Every margin of a table that a cell falls in, found by splitting groups one key at a time."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from rarecast.models.arrays import Ints, kernel
from rarecast.models.tables.data.matching import company
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.variates import INNER, LEAN

MAX_SUBSETS = 100_000
MAX_SUBSET_CELLS = 5_000_000_000

type Index = NDArray[np.uint32]
type Small = NDArray[np.int8]
# A subset of the keys, some cells, and the records that agree with each of them on those keys.
type Margin = tuple[int, Ints, Ints]


def affordable_size(keys: int, cells: int) -> int:
    """The size up to which all subsets of the keys can be searched."""
    budget, size = min(MAX_SUBSETS, MAX_SUBSET_CELLS // cells), 0
    while size < keys and (budget := budget - math.comb(keys, size + 1)) >= 0:
        size += 1
    return max(size, 1)


def members(mask: int) -> tuple[int, ...]:
    """The keys of a subset that is held one bit a key."""
    return tuple(key for key in range(mask.bit_length()) if mask >> key & 1)


class Search:
    """A search of the subsets of a table's keys, on behalf of some cells, occupied or not.

    Parameters
    ----------
    table, codes
        The table, and the distinct cells to search for.
    largest
        The most keys in a subset.
    few
        If given, a cell is reported only where its margin has at most this many records.

    Attributes
    ----------
    largest
        One value for each of `codes`. Lower it on the way to prune the search.
    """

    def __init__(self, table: Table, codes: Ints, largest: int, few: Ints | None = None) -> None:
        position = table.find(codes)
        bystanders = np.delete(np.arange(len(table.counts)), position[position >= 0])
        every = np.vstack([codes, table.codes[bystanders]])
        self._counts = np.append(table.counts_at(codes), table.counts[bystanders])
        self._columns = np.ascontiguousarray(every.T, dtype=np.int32)
        self._shape = table.shape
        # Most branches begin with the keys that come last, so those should split the cells most.
        evenness = [entr(table.margin(k) / table.sample_size).sum() for k in range(len(table.keys))]
        self._keys: list[int] = np.argsort(evenness, kind="stable").tolist()
        self.largest = np.full(len(codes), largest, dtype=np.int8)
        self._few = np.full(len(codes), table.sample_size) if few is None else few
        # A key that a cell cannot do without when it has all the others is in each of its subsets.
        self._required = np.zeros(len(codes), dtype=np.int64)
        if few is not None and len(codes):
            for key in self._keys:
                alike = company(np.delete(every, key, axis=1), self._counts)[: len(codes)]
                self._required[alike > few] |= 1 << key

    def __iter__(self) -> Iterator[Margin]:
        """Each subset after all of its own. A cell that stands alone is not followed further."""
        everyone = np.arange(len(self._counts), dtype=np.uint32)
        return self._visit(0, self._keys, everyone, np.array([0, len(everyone)], dtype=np.uint32))

    def _visit(self, mask: int, free: list[int], order: Index, starts: Index) -> Iterator[Margin]:
        for rank, key in enumerate(free):
            taken, later = mask | 1 << key, free[:rank]
            reachable = taken | sum(1 << k for k in later)
            room = np.full(len(order), -1, np.int8)
            _room(order, self._required, self.largest, taken, reachable, room)
            finer, bounds = np.empty_like(order), np.zeros(len(order) // 2 + 1, np.uint32)
            cells, records, level_of = np.empty((3, len(order)), np.int64)
            tallies = np.zeros((4, self._shape[key]), np.int64)
            given = order, starts, self._columns[key], self._counts, self._few, room
            groups, found = _split(*given, level_of, tallies, finer, bounds, cells, records)
            yield taken, cells[:found], records[:found]
            if groups:
                yield from self._visit(taken, later, finer[: bounds[groups]], bounds[: groups + 1])


@kernel(**LEAN)
def _room(
    cells: Index, required: Ints, largest: Small, taken: int, reachable: int, room: Small
) -> None:
    """Write how many keys each cell can yet add to those `taken`, if it wants any of this."""
    depth = _bits(taken)
    for i in range(len(cells)):
        cell = cells[i]
        if cell < len(required) and required[cell] & ~reachable == 0:
            spare = largest[cell] - depth
            if _bits(required[cell] & ~taken) <= spare:
                room[i] = spare if reachable != taken else 0


@kernel(**INNER)
def _bits(mask: int) -> int:
    count = 0
    while mask:
        mask, count = mask & (mask - 1), count + 1
    return count


@kernel(**LEAN)
def _split(
    order: Index,
    starts: Index,
    key: Ints,
    counts: Ints,
    few: Ints,
    room: Small,
    level_of: Ints,
    tallies: Ints,
    finer: Index,
    bounds: Index,
    cells: Ints,
    records: Ints,
) -> tuple[int, int]:
    """Split each group `order[starts[g]:starts[g + 1]]` by one more key.

    The new groups that have several cells, one of which wants more keys, go to `finer`.
    The `cells` to report go with the `records` in their groups. Returns how many there are of each.
    """
    size, people, most_room, placed = tallies[0], tallies[1], tallies[2], tallies[3]
    groups = found = 0
    for g in range(len(starts) - 1):
        span, wanted = range(starts[g], starts[g + 1]), False
        for i in span:
            if room[i] >= 0:
                wanted = True
                break
        if not wanted:
            continue
        for i in span:
            level_of[i] = key[order[i]]
            size[level_of[i]] += 1
            people[level_of[i]] += counts[order[i]]
            most_room[level_of[i]] = max(most_room[level_of[i]], room[i])
        for i in span:
            level = level_of[i]
            if room[i] >= 0 and people[level] <= few[order[i]]:
                cells[found], records[found] = order[i], people[level]
                found += 1
            if most_room[level] > 0 and size[level] > 1:
                if not placed[level]:
                    placed[level] = bounds[groups]
                    bounds[groups + 1] = bounds[groups] + size[level]
                    groups += 1
                finer[placed[level]] = order[i]
                placed[level] += 1
        for i in span:
            level = level_of[i]
            size[level], people[level], most_room[level], placed[level] = 0, 0, 0, 0
    return groups, found
