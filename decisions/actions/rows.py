"""A belief from any source, laid out as rows beside its data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.decisions.actions.uncertain import BeliefDraws
from rarecast.inference.hmm.filtering.belief import Belief
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.frames import as_pandas, column, names, numbers, refuse
from rarecast.models.hmm.data.clock import read_times

# Probabilities that were rounded on their way through a file still serve.
_SUM_TOLERANCE = 5e-3


@dataclass(frozen=True)
class Rows:
    """What a decision needs to know of each row.

    `labels` holds the columns that identify a row to the user, among them `entity_columns` and
    `time_column`, of which `entity` and `step` are the codes.
    `per_draw` gives the probabilities under each posterior draw, where there are draws.
    """

    states: tuple[str, ...]
    probabilities: Floats
    data: pd.DataFrame
    labels: pd.DataFrame
    entity: Ints
    step: Ints
    entity_columns: tuple[str, ...] = ()
    time_column: str | None = None
    per_draw: Callable[[], Iterable[Floats]] | None = None
    belief: Belief | None = None

    @cached_property
    def period(self) -> Ints:
        """What a capacity is shared within: the step or, where each row is a step, the day."""
        return self.step if self.belief is None else self.belief.sequences.period

    @property
    def draws(self) -> BeliefDraws | None:
        """The draws behind the probabilities, with which an uncertain cost is paired."""
        if self.per_draw is None:
            return None
        if self.belief is None or self.belief.fit is None:
            return BeliefDraws(self.per_draw)
        posterior = self.belief.fit.to_xarray()
        total = posterior.sizes["chain"] * posterior.sizes["draw"]
        return BeliefDraws(self.per_draw, total, posterior)


def as_rows(belief: object, data: object, entity: tuple[str, ...], time: str | None) -> Rows:
    """Lay out a `Belief`, a DataArray with a `state` dimension, or a frame of states."""
    frame = None if data is None else as_pandas(data)
    if hasattr(belief, "columns") and not isinstance(belief, xr.DataArray):
        table = as_pandas(belief)
        values = pd.DataFrame({state: numbers(table, state) for state in table}).to_numpy()
        belief = xr.DataArray(values, {"state": list(table)}, ("row", "state"))
    if isinstance(belief, xr.DataArray):
        return _from_array(belief, frame, entity, time)
    if not isinstance(belief, Belief):
        raise InputError(
            "Expected a belief, such as fit.filter(sequences), a data frame with one column a "
            f"state, or a DataArray with a 'state' dimension, not {type(belief).__name__}."
        )
    if entity or time is not None:
        raise InputError("This belief has the entity and time of its sequences. Leave them out.")
    return from_belief(belief, frame)


def from_belief(belief: Belief, data: pd.DataFrame | None = None) -> Rows:
    """Lay out a `Belief` beside its own rows, or beside other `data` in the same order."""
    sequences = belief.sequences
    own, columns = sequences.frame, sequences.columns
    keys = [*columns.entity, *([] if columns.time is None else [columns.time])]
    data = own if data is None else _same_length(data, len(own))
    problem = "the data is in another order than the belief. Pass sequences.frame as data."
    for name in keys:
        if data is not own and name in data and data[name].dtype == own[name].dtype:
            refuse(name, np.asarray(data[name] != own[name]), lambda _: problem)
    return Rows(
        states=_states(belief.probabilities),
        probabilities=belief.probabilities.values,
        data=data,
        labels=own[list(dict.fromkeys([*keys, *columns.value]))],
        entity=sequences.entity_index,
        step=sequences.step,
        entity_columns=columns.entity,
        time_column=columns.time,
        per_draw=belief.per_draw,
        belief=belief,
    )


def _from_array(
    array: xr.DataArray, data: pd.DataFrame | None, entity: tuple[str, ...], time: str | None
) -> Rows:
    states = _states(array)
    if array.dtype.kind not in "biuf":
        raise InputError("The belief holds values that are not numbers. Give probabilities.")
    sampled = [dim for dim in ("chain", "draw") if dim in array.dims]
    array = array.transpose(*sampled, ..., "state")
    template = array.isel(dict.fromkeys([*sampled, "state"], 0), drop=True)
    count = template.size
    samples = int(np.prod(array.shape[: len(sampled)]))
    draws = np.asarray(array.values, dtype=float).reshape(samples, count, len(states))
    probabilities = draws.mean(axis=0)
    valid = (probabilities >= -1e-9).all(axis=1)
    valid &= np.abs(probabilities.sum(axis=1) - 1) <= _SUM_TOLERANCE
    if not valid.all():
        row = int(valid.argmin())
        raise InputError(
            f"Row {row + 1} of the belief is {probabilities[row].tolist()}. "
            "Give probabilities that lie between 0 and 1 and sum to 1."
        )

    labels = pd.DataFrame(index=pd.RangeIndex(count))
    for name in dict.fromkeys([*(template.dims if template.ndim > 1 else ()), *template.coords]):
        coordinate = template[name]
        if coordinate.ndim and not isinstance(template.indexes.get(name), pd.MultiIndex):
            spread = coordinate.broadcast_like(template).transpose(*template.dims)
            labels[str(name)] = spread.values.ravel()
    data = labels if data is None else _same_length(data, count)
    keys = pd.DataFrame({name: column(data, name) for name in (*entity, *names(time))}, data.index)
    labels = keys.join(labels.drop(columns=list(keys), errors="ignore"))
    entity = entity or (("entity",) if "entity" in labels else ())
    clocks = [time] if time else [name for name in ("time", "step") if name in labels]
    for name in (*entity, *clocks):
        refuse(name, labels[name].isna().to_numpy(), lambda _: "the value is missing. Fill it in.")
    times = read_times(labels, time) if time else labels[clocks[-1]] if clocks else np.zeros(count)
    who = labels.groupby(list(entity), observed=True).ngroup() if entity else np.arange(count)
    step, per_draw = pd.factorize(times, sort=True)[0], (lambda: draws) if sampled else None
    when = clocks[0] if clocks else None
    return Rows(states, probabilities, data, labels, np.asarray(who), step, entity, when, per_draw)


def _states(array: xr.DataArray) -> tuple[str, ...]:
    if "state" not in array.dims:
        raise InputError(f"The belief has the dimensions {array.dims}. Name one of them 'state'.")
    states = tuple(map(str, array["state"].values))
    if not states or len(set(states)) < len(states):
        raise InputError(f"The belief's states are {list(states)}. Give each a name of its own.")
    return states


def _same_length(data: pd.DataFrame, rows: int) -> pd.DataFrame:
    if len(data) != rows:
        raise InputError(
            f"The data has {len(data):,} rows and the belief has {rows:,}. Pass the rows that "
            "were filtered, which are sequences.frame where events were aggregated."
        )
    return data
