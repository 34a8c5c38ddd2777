"""Decisions arranged by entity and by time, as the figures and the report both need them."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.evaluation import Evaluation, threshold_value
from rarecast.decisions.actions.evaluation.truth import find_event_states
from rarecast.models.arrays import Bools, Floats, Ints, Numbers
from rarecast.models.dates import wall_clock
from rarecast.models.errors import InputError
from rarecast.models.frames import as_text, numbers
from rarecast.models.hmm.data.clock import read_times
from rarecast.plots.chart import expect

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
    step
        Each row's time step or, where each row is a step, its day.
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
        self.step, belief = self.rows.period, self.rows.belief
        self.by_row = belief is not None and belief.sequences.columns.by_row
        self.extras = {} if belief is None else belief.extras
        self.true_event: Bools | None = None if truth is None else truth.event
        if truth is not None:
            self.event_states = truth.event_states
        elif min(len(decisions.states), len(decisions.actions)) > 1:
            self.event_states = find_event_states(decisions)
        else:
            self.event_states = np.array(decisions.states) == decisions.states[-1]
        events, others = (np.array(decisions.states)[self.event_states == b] for b in (True, False))
        is_brief = len(events) <= max(2, len(others)) or not len(others)
        self.event = " or ".join(events) if is_brief else f"not {' or '.join(others)}"
        self.probability: Floats = (self.rows.probabilities @ self.event_states).clip(0, 1)

    @classmethod
    def of(cls, result: "Decisions | Evaluation | History") -> "History":
        """The history of a result. A report makes one, and gives it to each of its plots."""
        return result if isinstance(result, History) else cls(result)

    @property
    def has_timeline(self) -> bool:
        """Whether the rows cover more than one step."""
        return bool(np.ptp(self.rows.step))

    @cached_property
    def value(self) -> tuple[str, Floats] | None:
        """What was observed on each row, and its name, if it is a number."""
        if "expected" in self.extras and (belief := self.rows.belief) is not None:
            name = belief.sequences.columns.value[0]  # in the units of the expected band
            return name, numbers(belief.sequences.frame, name)
        return threshold_value(self.decisions)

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

    def names(self, rows: Ints) -> list[str]:
        """Whose rows these are."""
        labels = self.rows.labels.iloc[rows]
        parts = [as_text(labels[column]) for column in self.entity_columns]
        return [" ".join(name) for name in zip(*parts, strict=True)] or [""] * len(labels)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """By time step: its `rows` and `flags`, `when` it begins, and its place `x` on an axis.

        A step is `shared` if it has far more flags than the overall rate and chance explain.
        """
        step, first, rows = np.unique(self.step, return_index=True, return_counts=True)
        flags = np.bincount(np.searchsorted(step, self.step[self.flagged]), None, len(step))
        when = wall_clock(self._starts(step, first))
        x = _places(when) if when.dtype.kind in "Miuf" else step.astype(float)
        rate = self.flagged.mean()
        shared = bdtrc(flags - 1, rows, rate) * len(step) < _FALSE_ALARMS
        shared &= (flags > 1) & (flags > _LEAST_EXCESS * rate * rows)
        columns = {"rows": rows, "flags": flags, "when": when.array, "x": x}
        return pd.DataFrame(columns | {"shared": shared}, step)

    @property
    def is_dated(self) -> bool:
        """Whether times are dates, as against numbers."""
        return bool(self.steps["when"].dtype.kind == "M")

    def x(self, steps: Numbers) -> Floats:
        """The places of any steps on an axis, those with no row and fractions included."""
        known, places = self.steps.index.to_numpy(), self.steps["x"].to_numpy()
        stride = np.ptp(places) / np.ptp(known) if len(known) > 1 else 1.0
        beyond = steps - np.clip(steps, known[0], known[-1])
        return np.asarray(np.interp(steps, known, places) + stride * beyond)

    def row_x(self, rows: Ints) -> Floats:
        """The places of some rows on an axis."""
        return _places(self._row_times.iloc[rows]) if self.by_row else self.x(self.step[rows])

    def row_when(self, rows: Ints) -> list[str]:
        """The times of some rows, in words."""
        if not self.by_row:
            return self.when(self.step[rows])
        times = self._row_times.iloc[rows]
        return list(times.dt.strftime("%Y-%m-%d %H:%M") if self.is_dated else as_text(times))

    def when(self, steps: Ints) -> list[str]:
        """When some steps begin, written to the day if every step begins at midnight."""
        every = self.steps["when"]
        if not self.is_dated:
            return list(as_text(every.loc[steps]))
        clock = "" if (every == every.dt.normalize()).all() else " %H:%M"
        seconds = ":%S" if every.dt.second.any() else ""
        return list(every.loc[steps].dt.strftime(f"%Y-%m-%d{clock}{seconds}"))

    @cached_property
    def _row_times(self) -> pd.Series:
        assert self.rows.belief is not None
        return wall_clock(self.rows.belief.sequences.times)

    def _starts(self, step: Ints, first: Ints) -> pd.Series:
        belief, name = self.rows.belief, self.time_column
        if name is None:
            return pd.Series(step)
        if self.by_row:
            dated = self._row_times.dtype.kind == "M"
            return pd.Series(step.astype("M8[D]").astype("M8[us]") if dated else step)
        if belief is None:
            labels = self.rows.labels.iloc[first]
            try:
                return read_times(labels, name)
            except InputError:  # a DataArray's coordinate may be any text
                return labels[name]
        times = belief.sequences.times
        if times.nunique() == len(step):  # the rows of each step agree, and so can name it
            return times.iloc[first]
        return belief.sequences.clock.starts(step, times)


def _places(times: pd.Series) -> Floats:
    """Numbers as they are, and dates as days since 1970."""
    dated = times.dtype.kind == "M"
    return np.asarray(times.to_numpy("M8[us]").view(np.int64) / 864e8 if dated else times, float)
