"""The steps between counted rows and a finished table."""

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from rarecast.models.errors import InputError, choose
from rarecast.models.tables.data import cells

if TYPE_CHECKING:
    from rarecast.models.tables.data.table import Pattern, Table


def check_keys(keys: Sequence[str], mentioned: Iterable[str]) -> None:
    """Refuse keys that cannot make a table, and options `mentioned` for other columns."""
    if not keys:
        raise InputError("There are no keys. Name at least one column to count by.")
    for key in keys:
        if not isinstance(key, Hashable):
            raise InputError(f"A key is the name of one column, not {key!r}.")
        if keys.count(key) > 1:
            raise InputError(f"The key {key!r} is named twice. Name it once.")
    for name in mentioned:
        choose("key", name, keys)


def forbidding(table: "Table", patterns: "Pattern | Iterable[Pattern] | None") -> "Table":
    """The table with its structural zeros, in which no row may lie."""
    given = patterns.to_dict("records") if isinstance(patterns, pd.DataFrame) else patterns
    several = isinstance(given, Iterable) and not isinstance(given, Mapping | str)
    listed = [] if given is None else list(given) if several else [given]
    regions = tuple(table.region(cast("Pattern", pattern)) for pattern in listed)
    for pattern, region in zip(listed, regions, strict=True):
        if (breach := cells.inside(region, table.codes) & (table.counts > 0)).any():
            raise InputError(
                f"Row {np.argmax(breach) + 1} lies in the structural zero {pattern!r}. "
                "Correct the row or the structural zeros."
            )
    return replace(table, structural=regions)


def by_frequency(table: "Table", keep: Container[str]) -> "Table":
    """With the levels of unordered keys, other than those to `keep`, commonest first."""
    fixed = [key.ordinal or key.name in keep for key in table.key_list]
    orders = cells.orders_by_frequency(table.codes, table.counts, table.shape, fixed)
    return replace(
        table,
        key_list=tuple(
            replace(key, levels=tuple(key.levels[code] for code in order))
            for key, order in zip(table.key_list, orders, strict=True)
        ),
        codes=np.stack([np.argsort(o)[table.codes[:, k]] for k, o in enumerate(orders)]).T,
        structural=tuple(
            tuple(mask[order] for mask, order in zip(region, orders, strict=True))
            for region in table.structural
        ),
    ).merged()
