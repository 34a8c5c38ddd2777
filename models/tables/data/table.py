"""A contingency table, held as its occupied cells."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Self, override

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import as_pandas, names
from rarecast.models.partitions import Origins, Partitions, dask_origins, dask_partitions, is_dask
from rarecast.models.tables.data import cells
from rarecast.models.tables.data.arranging import by_frequency, check_keys, forbidding
from rarecast.models.tables.data.cells import Region
from rarecast.models.tables.data.doubts import key_doubts, weight_doubts
from rarecast.models.tables.data.keys import ANY, Key, Level, checked_edges, per_key
from rarecast.models.tables.data.tally import COUNT, MAX_RECORDS, SQUARE, WEIGHT, Tally

MAX_KEYS = 60
MAX_CELLS = 10**250

type Pattern = Mapping[str, object]


@dataclass(frozen=True, repr=False, eq=False)
class Table(Displayed):
    """Counts of records by their combination of keys. Build one with `Table.from_frame`.

    Attributes
    ----------
    codes
        The occupied cells, shape (cells, keys), in lexical order. A code is a position in `levels`.
    counts
        The records in each occupied cell.
    weights
        The sum of the survey weights in each occupied cell, or None.
    weight_squares
        The sum of their squares, or None where it is not known.
    frame
        The rows that were counted. The table of a loaded fit has none.
    """

    key_list: tuple[Key, ...]
    codes: Ints
    counts: Ints
    weights: Floats | None = None
    structural: tuple[Region, ...] = ()
    frame: pd.DataFrame | None = None
    weight_squares: Floats | None = None

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        keys: str | Iterable[str],
        *,
        ordinal: str | Iterable[str] | None = None,
        count: str | None = None,
        weight: str | None = None,
        levels: Mapping[str, Iterable[object]] | None = None,
        bins: Mapping[str, Iterable[float]] | None = None,
        structural_zeros: Pattern | Iterable[Pattern] | None = None,
    ) -> "Table":
        """Count the rows of a pandas, Polars, Arrow or Dask frame. Missing is a level of its own.

        Parameters
        ----------
        keys
            The columns to cross-classify by.
        ordinal
            The keys whose levels have an order: that of `levels`, of an ordered categorical, or
            of the numbers in them.
        count
            A column with the number of records that each row stands for.
        weight
            A column of survey weights: the members of the population per record.
        levels
            For some keys, every level in order, those that no row has included.
        bins
            For some numeric keys, the edges to cut at. A bin holds its lower edge, values beyond
            the ends get bins of their own, and the key is ordinal.
        structural_zeros
            Combinations that cannot occur, such as ``[{"class": "crew", "age": "child"}]``.
            A value may be a list of levels.
        """
        if is_dask(frame):
            used = dict.fromkeys([*names(keys), *names(count), *names(weight)])
            parts = dask_partitions(frame[[choose("column", one, frame.columns) for one in used]])
            origins = dask_origins(frame)
        else:
            frame = as_pandas(frame)
            parts, origins = Partitions.of([frame]), Origins()
        options = ordinal, count, weight, levels, bins, structural_zeros
        return replace(tabulate(parts, origins, keys, *options), frame=frame)

    @property
    def keys(self) -> tuple[str, ...]:
        """The names of the keys."""
        return tuple(key.name for key in self.key_list)

    @property
    def ordinal(self) -> tuple[str, ...]:
        """The names of the keys whose levels are in order."""
        return tuple(key.name for key in self.key_list if key.ordinal)

    @property
    def levels(self) -> dict[str, tuple[Level, ...]]:
        """Each key's levels, commonest first unless ordinal or stated. None is missing."""
        return {key.name: key.levels for key in self.key_list}

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of levels of each key."""
        return tuple(len(key.levels) for key in self.key_list)

    @cached_property
    def size(self) -> int:
        """The number of cells, occupied or not, that are not structural zeros."""
        return cells.count_outside(self.region({}), self.structural)

    @cached_property
    def sample_size(self) -> int:
        """The number of records."""
        return int(self.counts.sum())

    def to_frame(self) -> pd.DataFrame:
        """One row an occupied cell: the keys and `sample_count`."""
        return beside(self.label_frame(self.codes), {"sample_count": self.counts})

    def to_xarray(self) -> xr.Dataset:
        """The same, along the dimension `cell`."""
        return along("cell", self.to_frame())

    def encode(self, frame: pd.DataFrame) -> Ints:
        """The codes of any rows, shape (rows, keys): `keys.UNSEEN` for a level never seen."""
        return np.stack([key.encode(frame) for key in self.key_list]).T

    def relabel(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Rows of the original file, with the levels that a recoding of this table gave them."""
        changed = frame.copy(deep=False)
        for key in (key for key in self.key_list if key.finer):
            changed[key.name] = key.relabel(frame)
        return changed

    def patterns(self, codes: Ints, wildcard: bool = True) -> Ints:
        """The same cells, with `keys.ANY` for each missing key if that is a `wildcard`."""
        missing = np.array([key.missing for key in self.key_list])
        return np.where(codes == missing, ANY, codes) if wildcard else codes

    @property
    def lacking(self) -> Bools:
        """Which keys each occupied cell lacks, shape (cells, keys)."""
        return np.asarray(self.patterns(self.codes) == ANY)

    def label_frame(self, codes: Ints) -> pd.DataFrame:
        """The levels that some cells have, one column a key."""
        return pd.DataFrame(
            {key.name: key.labels(codes[:, k]) for k, key in enumerate(self.key_list)}
        )

    def find(self, codes: Ints) -> Ints:
        """The position of each cell among the occupied ones, or -1."""
        words = cells.as_words(codes)
        position = np.searchsorted(self._words, words).clip(max=len(self.counts) - 1)
        return np.where(self._words[position] == words, position, -1)

    def counts_at(self, codes: Ints) -> Ints:
        """The records in any cells."""
        position = self.find(codes)
        return np.where(position < 0, 0, self.counts[position])

    def margin(self, key: int) -> Ints:
        """The records at each level of one key."""
        return cells.total(self.codes[:, key], self.counts, self.shape[key])

    def impossible(self, codes: Ints) -> Bools:
        """Which cells are structural zeros."""
        return ~cells.outside(self.structural, codes)

    def population(self, size: float | None) -> float:
        """The population's size: as given, or the sum of the weights, or else the sample's."""
        records = self.sample_size
        if size is None:
            size = records if self.weights is None else float(self.weights.sum())
            if size < records * (1 - 1e-9):
                raise InputError(
                    f"The weights add up to {size:,.6g}, less than the {records:,} records. "
                    "Give --population-size (population_size= in Python) to scale them to it."
                )
            for doubt in weight_doubts(self, size):
                warnings.warn(doubt, stacklevel=1)
            return max(size, records)
        if not isinstance(size, Real) or not size <= MAX_RECORDS:
            raise InputError(
                f"The population size must be a number up to {MAX_RECORDS:.0e}, not {size!r}."
            )
        if size < records:
            raise InputError(
                f"The population size {size:,} is smaller than the sample of {records:,} records. "
                "Give the size of the whole population, or none if the file is the population."
            )
        return int(size) if size % 1 == 0 else float(size)

    def region(self, pattern: Pattern) -> Region:
        """The cells that have, for each key named, the level or one of the levels given."""
        if not isinstance(pattern, Mapping):
            raise InputError(f"Name cells by a dict from keys to levels, not by {pattern!r}.")
        masks = [np.ones(size, dtype=bool) for size in self.shape]
        for name, given in pattern.items():
            k = self.keys.index(choose("key", name, self.keys))
            chosen = (
                given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            )
            masks[k][:] = False
            masks[k][[self.key_list[k].code(level) for level in chosen]] = True
        return tuple(masks)

    @cached_property
    def _words(self) -> NDArray[np.bytes_]:
        return cells.as_words(self.codes)

    def merged(self) -> Self:
        """With repeated cells added up, empty ones dropped, and the rest in order."""
        codes, position = cells.group(self.codes)
        counts = cells.total(position, self.counts)
        occupied = counts > 0

        def added(amounts: Floats | None) -> Floats | None:
            if amounts is None:
                return None
            # Added in order of size, so that the order of the rows cannot move the last digit.
            order = np.argsort(amounts)
            return np.bincount(position[order], amounts[order])[occupied].astype(float)

        return replace(
            self,
            codes=np.ascontiguousarray(codes[occupied]),
            counts=counts[occupied],
            weights=added(self.weights),
            weight_squares=added(self.weight_squares),
        )

    @override
    def card(self) -> Card:
        facts = {
            "keys": ", ".join(f"{key.name} ({len(key.levels):,})" for key in self.key_list),
            "cells": f"{len(self.counts):,} occupied of {self.size:,}",
            "sample uniques": f"{np.count_nonzero(self.counts == 1):,}",
        }
        return Card(f"Table of {self.sample_size:,} records", facts)


def beside(given: pd.DataFrame, results: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """The user's columns, then results. One that has a result's name gains the suffix `_input`."""
    renamed = {}
    for name in results.keys() & set(given.columns):
        renamed[name] = f"{name}_input"
        while renamed[name] in given.columns:
            renamed[name] += "_input"
    return given.rename(columns=renamed).assign(**results)


def along(dimension: str, frame: pd.DataFrame) -> xr.Dataset:
    """A frame's columns as variables along one dimension."""
    return xr.Dataset({name: (dimension, values.to_numpy()) for name, values in frame.items()})


def tabulate(
    parts: Partitions[pd.DataFrame],
    origins: Origins,
    keys: str | Iterable[str],
    ordinal: str | Iterable[str] | None,
    count: str | None,
    weight: str | None,
    levels: Mapping[str, Iterable[object]] | None,
    bins: Mapping[str, Iterable[float]] | None,
    structural_zeros: Pattern | Iterable[Pattern] | None = None,
    tidy: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame,
) -> Table:
    """The table of all the partitions' rows. The options are those of `Table.from_frame`.

    `tidy` may respell the keys, given their combinations in order of first appearance.
    """
    keys, ordinal = names(keys), names(ordinal)
    levels, bins = per_key("levels", levels), per_key("bins", bins)
    if len(keys) > MAX_KEYS:
        raise InputError(f"There are {len(keys)} keys, and the limit is {MAX_KEYS}. Keep fewer.")
    check_keys(keys, (*ordinal, *levels, *bins))
    edges = {key: checked_edges(key, given) for key, given in bins.items()}
    totals = Tally(keys, count, weight, edges, origins).of(parts)
    with origins.naming(totals.index):
        rows = tidy(totals[list(keys)].reset_index(drop=True))
        coded = [
            Key.from_column(rows, k, ordinal=k in ordinal, stated=levels.get(k), edges=edges.get(k))
            for k in keys
        ]
        table = Table(
            key_list=tuple(key for key, _ in coded),
            codes=np.stack([codes for _, codes in coded]).T,
            counts=totals[COUNT].to_numpy(np.int64),
            weights=None if weight is None else totals[WEIGHT].to_numpy(),
            weight_squares=None if weight is None else totals[SQUARE].to_numpy(),
        )
        if math.prod(table.shape) > MAX_CELLS:
            raise InputError(f"These keys make over {MAX_CELLS:.0e} cells. Drop or bin some.")
        table = forbidding(table, structural_zeros)
    table = by_frequency(table.merged(), keep=levels)
    for doubt in key_doubts(table):
        warnings.warn(doubt, stacklevel=3)
    return table
