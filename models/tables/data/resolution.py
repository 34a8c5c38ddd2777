"""A key at each of its resolutions: its own levels and, if it is ordinal, ever coarser bins."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.data.table import Table

_BRANCHES = 3


@dataclass(frozen=True, eq=False)
class Resolution:
    """One way to bin a key.

    Attributes
    ----------
    key
        The key's position in the table.
    rank
        How many times its levels were merged: 0 for the levels themselves.
    bins
        The bin of each level.
    coarser
        The next resolution, whose bins are unions of these, or None.
    """

    key: int
    rank: int
    bins: Ints
    coarser: "Resolution | None"

    @cached_property
    def size(self) -> int:
        """The number of bins."""
        return int(self.bins[-1]) + 1

    @cached_property
    def first_level(self) -> Ints:
        """The lowest level in each bin."""
        return np.searchsorted(self.bins, np.arange(self.size))

    @cached_property
    def trunk(self) -> Ints:
        """The coarser bin of each level."""
        return np.zeros_like(self.bins) if self.coarser is None else self.coarser.bins

    @cached_property
    def branch(self) -> Ints:
        """The position of each level's bin inside its coarser bin."""
        return self.bins - self.bins[np.searchsorted(self.trunk, self.trunk)]

    @cached_property
    def even_split(self) -> Floats:
        """P(branch | trunk) where all levels are equally likely, shape (trunks, branches)."""
        levels = np.zeros((self.trunk[-1] + 1, self.branch.max() + 1))
        np.add.at(levels, (self.trunk, self.branch), 1)
        return levels / levels.sum(1, keepdims=True)

    def name(self, table: Table) -> str:
        """Such as "age", or "age in 9 bins"."""
        return table.keys[self.key] + (f" in {self.size} bins" if self.rank else "")

    def labels(self, table: Table) -> list[str]:
        """Each bin's label, such as "sex=Male" or "age=17..19"."""
        name = table.keys[self.key]
        levels = table.levels[name]
        last_level = [*(self.first_level[1:] - 1), len(levels) - 1]
        return [
            f"{name}={levels[first]}" + (f"..{levels[last]}" if self.rank else "")
            for first, last in zip(self.first_level, last_level, strict=True)
        ]


# Some keys, each at one resolution. Every combination of their bins has a factor of its own.
type Term = tuple[Resolution, ...]


def size_of(term: Term) -> int:
    """The number of combinations of a term's bins."""
    return math.prod(part.size for part in term)


def position_in(term: Term, codes: Ints) -> Ints:
    """The combination that each cell lies in, counted in C order."""
    position = np.zeros(len(codes), dtype=np.int64)
    for part in term:
        position = position * part.size + part.bins[codes[:, part.key]]
    return position


def resolutions(table: Table, *, smooth: bool = True) -> list[list[Resolution]]:
    """For each key its resolutions, finest first. A key with one level has none."""
    found = []
    for k, key in enumerate(table.key_list):
        missing = key.levels[-1] is None
        ladder, size = [np.arange(len(key.levels))], len(key.levels) - missing
        while smooth and key.ordinal and size > _BRANCHES:
            # Even bins of about three; "missing" is numbered `size`, so it keeps a bin to itself.
            fewer = -(-size // _BRANCHES)
            ladder.append(ladder[-1] * fewer // size)
            size = fewer
        linked: list[Resolution] = []
        for rank in reversed(range(len(ladder))):
            linked.insert(0, Resolution(k, rank, ladder[rank], linked[0] if linked else None))
        found.append(linked if len(key.levels) > 1 else [])
    return found
