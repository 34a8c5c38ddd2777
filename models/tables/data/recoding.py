"""A table with keys dropped or coarsened. Its cells suffice, so a loaded fit's table serves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rarecast.models.errors import InputError, choose
from rarecast.models.tables.data.keys import Key, as_level, inside_bins
from rarecast.models.tables.data.matching import Recoding, recode
from rarecast.models.tables.data.table import Table


def changed_keys(
    table: Table,
    drop: tuple[str, ...],
    bins: Mapping[str, Iterable[float]],
    groups: Mapping[str, Mapping[object, object]],
) -> list[Key | None]:
    """The table's keys after some changes, with None for each that is dropped."""
    changed = [choose("key", name, table.keys) for name in (*drop, *bins, *groups)]
    if not changed or len(set(changed)) < len(changed):
        raise InputError("Name at least one key to drop, bin or recode, and each only once.")
    if len(drop) == len(table.keys):
        raise InputError("That drops every key. Keep at least one.")
    keys = dict(zip(table.keys, table.key_list, strict=True))
    keys |= {name: binned(keys[name], edges) for name, edges in bins.items()}
    keys |= {name: grouped(keys[name], mapping) for name, mapping in groups.items()}
    return [None if name in drop else key for name, key in keys.items()]


def recoding_to(keys: Sequence[Key | None], table: Table) -> Recoding:
    """What becomes of each level of the table's keys, given those keys or coarser ones."""
    return [
        np.arange(len(old.levels)) if key is old else key.finer[1] if key and key.finer else None
        for key, old in zip(keys, table.key_list, strict=True)
    ]


def recoded(table: Table, keys: Sequence[Key | None]) -> Table:
    """The table under these keys. Structural zeros that name a changed key are forgotten."""
    changed = [k for k, key in enumerate(keys) if key is not table.key_list[k]]
    kept = {k: key for k, key in enumerate(keys) if key is not None}
    structural = tuple(
        tuple(np.ones(len(kept[k].levels), bool) if k in changed else region[k] for k in kept)
        for region in table.structural
        if all(region[k].all() for k in changed)
    )
    rows = None
    if isinstance(table.frame, pd.DataFrame):
        rows = table.frame.copy(deep=False)
        for key in (kept[k] for k in changed if k in kept):
            rows[key.name] = key.relabel(rows, steps=1)
    codes = recode(table.codes, recoding_to(keys, table))
    coarser = replace(table, key_list=tuple(kept.values()), structural=structural, frame=rows)
    return replace(coarser, codes=codes).merged()


def binned(key: Key, edges: Iterable[float]) -> Key:
    """A numeric key, cut at some edges."""
    values = key.labels(np.arange(len(key.levels)))
    if key.edges is not None:
        values = values.map(inside_bins(key.edges))
    try:
        frame = values.astype(float).to_frame(key.name)
    except ValueError:
        raise InputError(
            f"Key {key.name!r} is not numeric, so it has no bins. Recode it."
        ) from None
    coarser, codes = Key.from_column(frame, key.name, ordinal=True, stated=None, edges=edges)
    if key.edges is not None and not set(coarser.edges or ()) <= set(key.edges):
        raise InputError(
            f"Key {key.name!r} is already cut at {list(key.edges)}. Choose among those."
        )
    return replace(coarser, finer=(key, codes))


def grouped(key: Key, mapping: Mapping[object, object]) -> Key:
    """A key in which some levels have new names. Levels of the same name become one."""
    if not isinstance(mapping, Mapping):
        raise InputError(f"Recode {key.name!r} by a dict from old levels to new, not {mapping!r}.")
    names = list(key.levels)
    for old, new in mapping.items():
        names[key.code(old)] = as_level(new)
    levels = sorted(dict.fromkeys(names), key=lambda level: level is None)
    position = {level: code for code, level in enumerate(levels)}
    codes = np.array([position[name] for name in names])
    return replace(key, levels=tuple(levels), edges=None, finer=(key, codes))
