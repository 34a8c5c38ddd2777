"""From rows and saved states to beliefs and expected costs, on plain arrays."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from rarecast.decisions.actions.choice import default_action
from rarecast.decisions.actions.costs import as_costs
from rarecast.decisions.actions.expressions import Expression
from rarecast.inference.hmm.monitor import MonitorFit
from rarecast.models.arrays import Array, Floats, Ints, Json
from rarecast.models.hmm.data.time_grid import DAY, SECOND
from rarecast.models.hmm.terms.covariates import Covariate
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.store.database import CELLS, PERIOD, SHIFT, TIME, Cell, Row
from rarecast.store.settings import Settings

if TYPE_CHECKING:
    from rarecast.inference.hmm.filtering.rows import RowFilter
    from rarecast.inference.hmm.fit import HMMFit
    from rarecast.inference.hmm.tracking.fit import TrackingFit

type Cells = Mapping[str, Cell]  # one row, by column
type Arrays = Mapping[str, Array]  # several rows, by column


class Prices:
    """A store's costs, ready to be worked out on columns."""

    def __init__(self, costs: Json | None, states: Sequence[str]) -> None:
        given = as_costs(costs, states)
        self.actions, self.columns, self._states = given.actions, given.columns, states
        self.default = self.actions.index(default_action(self.actions, states))
        written: Json = given.to_dict()
        self._costs = [
            (action, list(states).index(state), Expression(cost) if isinstance(cost, str) else cost)
            for action, row in enumerate(written.values())
            for state, cost in row.items()
        ]

    def __call__(self, columns: Mapping[str, ArrayLike | list[Cell]], rows: int) -> Floats:
        """The cost (action, state, row). It is NaN or infinite where it is undefined."""
        numbers = {name: np.asarray(columns[name], float) for name in self.columns}
        costs = np.zeros((len(self.actions), len(self._states), rows))
        for action, state, cost in self._costs:
            costs[action, state] = cost(numbers) if isinstance(cost, Expression) else cost
        return costs


class _TrackedRows:
    """A tracking fit's filter, with the methods of `RowFilter`."""

    def __init__(self, fit: "TrackingFit") -> None:
        self._tracker, self._columns, self._terms = fit.tracker, fit.columns, fit.spec.covariates
        (self.start,) = fit.tracker.starts(1)
        band = "expected", "expected_low", "expected_high"
        self.outputs = (*(f"p_{state}" for state in fit.states), "log_odds", *band)

    def refusal(self, row: Cells) -> None:
        """It can score any row that suits some model."""

    def advance(
        self, states: Floats, bounds: Ints, step: Array, time: Floats, columns: Arrays, known: Ints
    ) -> Floats:
        value, per = columns[self._columns.value[0]], self._columns.trials or self._columns.exposure
        size, design = columns[per] if per else np.ones(len(step)), np.empty((len(step), 0))
        if self._terms:
            columns = {"weekend": (time // DAY + 3) % 7 >= 5, **columns}
            design = np.nan_to_num([_term(term, columns) for term in self._terms]).T
        position, step = np.arange(len(step)), step.astype(float)
        entity = bounds[1:].searchsorted(position, "right")
        rows = Rows(entity, step, value, size, known, step, design, position)
        out = self._tracker.advance(states, rows)
        return np.column_stack([1 - out[:, 0], out])


def _term(term: Covariate, columns: Arrays) -> Floats:
    """One design column, which is NaN where a label is missing or is new to the fit."""
    ((factor, position),) = term.parts
    values = columns[factor.column]
    if factor.levels:
        met, level = (*factor.levels, factor.reference), factor.levels[position]
        values = np.array([label == level if label in met else np.nan for label in values])
    return np.asarray(values - term.centre, float)


def row_filter(fit: MonitorFit) -> "RowFilter | _TrackedRows":
    """The fit's filter for entities whose states are flat arrays."""
    if fit.kind == "tracking":
        return _TrackedRows(cast("TrackingFit", fit))
    from rarecast.inference.hmm.filtering.rows import RowFilter

    return RowFilter(cast("HMMFit", fit))


class Scorer:
    """A store's fit and costs."""

    def __init__(self, fit: MonitorFit, settings: Settings) -> None:
        self.fit, self._filter, self._settings = fit, row_filter(fit), settings
        self.prices = Prices(settings.costs, settings.states)
        self.start = self._filter.start.tobytes()
        self._outputs = np.array([self._filter.outputs.index(name) for name in settings.outputs])

    def refusal(self, row: Cells) -> str | None:
        """Why the fit cannot score this row."""
        if None in row.values():
            kinds = self._settings.cells
            row = {n: np.nan if x is None and kinds[n] == "number" else x for n, x in row.items()}
        return self._filter.refusal(row)

    def known(self, rows: list[Row]) -> list[int]:
        """The position of the state that each row's own cell of verdicts names, or -1."""
        settings = self._settings
        if settings.known_state is None:
            return [-1] * len(rows)
        place = CELLS + list(settings.cells).index(settings.known_state)
        return [-1 if row[place] is None else settings.states.index(row[place]) for row in rows]

    def advance(
        self, states: list[bytes], bounds: list[int], rows: list[Row], known: list[int]
    ) -> tuple[list[bytes], Floats, Floats]:
        """Move each state over its rows, which lie between two `bounds`.

        Returns the new states, the outputs (row, output) and the costs expected (action, row).
        """
        held = np.frombuffer(bytearray().join(states)).reshape(len(states), -1)
        by_field = list(zip(*rows, strict=True))
        columns = {
            name: np.array(by_field[place], object if kind == "label" else float)
            for place, (name, kind) in enumerate(self._settings.cells.items(), CELLS)
        }
        step = np.array(by_field[PERIOD])
        time = np.add(by_field[TIME], by_field[SHIFT], dtype=float)
        if self._settings.every_row:  # then a tracking baseline goes by `Sequences.instants`
            step = np.divide(by_field[TIME], SECOND if self._settings.dated else 1)
        outputs = self._filter.advance(held, np.array(bounds), step, time, columns, np.array(known))
        outputs = outputs[:, self._outputs]
        costs = self.prices(columns, len(rows))
        expected = (costs * outputs.T[: costs.shape[1]]).sum(axis=1)
        return [state.tobytes() for state in held], outputs, expected
