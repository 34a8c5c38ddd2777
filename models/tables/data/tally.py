"""Adding up rows that come in partitions. A frame in memory is the case of one partition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarecast.models.errors import InputError
from rarecast.models.frames import column, numbers, refuse
from rarecast.models.partitions import Origins, Partitions
from rarecast.models.tables.data.keys import one_value_a_bin

MAX_RECORDS = 10**15
COUNT, WEIGHT, SQUARE = "<count>", "<weight>", "<squared weight>"
_ORIGIN = "<origin>"


@dataclass(frozen=True)
class Tally:
    """The columns to add rows up by. `edges` holds the bins of the keys that have them."""

    keys: Sequence[str]
    count: str | None
    weight: str | None
    edges: Mapping[str, tuple[float, ...]]
    origins: Origins

    def of(self, parts: Partitions[pd.DataFrame]) -> pd.DataFrame:
        """The keys beside their `COUNT`, `WEIGHT` and `SQUARE`, indexed by a row that has them.

        Of several partitions, only the distinct combinations of keys are ever held.
        """
        if len(parts) == 1:
            (totals,) = parts.map(self._totals)
        else:
            totals = parts.map(self._distinct).fold(self._merged)
        if totals[COUNT].sum() > MAX_RECORDS:
            raise InputError(f"Column {self.count!r} adds up to over 1e+15. Check its units.")
        if not totals[COUNT].any():
            raise InputError("There are no records to count. Check the file and any filter on it.")
        return totals.set_index(_ORIGIN)

    def _totals(self, rows: pd.DataFrame) -> pd.DataFrame:
        counts, weights = np.ones((2, len(rows)))
        with self.origins.naming(rows.index):
            if self.count is not None:
                counts = numbers(rows, self.count)
                problem = "is not a count. Give a whole number from 0, or use it as a weight."
                is_bad = ~(counts >= 0) | (counts % 1 != 0)
                refuse(self.count, is_bad, lambda row: f"{_shown(counts[row])} {problem}")
            if self.weight is not None:
                weights = numbers(rows, self.weight)
                problem = "is not a positive weight. Correct it or drop the row."
                is_bad = ~(weights > 0) & (counts > 0)
                refuse(self.weight, is_bad, lambda row: f"{_shown(weights[row])} {problem}")
        each = np.nan_to_num(weights)
        totals = {COUNT: counts, WEIGHT: counts * each, SQUARE: counts * each**2}
        columns = {key: column(rows, key) for key in self.keys}
        return pd.DataFrame({**columns, **totals, _ORIGIN: rows.index}, rows.index, copy=False)

    def _distinct(self, rows: pd.DataFrame) -> pd.DataFrame:
        totals = self._totals(rows)
        with self.origins.naming(rows.index):
            for key in self.keys:
                totals[key] = one_value_a_bin(rows, key, self.edges.get(key))
        return self._merged([totals])

    def _merged(self, tallies: Sequence[pd.DataFrame]) -> pd.DataFrame:
        joined = pd.concat([one for one in tallies if len(one)] or tallies[:1], ignore_index=True)
        alike = joined.groupby([*self.keys], sort=False, dropna=False, observed=True)
        return alike.agg({COUNT: "sum", WEIGHT: "sum", SQUARE: "sum", _ORIGIN: "min"}).reset_index()


def _shown(number: float) -> str:
    return "an empty cell" if np.isnan(number) else f"{number:g}"
