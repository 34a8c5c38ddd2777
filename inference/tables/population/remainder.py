"""The distribution of a cell's unsampled remainder F - f, from what a fit says draw by draw.

Small values, on which every risk turns, have their probabilities worked out for each draw and
averaged. Larger values, which may reach into the millions, are simulated.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from scipy.special import exprel, pdtr

from rarecast.inference.tables.population.weights import unsampled_ratio
from rarecast.models.arrays import Bools, Floats, Ints, kernel
from rarecast.models.tables.data.table import Table

if TYPE_CHECKING:
    from rarecast.inference.tables.fit import TableFit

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
    def of(cls, table: Table, population: float, codes: Ints | None = None) -> Self:
        """The cells with these codes, or else the occupied ones, in a population of this size."""
        counts = table.counts if codes is None else table.counts_at(codes)
        codes = table.codes if codes is None else codes
        ratio = unsampled_ratio(table, population, codes)
        return cls(codes, counts, ratio, math.floor(population - table.sample_size + 1e-6))

    @classmethod
    def occupied(cls, table: Table, ratio: float | Floats = 0.0) -> Self:
        """Every cell that holds a record."""
        return cls(table.codes, table.counts, np.full(len(table.counts), ratio))

    @classmethod
    def at(cls, table: Table, codes: Ints, ratio: float = 0.0) -> Self:
        """The cells with these codes."""
        return cls(codes, table.counts_at(codes), np.full(len(codes), ratio))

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


def summarise(
    fit: "TableFit", cells: Cells, threshold: float, rng: np.random.Generator
) -> Remainder:
    """The distribution of F in each cell, for any fit."""
    draws, parts = fit.some_draws(), [np.empty((len(Remainder._fields), 0))]
    for chunk in cells.chunks(len(draws)):
        sampled = fit.table.sample_size * fit.cell_probabilities(chunk, draws, rng)
        unsampled = chunk.ratio[:, None] * sampled
        if chunk.ratio.any():
            head, simulated = _poisson_head(unsampled, _HEAD), np.sort(rng.poisson(unsampled))
        else:
            head, simulated = np.ones((len(chunk), 1)), np.zeros((len(chunk), 1), dtype=np.int64)
        of_counts = _splice(chunk.counts, head, simulated, float(threshold))
        low_rate = (sampled + unsampled < threshold).mean(1)
        parts.append(np.vstack([of_counts, _skewness(sampled), low_rate]))
    return Remainder(*np.hstack(parts))


def newcomer(fit: "TableFit", cells: Cells, threshold: float) -> Floats:
    """`TableFit.newcomer`. Given a draw, the record's companions are Poisson."""
    draws, parts = fit.some_draws(), [np.empty((3, 0))]
    most_companions = math.ceil(threshold) - 2
    for chunk in cells.chunks(len(draws)):
        shares, weights = fit.newcomer_shares(chunk, draws, fit.generator())
        rates = fit.table.sample_size * chunk.ratio[:, None] * shares
        rare = pdtr(most_companions, rates) if most_companions >= 0 else np.zeros_like(rates)
        risks = rare, np.exp(-rates), exprel(-rates)
        parts.append(np.vstack([np.average(risk, axis=1, weights=weights) for risk in risks]))
    return np.hstack(parts)


@kernel(fastmath=True)
def _poisson_head(rates: Floats, length: int) -> Floats:
    """Poisson probabilities of 0 to `length` - 1, averaged along the second axis of `rates`."""
    cells, draws = rates.shape
    head = np.zeros((cells, length))
    for cell in range(cells):
        rate = rates[cell].copy()
        term = np.exp(-rate)
        largest = rate.max()
        for j in range(length):
            head[cell, j] = term.sum() / draws
            if j > largest and head[cell, j] < 1e-18:
                break
            step = 1 / (j + 1)
            for draw in range(draws):
                term[draw] *= rate[draw] * step
    return head


@kernel()
def describe(
    count: int, values: Floats, mass: Floats, widths: Floats, threshold: float
) -> tuple[float, float, float, float, float, float, float, float, float]:
    """The first nine summaries of `Remainder`, for F = count + a discrete variable.

    Each `mass` is spread evenly over `widths` whole numbers centred on one of the rising `values`.
    """
    whole = mass.sum()
    mean = (values * mass).sum() / whole
    variance = rare = inverse = below = 0.0
    quantiles, found = np.zeros(len(QUANTILES)), 0
    for i in range(len(values)):
        share, first = mass[i] / whole, count + values[i] - (widths[i] - 1) / 2
        variance += share * (values[i] - mean) ** 2
        rare += share * min(max(np.ceil(threshold - first) / widths[i], 0.0), 1.0)
        inverse += share / (count + values[i]) if first > 0 else 0.0
        while found < len(QUANTILES) and below + share >= QUANTILES[found]:
            quantiles[found] = first + np.ceil(widths[i] * (QUANTILES[found] - below) / share) - 1
            found += 1
        below += share
    unique = mass[count + values == 1].sum() / whole
    mode = count + values[np.argmax(mass / widths)]
    rare = 1.0 if count + values[-1] + widths[-1] / 2 < threshold else min(rare, 1.0)
    low, median, high = quantiles
    return count + mean, np.sqrt(variance), mode, low, median, high, rare, unique, inverse


@kernel()
def _splice(counts: Ints, head: Floats, simulated: Ints, threshold: float) -> Floats:
    """Summaries from the probabilities in `head`, and the sorted `simulated` values beyond."""
    length = head.shape[1]
    summaries = np.empty((9, len(counts)))
    for cell in range(len(counts)):
        beyond = 1 - head[cell].sum()
        tail = simulated[cell][simulated[cell] >= length].astype(np.float64)
        if len(tail) == 0:
            tail = np.full(1, float(length))
        values = np.concatenate((np.arange(length).astype(np.float64), tail))
        each = beyond / len(tail) if beyond > 1e-12 else 0.0
        mass = np.concatenate((head[cell], np.full(len(tail), each)))
        summary = describe(counts[cell], values, mass, np.ones(len(values)), threshold)
        for i in range(9):
            summaries[i, cell] = summary[i]
        peak, density = _densest(tail)
        if beyond * density > head[cell].max():
            summaries[2, cell] = counts[cell] + peak
        else:
            summaries[2, cell] = counts[cell] + np.argmax(head[cell])
    return summaries


@kernel()
def _densest(ordered: Floats) -> tuple[float, float]:
    """The middle of the shortest run that holds half of the values, and the density on it."""
    half = len(ordered) // 2
    spans = ordered[half:] - ordered[: len(ordered) - half]
    start = np.argmin(spans)
    return ordered[start + half // 2], (half + 1) / len(ordered) / (spans[start] + 1)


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
