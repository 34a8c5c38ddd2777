"""The action of least expected cost, for each row of a belief."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any, override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.decisions.actions.capacity import within_capacity
from rarecast.decisions.actions.costs import Cost, CostMatrix, Costs
from rarecast.decisions.actions.rows import Rows, as_rows
from rarecast.inference.hmm.filtering.partitioned_belief import PartitionedBelief
from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.frames import names

# Expected costs this close, relative to their size, are a tie that rounding has broken.
_TIE = 1e-14
_ROWS_SHOWN = 5


def decide(
    belief: Any,
    costs: Costs | Mapping[Any, Mapping[Any, Cost]] | None = None,
    *,
    data: Any = None,
    capacity: int | None = None,
    entity: str | Iterable[str] | None = None,
    time: str | None = None,
) -> "Decisions":
    """Choose for each row the action of least expected cost.

    Parameters
    ----------
    belief
        The result of `fit.filter`, any DataArray of probabilities with a `state` dimension, or a
        data frame with one column a state. A DataArray is averaged over `chain` and `draw`, and
        its coordinates `entity` and `time` (or `step`) say whose each row is, and when.
    costs
        By default the actions are the states, and the likeliest wins.
    data
        The columns that the costs read, one row for each of the belief's and in the same order.
        By default, the rows that were filtered.
    capacity
        The most interventions in one time step. Those of greatest expected gain are kept.
        Rows with no time all belong to one step.
    entity, time
        For another classifier's probabilities, the columns of `data` that say whose each row is,
        and when. Each distinct time is a step.

    Examples
    --------
    >>> belief = pd.DataFrame({"normal": [0.99, 0.99], "fraud": [0.01, 0.01]})
    >>> costs = Costs({"pass": {"fraud": "amount"}, "flag": {"normal": 5}})
    >>> decide(belief, costs, data=pd.DataFrame({"amount": [20, 900]})).counts
    {'pass': 1, 'flag': 1}
    """
    if capacity is not None and (not isinstance(capacity, Integral) or capacity < 0):
        raise InputError(f"capacity must be a whole number of at least 0, not {capacity!r}.")
    if isinstance(belief, PartitionedBelief):
        from rarecast.decisions.actions.partitioned import PartitionedDecisions

        if data is not None or entity is not None or time is not None:
            raise InputError("A belief in partitions has its own rows. Leave out data=.")
        return PartitionedDecisions(belief, costs, capacity)  # type: ignore[return-value]
    rows = as_rows(belief, data, names(entity), time)
    if costs is None:
        costs = {s: {other: 1.0 for other in rows.states if other != s} for s in rows.states}
    costs = costs if isinstance(costs, Costs) else Costs(costs)
    return Decisions(rows, costs, costs.matrix(rows.states, rows.data), capacity)


class Decisions(Displayed):
    """An action for each row, and the grounds for it. `decide` makes them.

    Attributes
    ----------
    states, actions
        Their names.
    default_action
        Not intervening: the action called "pass" or named after the first state, else the first.
    costs, capacity
        As given to `decide`.
    expected_gain
        For each row, the expected cost of the default action less that of the chosen one.
    """

    def __init__(self, rows: Rows, costs: Costs, matrix: CostMatrix, capacity: int | None) -> None:
        self.states, self.actions = rows.states, costs.actions
        self.costs, self.capacity = costs, capacity
        self.default_action = next(
            name for name in ("pass", self.states[0], self.actions[0]) if name in self.actions
        )
        self.rows, self.matrix = rows, matrix
        self.default_index = self.actions.index(self.default_action)
        self._risk = matrix.expected(rows.probabilities)
        self.chosen = self.choose(self._risk)
        self.expected_gain: Floats = np.maximum(self._gain(self._risk, self.chosen), 0)

    @property
    def intervened(self) -> Bools:
        """For each row, whether its action is other than the default."""
        return np.asarray(self.chosen != self.default_index)

    @property
    def counts(self) -> dict[str, int]:
        """How many rows take each action."""
        counts = np.bincount(self.chosen, minlength=len(self.actions))
        return dict(zip(self.actions, counts.tolist(), strict=True))

    def to_frame(self) -> pd.DataFrame:
        """One row for each of the belief's, in its order.

        The entity, time and value columns come first. Then `p_<state>`, `expected_cost_<action>`,
        `action`, `expected_gain` and, where known, the entity's `usual_level` and `agreement`:
        the share of posterior draws that lead to the same action. A column of the user's that
        has one of these names gains the suffix `_input`.
        """
        results = {
            **{f"p_{s}": p for s, p in zip(self.states, self.rows.probabilities.T, strict=True)},
            **{f"expected_cost_{a}": r for a, r in zip(self.actions, self._risk, strict=True)},
            "action": pd.Index(self.actions).take(self.chosen),
            **self._grounds(),
        }
        return pd.concat([self.label_frame(*results), pd.DataFrame(results)], axis=1)

    def to_xarray(self) -> xr.Dataset:
        """The same along `row`, with `probability` by `state` and `expected_cost` by `option`."""
        variables = {
            "probability": (("row", "state"), self.rows.probabilities),
            "expected_cost": (("row", "option"), self._risk.T),
            "action": ("row", np.array(self.actions)[self.chosen]),
            **{name: ("row", values) for name, values in self._grounds().items()},
        }
        coords: dict[str, Any] = {"state": list(self.states), "option": list(self.actions)}
        labels = self.label_frame(*variables, *coords)
        coords |= {name: ("row", column.to_numpy()) for name, column in labels.items()}
        return xr.Dataset(variables, coords)

    def __len__(self) -> int:
        return len(self.chosen)

    def choose(self, risk: Floats) -> Ints:
        least = risk.min(axis=0)
        tied = least + _TIE * np.abs(least)
        chosen = np.zeros(len(least), np.int64)
        for action in reversed(range(len(risk))):
            chosen[risk[action] <= tied] = action
        if self.capacity is not None:
            wanted = chosen != self.default_index
            chosen[wanted & ~self.admit(wanted, risk[self.default_index] - least)] = (
                self.default_index
            )
        return chosen

    def _gain(self, risk: Floats, chosen: Ints) -> Floats:
        return np.asarray(risk[self.default_index] - risk[chosen, np.arange(len(chosen))])

    def admit(self, wanted: Bools, priority: Floats) -> Bools:
        """Those of the wanted interventions that the capacity allows."""
        if self.capacity is None:
            return wanted
        step, entity = self.rows.step[wanted], self.rows.entity[wanted]
        admitted = wanted.copy()
        admitted[wanted] = within_capacity(priority[wanted], step, entity, self.capacity)
        return admitted

    @cached_property
    def _agreement(self) -> Floats | None:
        if self.rows.per_draw is None:
            return None
        votes, draws = np.zeros(len(self)), 0
        for probabilities in self.rows.per_draw():
            votes += self.choose(self.matrix.expected(probabilities)) == self.chosen
            draws += 1
        return votes / draws

    def _grounds(self) -> dict[str, Floats]:
        belief = self.rows.belief
        grounds = {
            "expected_gain": self.expected_gain,
            "usual_level": None if belief is None else belief.usual_level,
            "agreement": self._agreement,
        }
        return {name: np.asarray(values) for name, values in grounds.items() if values is not None}

    def label_frame(self, *taken: str) -> pd.DataFrame:
        labels = self.rows.labels
        return labels.rename(columns={name: f"{name}_input" for name in taken if name in labels})

    @override
    def card(self) -> Card:
        facts: dict[str, object] = {
            f"{action} (the default)" if action == self.default_action else action: f"{count:,}"
            for action, count in self.counts.items()
        }
        gain = self.expected_gain.sum()
        facts["expected gain in all"] = f"{gain:,.0f}" if gain >= 1e4 else f"{gain:,.4g}"
        if self.capacity is not None:
            steps = len(np.unique(self.rows.step))
            facts["capacity"] = f"{self.capacity:,} in each of {steps:,} time steps"
        acted = np.flatnonzero(self.intervened)
        best = acted[np.argsort(-self.expected_gain[acted], kind="stable")[:_ROWS_SHOWN]]
        table = (
            self.label_frame("action", "expected_gain")
            .iloc[best]
            .assign(
                action=np.take(self.actions, self.chosen[best]),
                expected_gain=self.expected_gain[best],
            )
        )
        if len(best):
            facts["shown"] = "the interventions of greatest gain"
        return Card(f"Decisions on {len(self):,} rows", facts, table if len(best) else None)
