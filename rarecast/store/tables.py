"""Stored rows as the user's tables."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from rarecast.models.arrays import Floats
from rarecast.store.database import FIELDS, Database, Row
from rarecast.store.incoming import NAME_SEPARATOR, PLACES_A_RUN
from rarecast.store.scoring import Prices
from rarecast.store.settings import Settings
from rarecast.store.times import shown

_ROWS_AT_ONCE = 50_000
_KEY = ["entity", "tick", "tag"]


class Scored:
    """The rows that run number `run` scored. A few stay tuples, and many become frames."""

    def __init__(self, settings: Settings, prices: Prices, run: int) -> None:
        self._settings, self._prices, self.run = settings, prices, run
        self._parts: list[pd.DataFrame] = []
        self._names: list[str] = []
        self._records: list[Row] = []
        self._flags: dict[int, tuple[str, float, int]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def extend(self, names: list[str], records: list[Row]) -> None:
        """Add records of the table `scored`, and their entities' names."""
        self._names += names
        self._records += records
        self._count += len(records)

    def flag(self, flags: dict[int, tuple[str, float, int]]) -> None:
        """Give the records at these positions their action, gain and case."""
        self._flags |= flags

    def compact(self) -> None:
        """Turn the tuples so far into a frame, which takes a tenth of the memory."""
        self._parts.append(_frame(self._settings, self._records, self._names))
        self._names, self._records = [], []

    def actions(self) -> list[str]:
        """The column `action` of `to_frame`. For one event it needs no pandas."""
        if self._count != 1 or self._parts:
            return list(self.to_frame()["action"])
        default = self._prices.actions[self._prices.default]
        stored = self._records[0][-len(self._settings.outputs) - 2]
        return [self._flags[0][0] if self._flags else stored or default]

    def to_frame(self) -> pd.DataFrame:
        """The decisions: the rows that arrived, in their order, and then those scored again."""
        return decisions(self._settings, self._prices, self._raw())

    def cells(self, names: Iterable[str]) -> pd.DataFrame:
        """The entity, the time and these columns of the same rows."""
        return as_given(self._settings, self._raw(), names)

    def _raw(self) -> pd.DataFrame:
        self.compact()
        raw = pd.concat([part for part in self._parts if len(part)] or self._parts[:1])
        self._parts = [raw := raw.reset_index(drop=True)]
        for place, name in enumerate(("action", "gain", "case_id") if self._flags else ()):
            raw.loc[list(self._flags), name] = [flag[place] for flag in self._flags.values()]
        arrival = raw["place"].where(raw["place"] // PLACES_A_RUN == self.run, 2**62)
        latest = arrival[~raw.duplicated(_KEY, keep="last")]
        return raw.take(latest.sort_values(kind="stable").index)


def stored(
    db: Database, where: str, values: Sequence[object] = (), table: str = "scored"
) -> pd.DataFrame:
    """The records that a condition picks, by entity and time, with their entities' `name`."""
    ties = "tag" if db.settings.identity == "id" else "place"
    found = db.execute(
        f"SELECT name, s.* FROM {table} s JOIN entities ON id = entity WHERE {where}", values
    )
    parts: list[pd.DataFrame] = []
    while (rows := found.fetchmany(_ROWS_AT_ONCE)) or not parts:
        parts.append(_frame(db.settings, [r[1:] for r in rows], [r[0] for r in rows], table))
    return pd.concat(parts).sort_values(["name", "tick", ties], ignore_index=True)


def as_given(settings: Settings, raw: pd.DataFrame, cells: Iterable[str]) -> pd.DataFrame:
    """The entity, the time and some `cells` of records, under the user's names and types."""
    raw = raw.reset_index(drop=True)
    columns = entity_columns(settings, raw["name"])
    columns[settings.time] = shown(settings, raw["time"], raw["shift"])
    for name in cells:
        values = raw[cell_name(settings, name)]
        if settings.cells[name] == "number" and (values.abs() < 2**53).all():
            values = values.astype("int64") if (values % 1 == 0).all() else values
        columns[name] = _restored(settings, name, values)
    return pd.DataFrame(columns)


def entity_columns(settings: Settings, names: pd.Series) -> dict[str, pd.Series]:
    """The user's columns that name these entities."""
    count = len(settings.entity)
    if count == 1:
        return {settings.entity[0]: _restored(settings, settings.entity[0], names)}
    parts = names.str.split(NAME_SEPARATOR, n=count - 1, expand=True).reindex(columns=range(count))
    return {name: _restored(settings, name, parts[i]) for i, name in enumerate(settings.entity)}


def cell_name(settings: Settings, name: str) -> str:
    """The stored name of a user's column."""
    return f"c{list(settings.cells).index(name)}"


def output_name(settings: Settings, name: str) -> str:
    """The stored name of one of the filter's outputs."""
    return f"o{settings.outputs.index(name)}"


def costs_of(settings: Settings, prices: Prices, raw: pd.DataFrame) -> Floats:
    """The cost (action, state, row) of records."""
    return prices({name: raw[cell_name(settings, name)] for name in prices.columns}, len(raw))


def decisions(settings: Settings, prices: Prices, raw: pd.DataFrame) -> pd.DataFrame:
    """Records with the columns of `Decisions.to_frame`, but for `agreement`, and with `case`."""
    raw, states = raw.reset_index(drop=True), len(settings.states)
    outputs = {name: raw[output_name(settings, name)] for name in settings.outputs}
    beliefs = {name: outputs.pop(name) for name in settings.outputs[:states]}
    costs = costs_of(settings, prices, raw)
    expected = np.einsum("asr,sr->ar", costs, np.array(list(beliefs.values())))
    results = {
        **beliefs,
        **{f"expected_cost_{a}": cost for a, cost in zip(prices.actions, expected, strict=True)},
        "action": raw["action"].fillna(prices.actions[prices.default]),
        "expected_gain": raw["gain"],
        **outputs,
        "case": raw["case_id"].astype("Int64"),
    }
    return beside(as_given(settings, raw, [*settings.values, *settings.keep]), results)


def beside(labels: pd.DataFrame, results: dict[str, object]) -> pd.DataFrame:
    """The user's columns and then ours. One of theirs with a name of ours gains `_input`."""
    theirs = {f"{name}_input" if name in results else name: labels[name] for name in labels}
    return pd.DataFrame(theirs | results, labels.index, copy=False)


def _frame(
    settings: Settings, records: list[Row], names: list[str], table: str = "scored"
) -> pd.DataFrame:
    moment = "int64" if settings.dated else "float64"
    types = dict.fromkeys(["entity", *FIELDS.split(", ")], "int64")
    types |= {"tick": moment, "tag": "str", "time": moment, "case_id": "float64"}
    for place, kind in enumerate(settings.cells.values()):
        types[f"c{place}"] = "float64" if kind == "number" else "str"
    if table == "scored":
        types |= {"known": "int64", "action": "str", "gain": "float64"}
        types |= {f"o{place}": "float64" for place in range(len(settings.outputs))}
    by_field = zip(*records, strict=True) if records else [()] * len(types)
    columns = {
        name: pd.array(values, "str") if kind == "str" else np.array(values, kind)
        for (name, kind), values in zip(types.items(), by_field, strict=True)
    }
    return pd.DataFrame({"name": pd.array(names, "str"), **columns})


def _restored(settings: Settings, name: str, labels: pd.Series) -> pd.Series:
    if name in settings.types:
        with suppress(ValueError, TypeError, OverflowError):
            return labels.astype(settings.types[name])
    return labels
