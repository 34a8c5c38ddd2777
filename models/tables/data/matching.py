"""Counting what matches a pattern, which is a cell in which some keys may take any value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarecast.models.arrays import Array, Floats, Ints, kernel
from rarecast.models.tables.data.cells import group, total
from rarecast.models.tables.data.keys import ANY, UNSEEN

# For each key, the new code of each of its levels, or None if the key is dropped.
type Recoding = Sequence[Ints | None]

_TOO_FEW_TO_SPLIT = 4


@dataclass(frozen=True, eq=False)
class Matcher:
    """Cells that each hold some amounts. `ANY`, in a cell or in a pattern, matches every level.

    Attributes
    ----------
    codes
        Shape (cells, keys), stored key by key.
    amounts
        Shape (cells, columns), such as a count for each posterior draw.
    """

    codes: Ints
    amounts: sparse.csr_array

    @classmethod
    def of(cls, codes: Ints, amounts: Floats | Ints | sparse.sparray) -> Self:
        """From cells that may repeat."""
        codes = narrow(codes)
        order = np.argsort(-codes.max(axis=0, initial=0), kind="stable")
        distinct, position = group(codes[:, order])
        given = sparse.coo_array(amounts, dtype=np.float64)
        added = (given.data, (position[given.row].astype(np.int32), given.col.astype(np.int32)))
        shape = len(distinct), given.shape[1]
        return cls(distinct[:, np.argsort(order)].copy("F"), sparse.csr_array(added, shape))

    def recoded(self, recoding: Recoding) -> Self:
        """The same amounts, under coarser keys."""
        return type(self)(narrow(recode(self.codes, recoding)).copy("F"), self.amounts)

    def totals(self, patterns: Ints) -> Floats:
        """The amounts of the cells that match each pattern, shape (patterns, columns)."""
        # The keys with the most levels come first, since they rule out the most cells.
        order, held = np.argsort(-self._largest, kind="stable"), self.amounts
        distinct, position = group(patterns[:, order])
        totals = np.zeros((len(distinct), held.shape[1]))
        levels = int(max(self._largest.max(initial=0), distinct.max(initial=0))) + 1
        wanted = np.ascontiguousarray(distinct, np.int32)
        starts, places = (np.asarray(index, np.int32) for index in (held.indptr, held.indices))
        _add_matches(self.codes.T, order, wanted, levels, starts, places, held.data, totals)
        return totals[position]

    @cached_property
    def _largest(self) -> Ints:
        return np.asarray(self.codes.max(axis=0, initial=0))


def company(patterns: Ints, counts: Ints) -> Ints:
    """The records that match each pattern, its own included, as sdcMicro counts them."""
    if not (patterns == ANY).any():
        position = group(patterns)[1]
        return total(position, counts)[position]
    return Matcher.of(patterns, counts[:, None]).totals(patterns)[:, 0].astype(np.int64)


def blanked(patterns: Ints, masks: Ints) -> Ints:
    """The patterns with `ANY` for the keys in their masks, which hold one bit a key."""
    changed = patterns.copy()
    for key in range(patterns.shape[1]):
        changed[masks >> key & 1 == 1, key] = ANY
    return changed


def recode(codes: Ints, recoding: Recoding) -> Ints:
    """Cells or patterns under coarser keys."""
    pairs = zip(codes.T, recoding, strict=True)
    # The codes of `ANY` and of an unseen level are negative, so they index what is appended.
    kept = [
        np.append(new, [ANY, UNSEEN]).astype(old.dtype)[old]
        for old, new in pairs
        if new is not None
    ]
    return np.stack(kept).T


def narrow(codes: Ints) -> Array:
    """Codes in as few bytes as serve, since a simulated population has millions."""
    return codes.astype(np.int16 if codes.max(initial=0) < 2**15 else np.int32, copy=False)


@kernel()
def _add_matches(
    columns: Ints,
    order: Ints,
    patterns: NDArray[np.int32],
    levels: int,
    starts: NDArray[np.int32],
    places: NDArray[np.int32],
    amounts: Floats,
    totals: Floats,
) -> None:
    """Split the cells and the sorted patterns together, one key at a time.

    A task is the cells `held[row, low:high]` and the patterns from `first` to `last`, which match
    on the keys before `depth`. Cells that no pattern wants drop out, so rare patterns cost little.
    """
    keys, cells = columns.shape
    held = np.empty((keys + 1, cells), np.int32)
    for cell in range(cells):
        held[0, cell] = cell
    size, place = np.zeros(levels - ANY, np.int64), np.full(levels - ANY, -1)
    tasks = [(0, 0, 0, cells, 0, len(patterns))]
    while len(tasks):
        depth, row, low, high, first, last = tasks.pop()
        if depth == keys or high - low <= _TOO_FEW_TO_SPLIT:
            for i in range(low, high):
                cell = held[row, i]
                for pattern in range(first, last):
                    for key in range(depth, keys):
                        wanted, level = patterns[pattern, key], columns[order[key], cell]
                        if wanted != level and wanted != ANY and level != ANY:
                            break
                    else:
                        for entry in range(starts[cell], starts[cell + 1]):
                            totals[pattern, places[entry]] += amounts[entry]
            continue

        named = first
        while named < last and patterns[named, depth] == ANY:
            named += 1
        if named > first:
            tasks.append((depth + 1, row, low, high, first, named))
        if named == last:
            continue
        # A counting sort of the cells whose level is wanted. Slot 0 is for those that have `ANY`.
        column, source, target = columns[order[depth]], held[row], held[depth + 1]
        for i in range(low, high):
            size[column[source[i]] - ANY] += 1
        place[0], used, start = 0, size[0], named
        for end in range(named + 1, last + 1):
            if end == last or patterns[end, depth] != patterns[start, depth]:
                slot = patterns[start, depth] - ANY
                if size[0]:
                    tasks.append((depth + 1, depth + 1, 0, size[0], start, end))
                if size[slot]:
                    tasks.append((depth + 1, depth + 1, used, used + size[slot], start, end))
                place[slot], used, start = used, used + size[slot], end
        for i in range(low, high):
            slot = column[source[i]] - ANY
            size[slot] = 0
            if place[slot] >= 0:
                target[place[slot]] = source[i]
                place[slot] += 1
        place[0] = -1
        for pattern in range(named, last):
            place[patterns[pattern, depth] - ANY] = -1
