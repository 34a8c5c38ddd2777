"""Decisions arranged by entity and by time, as the figures and the report both need them."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import date2num
from scipy.special import bdtrc

from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.evaluation import Evaluation, _value
from rarecast.decisions.actions.truth import _event_states
from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.frames import as_text
from rarecast.models.hmm.data.clock import read_times
from rarecast.plots.canvas import expect

# How often entities that are flagged independently would show any step as shared.
_FALSE_ALARMS = 0.001
# Among thousands of entities even a weekly rhythm is beyond chance, so size counts too.
_LEAST_EXCESS = 1.5


class History:
    """Some decisions, and the truth if an `Evaluation` brought it.

    Attributes
    ----------
    entity
        A code for each row. Rows that name no entity are all of one.
    event, probability
        The name of the states that call for intervening, and their probability on each row.
    """

    def __init__(self, result: Decisions | Evaluation) -> None:
        truth = result.true_states if isinstance(result, Evaluation) else None
        given = result.decisions if isinstance(result, Evaluation) else result
        self.decisions = decisions = expect(given, Decisions, "decide or evaluate")
        if not len(decisions):
            raise InputError("These decisions cover no rows, so there is nothing to show.")
        self.rows, self.flagged = decisions.rows, decisions.intervened
        self.entity_columns, self.time_column = self.rows.entity_columns, self.rows.time_column
        self.entity = self.rows.entity if self.entity_columns else np.zeros_like(self.rows.entity)
        self.true_event: Bools | None = None if truth is None else truth.event
        if truth is not None:
            self.event_states = truth.event_states
        elif min(len(decisions.states), len(decisions.actions)) > 1:
            self.event_states = _event_states(decisions, ())
        else:
            self.event_states = np.array(decisions.states) == decisions.states[-1]
        events, others = (np.array(decisions.states)[self.event_states == b] for b in (True, False))
        is_brief = len(events) <= max(2, len(others)) or not len(others)
        self.event = " or ".join(events) if is_brief else f"not {' or '.join(others)}"
        self.probability: Floats = (self.rows.probabilities @ self.event_states).clip(0, 1)

    @cached_property
    def value(self) -> tuple[str, Floats] | None:
        """What was observed on each row, and its name, if it is a number."""
        return _value(self.decisions, None)

    @cached_property
    def entities(self) -> pd.DataFrame:
        """By entity, best gain first: `flags`, `gain`, `peak` probability, and one `row`."""
        columns = {"flags": self.flagged, "gain": self.decisions.expected_gain}
        rows = pd.DataFrame(columns | {"peak": self.probability, "row": range(len(self.flagged))})
        totals = rows.groupby(self.entity).agg(
            {"flags": "sum", "gain": "sum", "peak": "max", "row": "first"}
        )
        return totals.sort_values(["gain", "flags", "peak"], ascending=False)

    @property
    def has_entities(self) -> bool:
        """Whether the rows belong to several named entities."""
        return len(self.entities) > 1

    def names(self, rows: Any) -> list[str]:
        """Whose rows these are."""
        labels = self.rows.labels.iloc[rows]
        parts = [as_text(labels[column]) for column in self.entity_columns]
        return [" ".join(name) for name in zip(*parts, strict=True)] or [""] * len(labels)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """By time step: its `rows` and `flags`, `when` it begins, and its place `x` on an axis.

        A step is `shared` if it has far more flags than the overall rate and chance explain.
        """
        step, first, rows = np.unique(self.rows.step, return_index=True, return_counts=True)
        flags = np.bincount(np.searchsorted(step, self.rows.step[self.flagged]), None, len(step))
        when = self._starts(step, first)
        if when.dtype.kind == "M":
            when = when.dt.tz_localize(None)
            x = date2num(when.to_numpy())
        else:
            x = when.to_numpy(float) if when.dtype.kind in "iuf" else step.astype(float)
        rate = self.flagged.mean()
        shared = bdtrc(flags - 1, rows, rate) * len(step) < _FALSE_ALARMS
        shared &= (flags > 1) & (flags > _LEAST_EXCESS * rate * rows)
        columns = {"rows": rows, "flags": flags, "when": when.array, "x": x}
        return pd.DataFrame(columns | {"shared": shared}, step)

    @property
    def is_dated(self) -> bool:
        """Whether times are dates, as against numbers."""
        return bool(self.steps["when"].dtype.kind == "M")

    def x(self, steps: Any) -> Floats:
        """The places of any steps on an axis, those with no row and fractions included."""
        known, places = self.steps.index.to_numpy(), self.steps["x"].to_numpy()
        stride = np.ptp(places) / np.ptp(known) if len(known) > 1 else 1.0
        beyond = steps - np.clip(steps, known[0], known[-1])
        return np.asarray(np.interp(steps, known, places) + stride * beyond)

    def when(self, steps: Any) -> list[str]:
        """When some steps begin, written to the day if every step begins at midnight."""
        every = self.steps["when"]
        if not self.is_dated:
            return list(as_text(every.loc[steps]))
        clock = "" if (every == every.dt.normalize()).all() else " %H:%M"
        seconds = ":%S" if every.dt.second.any() else ""
        return list(every.loc[steps].dt.strftime(f"%Y-%m-%d{clock}{seconds}"))

    def _starts(self, step: Ints, first: Ints) -> pd.Series:
        belief, name = self.rows.belief, self.time_column
        if name is None:
            return pd.Series(step)
        if belief is None:
            labels = self.rows.labels.iloc[first]
            try:
                return read_times(labels, name)
            except InputError:  # a DataArray's coordinate may be any text
                return labels[name]
        return belief.sequences.clock.starts(step, read_times(self.rows.labels.iloc[:1], name))
