"""The distribution of a cell's unsampled remainder F - f, from what a fit says draw by draw.

Small values, on which every risk turns, have their probabilities worked out for each draw and
averaged. Larger values, which may reach into the millions, are simulated.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rarecast.inference.tables.population.weights import unsampled_ratio
from rarecast.models.arrays import Bools, Floats, Ints, kernel
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.variates import INNER, LEAN

QUANTILES = (0.05, 0.5, 0.95)
CHUNK_VALUES = 4_000_000
_HEAD = 64
_CELL_DRAWS = 10_000_000
_FEWEST_DRAWS, _MOST_DRAWS = 100, 1000


@dataclass(frozen=True)
class Cells:
    """Some cells of a table, occupied or not.

    Attributes
    ----------
    codes
        Shape (cells, keys).
    counts
        The sample count f.
    ratio
        Unsampled members of the population per sampled one: (N - n) / n, or by cell under weights.
    unsampled
        N - n, which no cell's remainder can exceed.
    """

    codes: Ints
    counts: Ints
    ratio: Floats
    unsampled: float = math.inf

    @classmethod
    def of(cls, table: Table, population: float | None = None, codes: Ints | None = None) -> Self:
        """The cells with these codes, or else the occupied ones, in a population of any size."""
        counts = table.counts if codes is None else table.counts_at(codes)
        codes = table.codes if codes is None else codes
        if population is None:
            return cls(codes, counts, np.zeros(len(codes)))
        ratio = unsampled_ratio(table, population, codes)
        return cls(codes, counts, ratio, math.floor(population - table.sample_size + 1e-6))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, which: slice | Ints | Bools) -> Self:
        return type(self)(self.codes[which], self.counts[which], self.ratio[which], self.unsampled)

    def chunks(self, draws: int) -> Iterator[Self]:
        """The same cells, few enough at a time to hold this many draws of each."""
        step = max(CHUNK_VALUES // draws, 1)
        return (self[start : start + step] for start in range(0, len(self), step))


class Remainder(NamedTuple):
    """Summaries of each cell's population count F and share p, each of shape (cells,)."""

    population_mean: Floats
    population_sd: Floats
    population_mode: Floats
    population_q05: Floats
    population_median: Floats
    population_q95: Floats
    p_rare: Floats
    p_unique: Floats
    match_risk: Floats
    skewness: Floats
    p_low_rate: Floats


def affordable_draws(cells: int) -> int:
    """How many draws to use on a table with this many occupied cells."""
    return min(max(_CELL_DRAWS // cells, _FEWEST_DRAWS), _MOST_DRAWS)


def spaced(count: int, most: int) -> Ints:
    """Evenly spaced numbers below `count`: all of them, or else `most`."""
    return np.arange(min(count, most)) * count // max(min(count, most), 1)


def summarise(cells: Cells, sampled: Floats, threshold: float, rng: np.random.Generator) -> Floats:
    """The fields of `Remainder`, from each cell's expected sample count in each draw."""
    unsampled = cells.ratio[:, None] * sampled
    if cells.ratio.any():
        head, simulated = np.zeros((len(cells), _HEAD)), np.sort(rng.poisson(unsampled))
        _poisson_head(unsampled, np.exp(-unsampled), head)
    else:
        head, simulated = np.ones((len(cells), 1)), np.zeros((len(cells), 1), dtype=np.int64)
    room, of_counts = np.ones((3, _HEAD + sampled.shape[1])), np.empty((len(cells), 9))
    limits = float(threshold), float(cells.unsampled)
    _splice(cells.counts, head, simulated, *limits, room, of_counts)
    return np.vstack([of_counts.T, _skewness(sampled), (sampled + unsampled < threshold).mean(1)])


@kernel(**LEAN, fastmath=True)
def _poisson_head(rates: Floats, terms: Floats, head: Floats) -> None:
    """Poisson probabilities from 0 up, averaged over each row of `rates`, from those of 0."""
    for cell in range(len(rates)):
        rate, term, largest = rates[cell], terms[cell], 0.0
        for draw in range(len(rate)):
            largest = max(largest, rate[draw])
        for j in range(head.shape[1]):
            total, step = 0.0, 1 / (j + 1)
            for draw in range(len(rate)):
                total += term[draw]
                term[draw] *= rate[draw] * step
            head[cell, j] = total / len(rate)
            if j > largest and head[cell, j] < 1e-18:
                break


@kernel(**INNER)
def describe(
    count: int, values: Floats, mass: Floats, widths: Floats, threshold: float, summary: Floats
) -> None:
    """Put in `summary` the first nine fields of `Remainder`, for F = count + a discrete variable.

    Each `mass` is spread evenly over `widths` whole numbers centred on one of the rising `values`.
    """
    whole = mean = variance = rare = unique = inverse = below = densest = 0.0
    for i in range(len(values)):
        whole, mean = whole + mass[i], mean + mass[i] * values[i]
    mean, found = mean / whole, 0
    for i in range(len(values)):
        share, first = mass[i] / whole, count + values[i] - (widths[i] - 1) / 2
        variance += share * (values[i] - mean) * (values[i] - mean)
        rare += share * min(max(np.ceil(threshold - first) / widths[i], 0.0), 1.0)
        unique += share if count + values[i] == 1 else 0.0
        inverse += share / (count + values[i]) if first > 0 else 0.0
        if share / widths[i] > densest:
            densest, summary[2] = share / widths[i], count + values[i]
        while found < len(QUANTILES) and below + share >= QUANTILES[found]:
            part = min((QUANTILES[found] - below) / share, 1.0)
            summary[3 + found] = first + np.ceil(widths[i] * part) - 1
            found += 1
        below += share
    certain = count + values[len(values) - 1] + widths[len(values) - 1] / 2 < threshold
    summary[0], summary[1] = count + mean, math.sqrt(variance)
    summary[6], summary[7], summary[8] = 1.0 if certain else min(rare, 1.0), unique, inverse


@kernel(**LEAN)
def _splice(
    counts: Ints,
    head: Floats,
    simulated: Ints,
    threshold: float,
    most: float,
    room: Floats,
    summaries: Floats,
) -> None:
    """Summaries from the probabilities in `head`, and the sorted `simulated` values beyond."""
    values, mass, ones, length = room[0], room[1], room[2], head.shape[1]
    for cell in range(len(counts)):
        beyond, highest, used = 1.0, 0.0, length
        for j in range(length):
            values[j], mass[j] = min(j, most), head[cell, j]
            beyond, highest = beyond - mass[j], max(highest, mass[j])
        values[length] = min(length, most)
        for draw in range(simulated.shape[1]):
            if simulated[cell, draw] >= length:
                values[used], used = min(simulated[cell, draw], most), used + 1
        tail = max(used - length, 1)
        for j in range(length, length + tail):
            mass[j] = beyond / tail if beyond > 1e-12 else 0.0
        describe(counts[cell], values[: length + tail], mass, ones, threshold, summaries[cell])

        # The tail's mode is the middle of the shortest run that holds half of its values.
        half, start = tail // 2, length
        for j in range(length, length + tail - half):
            if values[j + half] - values[j] < values[start + half] - values[start]:
                start = j
        if beyond * (half + 1) / tail / (values[start + half] - values[start] + 1) > highest:
            summaries[cell, 2] = counts[cell] + values[start + half // 2]


def _skewness(shares: Floats) -> Floats:
    # Scaled first, since the cube of a share of 1e-120 underflows.
    scaled = _share(shares, shares.max(1, keepdims=True))
    centred = scaled - scaled.mean(1, keepdims=True)
    square = centred * centred
    variance = square.mean(1)
    return _share((square * centred).mean(1), variance**1.5) * (variance > 1e-24)


def _share(part: Floats, whole: Floats) -> Floats:
    """The ratio of the two, and 1 where the whole is nothing."""
    return np.divide(part, whole, out=np.ones_like(part), where=whole > 0)
