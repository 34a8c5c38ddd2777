"""Sets of cells, worked on without ever laying out the whole table."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rarecast.models.arrays import Bools, Ints

# The cells that have, for each key, one of the levels marked in that key's mask.
type Region = tuple[Bools, ...]

_LARGEST_LABEL = 2**62
_REFINEMENTS = 3


def group(codes: Ints) -> tuple[Ints, Ints]:
    """The distinct rows of `codes` in lexical order, and each row's position among them."""
    label, span = np.zeros(len(codes), dtype=np.int64), 1
    for key in codes.T:
        low = int(key.min(initial=0))
        width = int(key.max(initial=0)) - low + 1
        if span * width > _LARGEST_LABEL:
            label, distinct = pd.factorize(label, sort=True)
            span = len(distinct)
        label, span = label * width + (key - low), span * width
    position, distinct = pd.factorize(label, sort=True)
    example = np.empty(len(distinct), dtype=np.int64)
    example[position] = np.arange(len(codes))
    return codes[example], position


def total(position: Ints, counts: Ints, size: int = 0) -> Ints:
    """The sum of `counts` at each position."""
    return np.bincount(position, counts, size).astype(np.int64)


def as_words(codes: Ints) -> NDArray[np.bytes_]:
    """Each row as one string of bytes. They sort as the rows do, however large the table."""
    return np.ascontiguousarray(codes, dtype=">u4").view(f"S{4 * codes.shape[1]}")[:, 0]


def inside(region: Region, codes: Ints) -> Bools:
    """Which cells lie in a region."""
    within = np.ones(len(codes), dtype=bool)
    for mask, key in zip(region, codes.T, strict=True):
        if not mask.all():
            within &= mask[key.clip(0)] & (key >= 0)
    return within


def outside(holes: Sequence[Region], codes: Ints) -> Bools:
    """Which cells lie in none of `holes`."""
    clear = np.ones(len(codes), dtype=bool)
    for hole in holes:
        clear &= ~inside(hole, codes)
    return clear


def every_cell(shape: Sequence[int]) -> Ints:
    """The codes of all the cells of a small table in lexical order, shape (cells, keys)."""
    return np.indices(shape).reshape(len(shape), -1).T


def listed(region: Region) -> Ints:
    """Every cell of a small region, in lexical order."""
    levels = [np.flatnonzero(mask) for mask in region]
    places = every_cell([len(own) for own in levels]).T
    return np.column_stack([own[place] for own, place in zip(levels, places, strict=True)])


def uniform_outside(
    region: Region, holes: Sequence[Region], size: int, rng: np.random.Generator
) -> Ints:
    """Cells drawn evenly, with replacement, from the part of `region` that is in no hole."""
    drawn = np.empty((0, len(region)), dtype=np.int64)
    while len(drawn) < size:
        batch = np.column_stack([rng.choice(np.flatnonzero(mask), size + 1024) for mask in region])
        drawn = np.vstack([drawn, batch[outside(holes, batch)]])
    return drawn[:size]


def count_outside(region: Region, holes: Sequence[Region]) -> int:
    """The number of cells of `region` that lie in none of `holes`, which may overlap."""

    @cache
    def count(key: int, still_in: tuple[int, ...]) -> int:
        if any(all(mask.all() for mask in holes[hole][key:]) for hole in still_in):
            return 0
        if key == len(region):
            return 1
        if not still_in:
            return int(region[key].sum()) * count(key + 1, ())
        alike = Counter(
            tuple(hole for hole in still_in if holes[hole][key][level])
            for level in np.flatnonzero(region[key])
        )
        return sum(levels * count(key + 1, rest) for rest, levels in alike.items())

    return count(0, tuple(range(len(holes))))


def orders_by_frequency(
    codes: Ints, counts: Ints, shape: Sequence[int], fixed: Sequence[bool]
) -> list[Ints]:
    """For each key, its levels from commonest to rarest, in an order that their names cannot sway.

    Equally common levels are told apart by the company that they keep, through colour refinement
    (Weisfeiler and Leman). One seed then gives the same draws whatever the levels are called.
    The keys marked `fixed` keep the order that they have.
    """
    colours = [
        np.arange(size, dtype=np.uint64) * np.uint64(f)
        for size, f in zip(shape, fixed, strict=True)
    ]
    for _ in range(_REFINEMENTS):
        cell = counts.astype(np.uint64)
        for colour, key in zip(colours, codes.T, strict=True):
            cell = pd.util.hash_array(cell) + colour[key]
        cell = pd.util.hash_array(cell)
        for colour, key, keep in zip(colours, codes.T, fixed, strict=True):
            if not keep:
                np.add.at(colour, key, cell)
    return [
        np.arange(size) if keep else np.lexsort((colour, -total(key, counts, size)))
        for size, keep, colour, key in zip(shape, fixed, colours, codes.T, strict=True)
    ]
