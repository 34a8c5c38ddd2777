"""The rhythm of readings: whether positions along a line of time lie near a regular grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rarecast.models.arrays import Floats, Ints

_SAMPLE_ROWS = 100_000
_WIDEST_SPREAD = 0.7
_CHANCE = 0.01
_DUPLICATE = 0.01  # of a step


def common_interval(ticks: Ints, entity_index: Ints) -> tuple[int, bool]:
    """The longest interval that divides every wait within an entity, or 0 if there is no wait.

    Also returns whether the rows fill so much of that grid that no coarser one need be tried.
    """
    first, last = np.full((2, entity_index.max() + 1), [[ticks.max()], [ticks.min()]])
    np.minimum.at(first, entity_index, ticks)
    np.maximum.at(last, entity_index, ticks)
    interval = int(np.gcd.reduce(ticks - first[entity_index]))
    span = np.maximum(last - first, 0).sum(dtype=float)
    return interval, (len(ticks) - len(first)) * float(interval) >= 0.4 * span


def shown_by(multiple: float, waits: int) -> bool:
    """Whether so many waits, all of them a multiple of a shorter step, are more than chance."""
    return multiple <= 1 or bool(waits >= 2 and waits * np.log(multiple) >= np.log(30))


def sample_rows(ticks: Ints | Floats, entity_index: Ints) -> Ints:
    """The rows of enough entities to show a rhythm, by entity and then by time."""
    last = np.searchsorted(np.bincount(entity_index).cumsum(), _SAMPLE_ROWS)
    rows = np.flatnonzero(entity_index <= last)
    return rows[np.lexsort((ticks[rows], entity_index[rows]))]


@dataclass(frozen=True)
class Readings:
    """Positions in time, sorted by entity and time, with each entity's waits between them."""

    positions: Floats
    since_first: Floats
    waits: Floats  # from the row before; 0 on an entity's first row

    @classmethod
    def of(cls, positions: Floats, entity_index: Ints) -> Self:
        """From rows that are sorted already."""
        opens = np.diff(entity_index, prepend=-1) != 0
        waits = np.where(opens, 0, np.diff(positions, prepend=0))
        return cls(positions, positions - positions[opens][opens.cumsum() - 1], waits)

    def usual_wait(self) -> float:
        """The mean length of the shortest kind of wait, of which gaps are multiples."""
        waits = self.waits[self.waits > 0]
        if not waits.size:
            return 0
        wait = np.median(waits[waits <= 1.5 * np.quantile(waits, 0.1)])
        for longest in (1, 3, np.inf):  # each estimate counts the steps in longer gaps
            steps = np.round(waits / wait)
            if (used := (steps >= 1) & (steps <= longest)).any():
                wait = waits[used].sum() / steps[used].sum()
        return float(wait)

    def count(self, size: float) -> int:
        """The waits, less those between rows so close that they are duplicates."""
        return int(np.count_nonzero(self.waits > _DUPLICATE * size))

    def spread(self, size: float, least: int) -> float | None:
        """The share of a step over which readings scatter, or None if they keep no such step.

        It takes `least` waits to show a step, unless the scatter is slight.
        """
        phases = self.since_first / size
        centre = np.angle(np.exp(2j * np.pi * phases).mean()) / (2 * np.pi)
        off, n = (phases - centre + 0.5) % 1 - 0.5, self.count(size)
        width = float(np.ptp(np.quantile(off, [0.02, 0.98]) if n > 50 else off))
        # The range of n + 1 uniform phases is below `width` with about this probability.
        chance = (n + 1) * width**n
        sure = width <= _WIDEST_SPREAD and chance < _CHANCE and (n >= least or width < 0.01)
        return width if sure else None

    def slack(self, size: float, origin: float, pad: float, late: float) -> float:
        """How far to move the edges between steps, so that none is within `pad` of the readings.

        Readings on both sides of an edge count toward the step that it begins, unless most come
        more than `late` before it. Any others stay in the step that they are in.
        """
        phases = np.sort((self.positions - origin) % size)
        gaps = np.diff(phases, append=phases[0] + size)
        start, width = phases[(gaps.argmax() + 1) % len(phases)], size - gaps.max()
        room, before_edge = min(gaps.max() / 2, max(size / 4, 1.5 * pad)), size - start - width
        if start > phases[0]:
            ends = np.quantile((phases - start) % size + start - size, 0.75) < -late
        elif min(start, before_edge) < pad:
            ends = before_edge < start
        else:
            return 0
        return float(before_edge - room if ends else room - start + size * (start > phases[0]))

    def apart(self, size: float, shift: float) -> bool:
        """Whether steps that begin at `shift` give each reading one of its own."""
        steps = np.floor((self.positions - shift) / size)
        return not ((np.diff(steps) == 0) & (self.waits[1:] > _DUPLICATE * size)).any()
