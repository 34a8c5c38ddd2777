"""A table with keys dropped or coarsened. Its cells suffice, so a loaded fit's table serves."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from rarecast.models.arrays import Ints
from rarecast.models.errors import InputError, choose
from rarecast.models.tables.data.keys import Key, as_level, inside_bins
from rarecast.models.tables.data.table import Table


def recoded(
    table: Table,
    *,
    drop: tuple[str, ...],
    bins: Mapping[str, Iterable[float]],
    recode: Mapping[str, Mapping[object, object]],
) -> Table:
    """The table after the changes. Structural zeros that name a changed key are forgotten."""
    changed = [choose("key", name, table.keys) for name in (*drop, *bins, *recode)]
    if not changed or len(set(changed)) < len(changed):
        raise InputError("Name at least one key to drop, bin or recode, and each only once.")
    if len(drop) == len(table.keys):
        raise InputError("That drops every key. Keep at least one.")
    kept, keys, columns = [], [], []
    rows = table.frame.copy(deep=False) if isinstance(table.frame, pd.DataFrame) else None
    for k, key in enumerate(table.key_list):
        new_code = np.arange(len(key.levels))
        if key.name in bins:
            key, new_code = _binned(key, bins[key.name])
        elif key.name in recode:
            key, new_code = _renamed(key, recode[key.name])
            if rows is not None:
                rows[key.name] = key.labels(new_code[table.key_list[k].encode(rows)])
        if key.name not in drop:
            kept.append(k)
            keys.append(key)
            columns.append(new_code[table.codes[:, k]])
    structural = tuple(
        tuple(
            np.ones(len(key.levels), dtype=bool) if key.name in changed else region[k]
            for k, key in zip(kept, keys, strict=True)
        )
        for region in table.structural
        if all(region[table.keys.index(name)].all() for name in changed)
    )
    codes = np.column_stack(columns)
    coarser = replace(table, key_list=tuple(keys), codes=codes, structural=structural, frame=rows)
    return coarser.merged()


def _binned(key: Key, edges: Iterable[float]) -> tuple[Key, Ints]:
    values = key.labels(np.arange(len(key.levels)))
    if key.edges is not None:
        values = values.map(inside_bins(key.edges))
    try:
        frame = values.astype(float).to_frame(key.name)
    except ValueError as error:
        raise InputError(
            f"Key {key.name!r} is not numeric, so it has no bins. Recode it."
        ) from error
    coarser, codes = Key.from_column(frame, key.name, ordinal=True, stated=None, edges=edges)
    if key.edges is not None and not set(coarser.edges or ()) <= set(key.edges):
        raise InputError(
            f"Key {key.name!r} is already cut at {list(key.edges)}. Choose among those."
        )
    return coarser, codes


def _renamed(key: Key, mapping: Mapping[object, object]) -> tuple[Key, Ints]:
    if not isinstance(mapping, Mapping):
        raise InputError(f"Recode {key.name!r} by a dict from old levels to new, not {mapping!r}.")
    names = list(key.levels)
    for old, new in mapping.items():
        names[key.code(old)] = as_level(new)
    levels = sorted(dict.fromkeys(names), key=lambda level: level is None)
    position = {level: code for code, level in enumerate(levels)}
    return replace(key, levels=tuple(levels), edges=None), np.array([position[n] for n in names])
