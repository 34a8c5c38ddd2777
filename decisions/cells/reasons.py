"""Why a record stands out: the smallest set of keys that makes it rare or surprising."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd

from rarecast.decisions.cells.subsets import Search, affordable_size, members
from rarecast.decisions.cells.surprise import log_level_shares
from rarecast.inference.tables.margins.population import Population
from rarecast.models.arrays import Bools, Floats, Ints, Objects
from rarecast.models.tables.data.keys import ANY, Level, as_level
from rarecast.models.tables.data.table import Table

if TYPE_CHECKING:
    from rarecast.decisions.cells.rare import RareCells

# Given a subset of keys, some cells and the records in their margins, how good a reason the subset
# is for each: higher is better, and minus infinity is no reason.
type Merit = Callable[[tuple[int, ...], Ints, Ints], Floats]

SURPRISING_BITS = 1.0
_AMPLE_BITS = 3.0
_MOST_KEYS_THAT_SURPRISE = 4
_DRAWS, _CELL_DRAWS = 12, 2_000_000
_CAUTION, _UNIT = 3, 1000


class Census(NamedTuple):
    """The counts in which a reason must be rare. A margin is rare if it holds at most `few`.

    One record counts for `unit`.
    """

    table: Table
    few: int
    unit: int

    @classmethod
    def of(cls, population: Population, threshold: float) -> Self:
        """The file itself if it is the population, and else the people whom the posterior expects.

        An unsampled person counts three times. By Markov's inequality, a margin that stays below
        the threshold even so has at most one chance in three of reaching it, and usually far less.
        """
        table, limit = population.fit.table, math.ceil(threshold)
        if not population.is_sampled:
            return cls(replace(table, frame=None), limit - 1, 1)
        if not population.wildcard:
            draws = min(max(_CELL_DRAWS // len(table.counts), 3), _DRAWS)
            population = replace(population, most_draws=draws)
        codes, sampled, unsampled = population.expected()
        counts = np.ceil(_UNIT * (sampled + _CAUTION * unsampled).clip(max=limit)).astype(np.int64)
        # A margin in which nobody was simulated may yet be worth one simulated person.
        few = _UNIT * (limit - _CAUTION / (population.draws * population.share))
        return cls(Table(table.key_list, codes, counts).merged(), int(few), _UNIT)


def reasons(
    result: "RareCells", codes: Ints, left_out: Ints, p_rare: Floats, surprise: Floats
) -> Objects:
    """The reason for a record in each cell, or "" if it is neither rare nor surprising.

    A set of keys makes a record rare if, on those keys alone, it is rare in the result's `census`.
    It makes a record surprising if its levels meet far less often than independence predicts.
    A missing key that matches any value is no part of a reason.
    """
    table, rare = result.fit.table, p_rare >= min(result.cutoff, 0.5)
    census = result.census if rare.any() else None
    others = table.sample_size - left_out
    shares = log_level_shares(table, codes, left_out)
    has = table.patterns(codes, result.population.wildcard) != ANY
    surprising = surprise >= SURPRISING_BITS
    enough = np.where(surprising, np.clip(surprise / 2, SURPRISING_BITS, _AMPLE_BITS), _AMPLE_BITS)

    def log_share(keys: tuple[int, ...], cells: Ints) -> Floats:
        return sum((shares[:, key][cells] for key in keys), np.zeros(len(cells)))

    def rarity(keys: tuple[int, ...], cells: Ints, records: Ints) -> Floats:
        return np.where(has[np.ix_(cells, keys)].all(axis=1), -log_share(keys, cells), -np.inf)

    def shortfall(keys: tuple[int, ...], cells: Ints, records: Ints) -> Floats:
        expected = others[cells] * np.exp(log_share(keys, cells))
        bits = np.log2((expected + 0.5) / (records - left_out[cells] + 0.5))
        is_reason = (bits >= enough[cells]) & has[np.ix_(cells, keys)].all(axis=1)
        return np.where(is_reason, bits, -np.inf)

    # Surprise is what ranks when the file is the population, so there it explains first.
    is_known = census is not None and census.unit == 1
    asked = surprising | rare if is_known else surprising & ~rare
    masks = _smallest(table, codes, asked, shortfall, _MOST_KEYS_THAT_SURPRISE)
    is_rare = rare & (masks == 0)
    if census is not None:
        own = table.counts_at(codes)
        few = np.maximum(own, census.few) if is_known else census.few - census.unit * (own == 0)
        masks |= _smallest(census.table, codes, is_rare, rarity, len(table.keys), few)
    every_key = has @ (1 << np.arange(len(table.keys)))
    masks = np.where((masks == 0) & (rare | surprising), every_key, masks)
    return _worded(table, codes, masks, is_rare)


def new_levels(table: Table, rows: pd.DataFrame, unseen: Bools) -> Objects:
    """The reason for rows that hold levels which the table has never seen."""
    texts = np.full(len(rows), "", dtype=object)
    for k, name in enumerate(table.keys):
        index, values = pd.factorize(rows[name][unseen[:, k]], use_na_sentinel=False)
        so_far = texts[unseen[:, k]]
        lead = np.where(so_far == "", "new level: ", so_far + ", ")
        texts[unseen[:, k]] = lead + _terms(name, map(as_level, values))[index]
    return texts


def _smallest(
    table: Table, codes: Ints, asked: Bools, merit: Merit, largest: int, few: Ints | None = None
) -> Ints:
    """For each cell asked about, the best of the smallest subsets that have merit, or 0."""
    masks, source = np.zeros(len(codes), dtype=np.int64), np.flatnonzero(asked)
    if not len(source):
        return masks
    largest = min(largest, affordable_size(len(table.keys), len(table.counts)))
    search = Search(table, codes[source], largest, None if few is None else few[source])
    best = np.full(len(source), -np.inf)
    for mask, cells, records in search:
        found, size = merit(members(mask), source[cells], records), mask.bit_count()
        better = found > np.where(size < search.largest[cells], -np.inf, best[cells])
        cells = cells[better]
        best[cells], masks[source[cells]], search.largest[cells] = found[better], mask, size
    return masks


def term(key: str, level: Level) -> str:
    """A key's level as a reason names it, such as "sex=Male" or "age < 30"."""
    text = "(missing)" if level is None else str(level)
    return f"{key} {text}" if text.startswith(("< ", ">= ")) else f"{key}={text}"


def _terms(key: str, levels: Iterable[Level]) -> Objects:
    return np.array([term(key, level) for level in levels], dtype=object)


def _worded(table: Table, codes: Ints, masks: Ints, is_rare: Bools) -> Objects:
    terms = [_terms(name, levels) for name, levels in table.levels.items()]
    texts = np.full(len(codes), "", dtype=object)
    for mask, cells in pd.Series(masks).groupby(masks).indices.items():
        if mask:
            parts = (terms[key][codes[cells, key]] for key in members(int(mask)))
            lead = np.where(is_rare[cells], "rare: ", "surprising: ").astype(object)
            texts[cells] = lead + reduce(lambda left, right: left + ", " + right, parts)
    return texts
