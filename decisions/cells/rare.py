"""The test for rare cells: whether a cell's count in the population is below a threshold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.decisions.cells import queries
from rarecast.decisions.cells.exposure import Exposure
from rarecast.decisions.cells.reasons import Census
from rarecast.decisions.cells.records import fitted_rows, portable, score_rows
from rarecast.decisions.cells.surprise import surprise
from rarecast.inference.sampling import whole_seed
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.margins.population import Population
from rarecast.inference.tables.population.remainder import Cells
from rarecast.models.arrays import Array, Floats, Json, Seed
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import as_pandas
from rarecast.models.partitions import Origins, dask_origins, dask_partitions, is_dask
from rarecast.models.tables.data.matching import company
from rarecast.models.tables.data.table import Pattern, along, beside

_WHOLE = ("population_mode", "population_q05", "population_median", "population_q95")
_RISKS = ("p_rare", "p_low_rate", "p_unique", "match_risk")
_COLUMNS = ("population_mean", "population_sd", *_WHOLE, "skewness", *_RISKS)


def rare_cells(
    fit: TableFit,
    *,
    population_size: float | None = None,
    threshold: float = 5,
    fdr: float = 0.05,
    random_seed: Seed = None,
    missing: str = "level",
    household: str | None = None,
    sensitive: str | Sequence[str] | None = None,
) -> "RareCells":
    """Test each occupied cell for a population count F below `threshold`.

    Parameters
    ----------
    fit
        A fit of any table model.
    population_size
        The size of the population that was sampled. By default it is the sum of the survey
        weights. With neither, the file is the population: F is known, and `surprise` ranks.
    threshold
        A cell is rare if F is strictly below it.
    fdr
        The largest share of the cells called rare that may be expected not to be.
    random_seed
        For what is simulated. By default the fit's seed.
    missing
        "level" if a missing key is a value like any other, or "wildcard" if it matches any value.
    household
        A column that names each record's household. `records` then has `household_risk`.
    sensitive
        Columns that the keys must not reveal. `records` then has `l_diversity_` and `p_reveal_`
        for each.
    """
    population = population_of(fit, population_size, random_seed, missing)
    if not isinstance(threshold, Real) or not 0 < threshold < math.inf:
        raise InputError(f"The threshold must be a positive number, not {threshold!r}.")
    if not isinstance(fdr, Real) or not 0 <= fdr < 1:
        raise InputError(f"fdr must be a share from 0 to below 1, such as 0.05, not {fdr!r}.")
    exposure = Exposure.of(fit.table, household, sensitive)
    size, seed = population.size, population.random_seed
    return RareCells(fit, size, threshold, fdr, seed, missing, exposure)


def population_of(fit: TableFit, size: float | None, random_seed: Seed, missing: str) -> Population:
    """The population that a decision about this fit is made in, from a user's options."""
    if not isinstance(fit, TableFit):
        raise InputError(
            f"Expected a table's fit, such as fit(Stack(table)), not {type(fit).__name__}."
        )
    seed = (fit.random_seed or 0) if random_seed is None else whole_seed(random_seed)
    wildcard = choose("meaning of missing", missing, ("level", "wildcard")) == "wildcard"
    wildcard &= bool(fit.table.lacking.any())
    return Population(fit, fit.table.population(size), seed, wildcard)


@dataclass(frozen=True, repr=False, eq=False)
class RareCells(Displayed):
    """What `rare_cells` found. The attributes are its arguments, with the defaults filled in."""

    fit: TableFit
    population_size: float
    threshold: float
    fdr: float
    random_seed: int
    missing: str
    exposure: Exposure

    def to_frame(self) -> pd.DataFrame:
        """One row an occupied cell: the keys, the posterior of F, the risks and `is_rare`."""
        table = self.fit.table
        is_rare = self.statistics["p_rare"] >= self.cutoff
        return beside(table.label_frame(table.codes), self.statistics | {"is_rare": is_rare})

    def to_xarray(self) -> xr.Dataset:
        """The same, along the dimension `cell`."""
        return along("cell", self.to_frame())

    def records(self, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """Rows, then `p_rare`, `p_unique`, `match_risk`, `surprise`, `is_rare` and `reason`.

        Parameters
        ----------
        frame
            New rows, which may hold levels never seen. By default the rows that were fitted.
            Those of a Dask DataFrame are scored into another.
        """
        rows, fitted = fitted_rows(self.fit.table) if frame is None else frame, frame is None
        if not is_dask(rows):
            return score_rows(self, as_pandas(rows), origins=Origins(), fitted=fitted)
        if self.exposure.columns:
            raise InputError(
                "Households and sensitive values need the rows in memory, not in Dask."
            )
        from dask.dataframe import from_delayed

        score = partial(score_rows, portable(self), origins=dask_origins(rows), fitted=fitted)
        parts = dask_partitions(rows).map(score).map(partial(pd.DataFrame.reset_index, drop=True))
        return from_delayed(parts.tasks, meta=score(rows._meta), verify_meta=False)

    def query(self, cells: Pattern | pd.DataFrame) -> pd.DataFrame:
        """The posterior of F in any cells, sampling zeros and structural zeros included.

        Parameters
        ----------
        cells
            A frame with a column for each key, or a dict from some keys to a level or a list of
            levels, which stands for every cell that agrees with it.
        """
        table = self.fit.table
        codes = (queries.agreeing if isinstance(cells, Mapping) else queries.named)(table, cells)
        position, counts = table.find(codes), table.counts_at(codes)
        empty = (counts == 0) & ~table.impossible(codes)
        of_empty = self._summaries(Cells.of(table, self.population_size, codes[empty]))
        columns = {"sample_count": counts}
        for name in _COLUMNS:
            in_structural_zero = int(name in ("p_rare", "p_low_rate"))
            of_occupied = self.statistics[name][position]
            columns[name] = np.where(counts > 0, of_occupied, in_structural_zero)
            columns[name][empty] = of_empty[name]
        return beside(table.label_frame(codes), columns)

    def sampling_zeros(self) -> pd.Series:
        """A summary of the cells that could hold a record and hold none, however many they are.

        Returns
        -------
        pandas.Series
            `cells`; `share`, the chance that one more record falls in one of them;
            `population_mean`, their expected members together; and `p_rare`, the mean over them.
        """
        table = self.fit.table
        occupied = self.fit.log_predictive(Cells.of(table), leave_one_out=False)
        empty = table.size - len(table.counts)
        share = max(1 - float(np.exp(occupied).sum()), 0.0) if empty else 0.0
        some = queries.some_empty(table, table.region({}), self.fit.generator(self.random_seed))
        p_rare = self._summaries(Cells.of(table, self.population_size, some))["p_rare"]
        summary = {
            "cells": empty,
            "share": share,
            "population_mean": share * (self.population_size - table.sample_size),
            "p_rare": float(p_rare.mean()) if empty else math.nan,
        }
        return pd.Series(summary, dtype=object, name="sampling zeros")

    def minimum(
        self,
        where: queries.Where | None = None,
        *,
        sampling_zeros: bool = False,
        expected: bool = False,
        draws: int = 4000,
    ) -> xr.DataArray:
        """Draws of the smallest population count in a set of cells.

        Parameters
        ----------
        where
            A mask over the rows of `to_frame()`, or a function from that frame to one; a dict
            from some keys to a level or a list of levels; or a frame of cells, occupied or not.
            By default every occupied cell.
        sampling_zeros
            Whether a dict, or the default, takes in the empty cells too.
        expected
            Take the smallest expected count N p, as the paper does, in place of the count F.
        draws
            How many to return, along the dimension `draw`.
        """
        where = {} if where is None else where
        least = queries.minimum(self, where, sampling_zeros, expected, draws)
        return xr.DataArray(least, {"draw": np.arange(draws)}, "draw", name="minimum")

    @cached_property
    def population(self) -> Population:
        """The posterior of the whole population, which margins are read from."""
        return population_of(self.fit, self.population_size, self.random_seed, self.missing)

    @cached_property
    def exposed(self) -> Json:
        """The figures for households and sensitive columns in the fitted rows, as JSON."""
        if not self.exposure.columns or self.fit.table.frame is None:
            return {}
        return self.exposure.summary(fitted_rows(self.fit.table), self.records())

    @cached_property
    def census(self) -> Census:
        """The counts that reasons are found in."""
        return Census.of(self.population, self.threshold)

    @cached_property
    def statistics(self) -> dict[str, Array]:
        """The columns of `to_frame` that describe each occupied cell."""
        table, wildcard = self.fit.table, self.population.wildcard
        occupied = Cells.of(table, self.population_size)
        alike = company(table.patterns(table.codes), table.counts) if wildcard else table.counts
        summaries = self._summaries(occupied)
        bits = surprise(self.fit, occupied, leave_one_out=True)
        return {"sample_count": alike, **summaries, "surprise": bits}

    @cached_property
    def cutoff(self) -> float:
        """The least `p_rare` that is called rare. New rows are held to it too."""
        return rejection_cutoff(self.statistics["p_rare"], self.fdr)

    def _summaries(self, cells: Cells) -> dict[str, Array]:
        population, rng = self.population, self.fit.generator(self.random_seed)
        if population.wildcard and len(cells):
            blocks = population.counts(self.fit.table.patterns(cells.codes))
            given = self.threshold, population.ratio, population.size, rng
            parts = [block.summary(*given) for block in blocks]
            found = {name: np.concatenate([part[name] for part in parts]) for name in _COLUMNS}
        else:
            found = self.fit.remainder(cells, self.threshold, rng)._asdict()
        return {
            name: found[name].astype(np.int64 if name in _WHOLE else float) for name in _COLUMNS
        }

    @override
    def card(self) -> Card:
        frame, table = self.to_frame(), self.fit.table
        rare = frame["is_rare"]
        is_census = not self.population.is_sampled
        facts = {
            "population": "the file itself" if is_census else f"{self.population_size:,.0f}",
            "rare": f"fewer than {self.threshold:g} members",
            "false discovery rate": self.fdr,
            "records in rare cells": f"{table.counts[rare].sum():,} of {table.sample_size:,}",
        }
        shown = ["sample_count", "population_mean", "p_rare", "p_unique", "surprise"]
        ranked = frame.sort_values("surprise" if is_census else "p_rare", ascending=False)
        return Card(
            f"{rare.sum():,} of {len(frame):,} occupied cells are rare",
            facts,
            ranked[[*frame.columns[: len(table.keys)], *shown]].head(10),
        )


def rejection_cutoff(p_rare: Floats, fdr: float) -> float:
    """The least probability in the largest top-ranked set whose mean (1 - p) is at most `fdr`.

    Ties stay together, and a cell that is certainly not rare is never taken. The result is at most
    1 - fdr, which any cell could meet alone.
    """
    values, ties = (a[::-1] for a in np.unique(p_rare[p_rare > 0], return_counts=True))
    within = np.cumsum((1 - values) * ties) <= fdr * np.cumsum(ties)
    return float(values[within].min(initial=1 - fdr))
