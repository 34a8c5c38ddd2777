"""A fit's filter for entities whose states are flat arrays, which a store can keep as bytes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from rarecast.inference.hmm.filtering.filter import HMMDraws, one_pass, refuse_impossible
from rarecast.inference.hmm.filtering.passes import average
from rarecast.inference.hmm.fit import HMMFit
from rarecast.models.arrays import Array, Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.events import check_total
from rarecast.models.hmm.data.sequences import Sequences

_LEAST_DATE = 1e12  # microseconds: a smaller time is taken for a plain number


class RowFilter:
    """`fit.filter`, a few rows at a time.

    Attributes
    ----------
    start
        The state of an entity with no rows. A state is the last step, and then the log belief by
        draw, level and hidden state.
    outputs
        The columns that `advance` returns.
    """

    def __init__(self, fit: HMMFit) -> None:
        if fit.spec.lags:
            raise InputError("A store cannot hold an autoregression. Use a checkpoint.")
        self._spec, self._columns = fit.spec, fit.columns
        self._draws = HMMDraws(fit.spec, fit.parameter_draws(None))
        self._shape = len(self._draws), fit.spec.level_points, len(fit.spec.hidden)
        self.start = np.append(np.nan, np.zeros(self._shape))
        self.outputs = (*(f"p_{state}" for state in fit.states), "usual_level")

    def refusal(self, row: Mapping[str, float | str | None]) -> str | None:
        """Why one row cannot be scored, or None if it can."""
        columns, numbers = self._columns, cast("Mapping[str, float]", row)
        for name in self._spec.inputs:
            if name in row and pd.isna(row[name]):
                return f"The covariate {name!r} is missing."
        trials = numbers[columns.trials] if columns.trials else 1.0
        for name, emission in zip(columns.value, self._spec.emissions, strict=True):
            if emission.categories or name not in row or np.isnan(x := numbers[name]):
                continue
            sized = columns.trials if emission.needs_trials else columns.exposure
            size = numbers[sized] if sized else 1.0
            if not size >= 0 or (x > 0 and not size) or (emission.needs_trials and size % 1):
                return f"{sized!r} cannot be {size:g} beside a value of {x:g}."
            if not emission.allows(np.array(x), np.array(trials)):
                return (
                    f"{name!r} is {x:g}, but the {emission.name} emission takes {emission.support}."
                )
        return None

    def advance(
        self,
        states: Floats,
        bounds: Ints,
        step: Ints,
        time: Floats,
        columns: Mapping[str, Array],
        known: Ints,
    ) -> Floats:
        """Take in rows, updating `states` in place, and return their (rows, outputs).

        Rows `bounds[i]` to `bounds[i + 1]` are those of entity i, in order and after its state.
        `time` is in microseconds of the wall clock, and `known` is a known state or -1.
        """
        active, counts = np.flatnonzero(np.diff(bounds)), np.diff(bounds)
        if not len(active):
            return np.empty((0, len(self.outputs)))
        entity, last = np.repeat(np.arange(len(active)), counts[active]), states[active, 0]
        old, step = ~np.isnan(last), np.asarray(step, np.int64)
        if self._columns.by_row:
            since = np.where(old, last + 1, 0).astype(np.int64) - bounds[active]
            step = np.arange(len(entity)) + since[entity]
        first, end = np.where(old, last, step[bounds[active]]), step[bounds[active + 1] - 1]
        check_total(end - first + 1, len(step), "From the entities' last rows on, the data")
        sequences = self._sequences(entity, step, time, columns)
        rows = replace(self._draws.read(sequences), known=np.asarray(known, np.int64))
        packed, inputs, usual = self._draws.prepare(rows, first.astype(np.int64))
        beliefs, keep = states[active, 1:].reshape(len(active), *self._shape), packed.lengths - 1
        assert usual is not None

        def under(draw: int) -> Floats:
            saved = old, beliefs[:, draw]
            out, beliefs[:, draw] = one_pass(inputs(draw), saved, usual[draw], None, keep)
            return out

        out = average(under, len(self._draws), packed.layout)
        refuse_impossible(out[:, : len(self._spec.states)], sequences)
        states[active, 0], states[active, 1:] = end, beliefs.reshape(len(active), -1)
        return (
            out if usual.shape[1] > 1 else np.column_stack([out, np.full(len(out), usual.mean())])
        )

    def _sequences(
        self, entity: Ints, step: Ints, time: Floats, cells: Mapping[str, Array]
    ) -> Sequences:
        """The rows, of which those with no covariates count as zeros that were added."""
        spec, columns, clock = self._spec, self._columns, cast("Clock", self._spec.clock)
        read = (*columns.value, columns.trials, columns.exposure, *spec.inputs)
        frame = events = pd.DataFrame(
            {name: cells[name] for name in read if name and name in cells}
        )
        if spec.inputs:
            dated = clock.kind != "number" and (clock.kind != "row" or abs(time[0]) > _LEAST_DATE)
            frame[columns.time] = (
                np.asarray(time).astype(np.int64).astype("M8[us]") if dated else time
            )
            events = frame.dropna(subset=[name for name in spec.inputs if name in frame])
        entities = pd.DataFrame(index=range(entity[-1] + 1))
        event_row = events.index.to_numpy()
        return Sequences(
            frame, columns, entities, entity, step, clock, events.reset_index(drop=True), event_row
        )
