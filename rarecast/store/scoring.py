"""From rows and saved states to beliefs and expected costs, on plain arrays."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from rarecast.decisions.actions.choice import default_action
from rarecast.decisions.actions.costs import as_costs
from rarecast.decisions.actions.expressions import Expression
from rarecast.inference.hmm.monitor import MonitorFit
from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.data.time_grid import DAY, SECOND
from rarecast.models.hmm.terms.covariates import Covariate
from rarecast.store.database import CELLS, PERIOD, SHIFT, TIME, Row
from rarecast.store.settings import Settings

if TYPE_CHECKING:
    from rarecast.inference.hmm.filtering.rows import RowFilter
    from rarecast.inference.hmm.fit import HMMFit

type Cells = Mapping[str, Any]  # one row by column: a float, a label, or None where it is missing


class Prices:
    """A store's costs, ready to be worked out on columns."""

    def __init__(self, costs: Mapping[str, Any] | None, states: Sequence[str]) -> None:
        given = as_costs(costs, states)
        self.actions, self.columns, self._states = given.actions, given.columns, states
        self.default = self.actions.index(default_action(self.actions, states))
        self._costs: list[tuple[int, int, Any]] = [
            (action, list(states).index(state), Expression(cost) if isinstance(cost, str) else cost)
            for action, row in enumerate(given.to_dict().values())
            for state, cost in row.items()
        ]

    def __call__(self, columns: Mapping[str, Any], rows: int) -> Floats:
        """The cost (action, state, row). It is NaN or infinite where it is undefined."""
        numbers = {name: np.asarray(columns[name], float) for name in self.columns}
        costs = np.zeros((len(self.actions), len(self._states), rows))
        for action, state, cost in self._costs:
            costs[action, state] = cost(numbers) if isinstance(cost, Expression) else cost
        return costs


class _TrackedRows:
    """A tracking fit's filter, with the methods of `RowFilter`."""

    def __init__(self, fit: Any) -> None:
        self._tracker, self._spec, columns = fit.tracker, fit.spec, fit.columns
        self._value, self._size = columns.value[0], columns.trials or columns.exposure
        self.start = self._tracker.start()
        band = "expected", "expected_low", "expected_high"
        self.outputs = (*(f"p_{state}" for state in fit.states), "log_odds", *band)

    def refusal(self, row: Cells) -> str | None:
        size = row[self._size] if self._size else 1.0
        return cast("str | None", self._tracker.refusal(row[self._value], size))

    def advance(
        self, states: Floats, bounds: Ints, step: Ints, time: Floats, columns: Cells, known: Ints
    ) -> Floats:
        design = None
        if self._spec.covariates:
            columns = {"weekend": (time // DAY + 3) % 7 >= 5, **columns}
            design = np.nan_to_num([_term(term, columns) for term in self._spec.covariates]).T
        size = columns[self._size] if self._size else None
        out = self._tracker.advance_all(
            states, bounds, step, columns[self._value], size, known, design
        )
        return np.column_stack([1 - out[:, 0], out])


def _term(term: Covariate, columns: Cells) -> Floats:
    """One design column, which is NaN where a label is missing or is new to the fit."""
    ((factor, position),) = term.parts
    values = columns[factor.column]
    if factor.levels:
        met, level = (*factor.levels, factor.reference), factor.levels[position]
        values = [label == level if label in met else np.nan for label in values]
    return np.asarray(np.array(values, float) - term.centre)


def row_filter(fit: MonitorFit) -> "RowFilter | _TrackedRows":
    """The fit's filter for entities whose states are flat arrays."""
    if fit.kind == "tracking":
        return _TrackedRows(fit)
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
        columns: Cells = {
            name: list(cells) if kind == "label" else np.array(cells, float)
            for (name, kind), cells in zip(
                self._settings.cells.items(), by_field[CELLS:], strict=True
            )
        }
        time, step = (
            np.add(by_field[TIME], by_field[SHIFT], dtype=float),
            np.array(by_field[PERIOD]),
        )
        if self._settings.every_row:  # then a tracking baseline goes by `Sequences.instants`
            step = np.divide(by_field[TIME], SECOND if self._settings.dated else 1)
        outputs = self._filter.advance(held, np.array(bounds), step, time, columns, np.array(known))
        outputs = outputs[:, self._outputs]
        costs = self.prices(columns, len(rows))
        expected = (costs * outputs.T[: costs.shape[1]]).sum(axis=1)
        return [state.tobytes() for state in held], outputs, expected
