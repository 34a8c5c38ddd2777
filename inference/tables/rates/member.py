"""The draws of one log-linear or network model, and what the clump layer makes of its rates."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import numpy as np
import xarray as xr

from rarecast.inference.tables.population.clump_intensity import draw_intensities
from rarecast.inference.tables.population.remainder import Cells, spaced
from rarecast.inference.tables.samplers.rate_sampler import RateSampler
from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.clumps import model as clumps
from rarecast.models.tables.clumps.model import MAX_EXACT_COUNT, ClumpSizes
from rarecast.models.tables.model import RateModel

_TINY = 1e-300
_CELL_DRAWS_FOR_NORMALISER = 1_000_000
# Working out mean rates takes several arrays of draws by cells, so their chunks are smaller.
_COPIES = 4
_RATE_GRID = np.append(0, np.geomspace(1e-4, 1e6, 120))


class Member(ABC):
    """One model's posterior. A draw is an index into the chains laid end to end."""

    # How many draws an average over the posterior needs.
    averaged: ClassVar[int]
    sampler: ClassVar[Callable[..., RateSampler]]
    model: RateModel

    def __init__(self, model: RateModel, idata: xr.DataTree) -> None:
        self.model, self.idata, self.table = model, idata, model.table
        self.total = self.values("total")
        self.count = len(self.total)
        self._clumps = None
        if model.clumps:
            self._clumps = np.stack([self.values(name) for name in clumps.PARAMETERS], axis=1)

    @abstractmethod
    def occupied_rates(self, draw: int, rng: np.random.Generator) -> Floats:
        """A joint draw of the rates of the occupied cells."""

    @abstractmethod
    def mean_rates(self, codes: Ints, draws: Ints, *, leave_one_out: bool = False) -> Floats:
        """The mean of each cell's rate given each draw, shape (draws, cells).

        Where a draw fixes the rates, `leave_one_out` changes nothing.
        """

    def spread(self, codes: Ints, draws: Ints) -> Floats:
        """The variance of each cell's rate given each draw, over its mean squared."""
        return np.zeros((len(draws), len(codes)))

    @abstractmethod
    def draw_cells(self, draw: int, size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """The codes and counts of independent rows, drawn in proportion to the rates."""

    def self_support(self, cells: Cells) -> Floats:
        """What leaving a row out takes from its cell's log rate, beyond a log-normal's loss."""
        return np.zeros(len(cells))

    def values(self, name: str, group: str = "posterior") -> Floats:
        """A variable's draws, along the first axis."""
        array = self.idata[group][name].transpose("chain", "draw", ...).to_numpy()
        return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])

    def clump_sizes(self, draw: int, largest: int) -> ClumpSizes | None:
        """A draw's distribution of the sizes of clumps, if the model has clumps."""
        if self._clumps is None:
            return None
        return clumps.clump_sizes(self._clumps[draw], largest, self.model.remnants)

    def intensities(
        self, draw: int, counts: Ints, rates: Floats, rng: np.random.Generator
    ) -> Floats:
        """Draw what the clumps add up to in cells of these counts and rates."""
        sizes = self.clump_sizes(draw, clumps.largest_exact(counts))
        return rates if sizes is None else draw_intensities(sizes, counts, rates, rng)

    def occupied_shares(self, draw: int, rng: np.random.Generator) -> Floats:
        """A joint draw of the occupied cells' shares of the population."""
        counts, rates = np.append(self.table.counts, 0), self.occupied_rates(draw, rng)
        elsewhere = max(self.total[draw] - rates.sum(), _TINY)
        intensity = self.intensities(draw, counts, np.append(rates, elsewhere), rng)
        return intensity[:-1] / intensity.sum()

    def empty_shares(self, codes: Ints, draws: Ints, rng: np.random.Generator) -> Floats:
        """Draws of the shares of empty cells, shape (draws, cells)."""
        rates, spread = self.mean_rates(codes, draws), self.spread(codes, draws)
        shape, nobody = 1 / spread.clip(1e-12), np.zeros(len(codes), dtype=np.int64)
        rates = (rates * rng.standard_gamma(shape, rates.shape) / shape).clip(_TINY)
        for i, draw in enumerate(draws):
            rates[i] = self.intensities(draw, nobody, rates[i], rng)
        return np.asarray(rates / self._normaliser[draws, None])

    def shares_around_newcomer(
        self, codes: Ints, draws: Ints, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """The shares of empty cells once a record is met in them, and each draw's weight.

        All cells use the same random numbers, so none depends on which others are asked about.
        """
        weight, spread = self.mean_rates(codes, draws), self.spread(codes, draws)
        # Meeting a record adds 1 to a gamma's shape. Its quantile is Wilson and Hilferty's.
        ninth, normal = spread / (1 + spread) / 9, rng.standard_normal((len(draws), 1))
        rates = weight * (1 + spread) * (1 - ninth + normal * np.sqrt(ninth)).clip(0) ** 3
        # The record's own clump, then the unseen clumps, as a process that grows with the rate.
        counts, increments = np.append(1, np.zeros(len(_RATE_GRID) - 1, int)), np.diff(_RATE_GRID)
        for i, draw in enumerate(draws):
            if (sizes := self.clump_sizes(draw, 1)) is not None:
                path = draw_intensities(sizes, counts, np.append(_TINY, increments), rng).cumsum()
                rates[i] = np.interp(rates[i], _RATE_GRID, path)
                weight[i] *= sizes.v[1]
        normaliser = self._normaliser[draws, None]
        return rates / normaliser, (weight / normaliser).clip(_TINY)

    def next_row(self, cells: Cells, draws: Ints, *, leave_one_out: bool) -> Floats:
        """Given each draw, the chance that one more row falls in each cell: (draws, cells)."""
        rates = self.mean_rates(cells.codes, draws, leave_one_out=leave_one_out)
        joining = self._joining(cells.counts - leave_one_out, rates, draws)
        return (joining / self._normaliser[draws, None]).clip(_TINY, 1)

    def log_predictive(self, cells: Cells, *, leave_one_out: bool) -> Floats:
        """The log of `next_row`, averaged over the posterior."""
        draws, parts = spaced(self.count, self.averaged), [np.empty(0)]
        for chunk in cells.chunks(_COPIES * len(draws)):
            chance = self.next_row(chunk, draws, leave_one_out=leave_one_out)
            if leave_one_out:
                # The harmonic mean of a log-normal: that of the draws has no finite variance.
                logs = np.log(chance)
                parts.append(logs.mean(0) - logs.var(0) / 2 - self.self_support(chunk))
            else:
                parts.append(np.log(chance.mean(0)))
        return np.concatenate(parts)

    def replicate(
        self, draw: int, rng: np.random.Generator, unsampled: float | None
    ) -> tuple[Ints, Ints]:
        """As `TableFit.replicate`. With clumps, the number of records is random."""
        if (sizes := self.clump_sizes(draw, 1)) is None:
            return self.draw_cells(draw, round(self.table.sample_size * (unsampled or 1)), rng)
        arrivals = clumps.Arrivals(sizes, unsampled)
        size = max(rng.poisson(arrivals.per_rate * self.total[draw]), 1)
        codes, counts = self.draw_cells(draw, size, rng)
        return codes, arrivals.rows_in(counts, rng)

    def _joining(self, counts: Ints, rates: Floats, draws: Ints) -> Floats:
        """The rates at which further rows join cells of these counts. It overwrites `rates`."""
        if self._clumps is not None:
            counts, remnants = counts.clip(0), self.model.remnants
            largest = int(counts[counts < MAX_EXACT_COUNT].max(initial=0)) + 1
            room = clumps.room_for_sizes(largest, remnants)
            clumps.to_next_row_rates(self._clumps[draws], remnants, *room, counts, rates)
        return rates

    @cached_property
    def _normaliser(self) -> Floats:
        """For each draw, the sum over all cells of the rate at which further rows come."""
        if self._clumps is None:
            return np.asarray(self.total)
        affordable = _CELL_DRAWS_FOR_NORMALISER // len(self.table.counts)
        draws = spaced(self.count, min(max(affordable, 10), self.averaged))
        alone = np.array([sizes.v[1] for d in draws if (sizes := self.clump_sizes(d, 1))])
        sums = alone * self.total[draws]
        for chunk in Cells.of(self.table).chunks(_COPIES * len(draws)):
            rates = self.mean_rates(chunk.codes, draws)
            sums -= alone * rates.sum(1)
            sums += self._joining(chunk.counts, rates, draws).sum(1)
        return np.full(self.count, sums.mean())
