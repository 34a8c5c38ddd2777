"""Counting rows that come in partitions. Only their distinct combinations are ever held."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rarecast.models.errors import choose
from rarecast.models.frames import column, names, numbers
from rarecast.models.partitions import Origins, Partitions, dask_origins, dask_partitions
from rarecast.models.tables.data.keys import _checked_edges, _distinct
from rarecast.models.tables.data.table import Table, _check_keys, _records, _weights

_COUNT, _WEIGHT, _ORIGIN = "<count>", "<weight>", "<origin>"


def count_dask(frame: Any, keys: str | Iterable[str], **options: Any) -> Table:
    """`Table.from_frame` of a Dask DataFrame."""
    amounts = [options[name] for name in ("count", "weight") if options[name] is not None]
    used = [choose("column", name, frame.columns) for name in (*names(keys), *amounts)]
    parts = dask_partitions(frame[list(dict.fromkeys(used))])
    return replace(count_partitions(parts, dask_origins(frame), keys, **options), frame=frame)


def count_partitions(
    parts: Partitions[pd.DataFrame],
    origins: Origins,
    keys: str | Iterable[str],
    *,
    tidy: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
    count: str | None = None,
    weight: str | None = None,
    bins: Mapping[str, Iterable[float]] | None = None,
    **options: Any,
) -> Table:
    """The table of all the partitions' rows. The options are those of `Table.from_frame`.

    `tidy` may respell the keys, given their distinct combinations in order of first appearance.
    """
    keys = names(keys)
    _check_keys(keys, bins or ())
    edges = {name: _checked_edges(name, given) for name, given in (bins or {}).items()}
    tally = parts.map(partial(_tally, origins, keys, count, weight, edges)).fold(_merged)
    with origins.naming(pd.Index(tally[_ORIGIN])):
        cells = tally[list(keys)] if tidy is None else tidy(tally[list(keys)])
        cells = cells.assign(**{_COUNT: tally[_COUNT], _WEIGHT: tally[_WEIGHT] / tally[_COUNT]})
        weighted = None if weight is None else _WEIGHT
        table = Table.from_frame(cells, keys, count=_COUNT, weight=weighted, bins=bins, **options)
    return replace(table, frame=None)


def _tally(
    origins: Origins,
    keys: Sequence[str],
    count: str | None,
    weight: str | None,
    edges: Mapping[str, tuple[float, ...]],
    rows: pd.DataFrame,
) -> pd.DataFrame:
    """Each combination's records, total weight and first row."""
    with origins.naming(rows.index):
        # One partition may hold no records, which `_records` would refuse of a whole table.
        any_records = len(rows) if count is None else (numbers(rows, count) != 0).any()
        records = _records(rows, count) if any_records else np.zeros(len(rows), np.int64)
        columns = {key: _binned(rows, key, edges.get(key)) for key in keys}
        weights = records if weight is None else _weights(rows, weight, records)
    totals = {_COUNT: records, _WEIGHT: weights, _ORIGIN: rows.index}
    return _merged([pd.DataFrame(columns | totals, rows.index, copy=False)])


def _binned(rows: pd.DataFrame, name: str, edges: tuple[float, ...] | None) -> Any:
    """A key's column, in which one number stands for all those of a bin."""
    if edges is None:
        _distinct(rows.head(1), name, None)  # refuses a column of lists
        return column(rows, name)
    amounts = numbers(rows, name)
    lowest = np.array([np.nextafter(edges[0], -np.inf), *edges])
    return np.where(np.isnan(amounts), np.nan, lowest[np.searchsorted(edges, amounts, "right")])


def _merged(tallies: Sequence[pd.DataFrame]) -> pd.DataFrame:
    joined = pd.concat([one for one in tallies if len(one)] or tallies[:1], ignore_index=True)
    keys = list(joined.columns.drop([_COUNT, _WEIGHT, _ORIGIN]))
    grouped = joined.groupby(keys, sort=False, dropna=False, observed=True, as_index=False)
    return grouped.agg({_COUNT: "sum", _WEIGHT: "sum", _ORIGIN: "min"})
