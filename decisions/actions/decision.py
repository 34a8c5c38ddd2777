"""The action of least expected cost, for each row of a belief."""

from functools import cached_property
from typing import override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.decisions.actions.choice import default_action, least_cost, within_capacity
from rarecast.decisions.actions.costs import CostMatrix, Costs, CostsLike, as_costs
from rarecast.decisions.actions.rows import Rows
from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.display import Card, Displayed

_ROWS_SHOWN = 5


def decide_rows(rows: Rows, costs: CostsLike | None, capacity: int | None = None) -> "Decisions":
    """`decide`, for a belief that is laid out as rows."""
    priced = as_costs(costs, rows.states)
    return Decisions(rows, priced, priced.matrix(rows.states, rows.data, rows.draws), capacity)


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
        self.default_action = default_action(self.actions, self.states)
        self.rows, self.matrix = rows, matrix
        self.default_index = self.actions.index(self.default_action)
        self._risk = matrix.expected(rows.probabilities)
        self.chosen = self.choose(self._risk)
        taken = self._risk[self.chosen, np.arange(len(self))]
        self.expected_gain: Floats = np.maximum(self._risk[self.default_index] - taken, 0)

    @property
    def intervened(self) -> Bools:
        """For each row, whether its action is other than the default."""
        return np.asarray(self.chosen != self.default_index)

    @property
    def counts(self) -> dict[str, int]:
        """How many rows take each action."""
        counts = np.bincount(self.chosen, minlength=len(self.actions))
        return dict(zip(self.actions, counts.tolist(), strict=True))

    @cached_property
    def value_of_information(self) -> Floats:
        """For each row, what knowing its state before acting is expected to save.

        It is the least expected cost now, less the expected cost of the best action in each
        state. The capacity plays no part. A review is worth making where this exceeds its price.
        """
        probabilities, informed = self.rows.probabilities, np.zeros(len(self))
        for state, certain in enumerate(np.eye(len(self.states))):
            costs = self.matrix.expected(np.broadcast_to(certain, probabilities.shape))
            informed += probabilities[:, state] * costs.min(axis=0)
        return np.asarray(np.maximum(self._risk.min(axis=0) - informed, 0))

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
        return pd.concat([self._labels(*results), pd.DataFrame(results)], axis=1)

    def to_xarray(self) -> xr.Dataset:
        """The same along `row`, with `probability` by `state` and `expected_cost` by `option`."""
        variables = {
            "probability": (("row", "state"), self.rows.probabilities),
            "expected_cost": (("row", "option"), self._risk.T),
            "value_of_information": ("row", self.value_of_information),
            "action": ("row", np.array(self.actions)[self.chosen]),
            **{name: ("row", values) for name, values in self._grounds().items()},
        }
        coords: dict[str, object] = {"state": list(self.states), "option": list(self.actions)}
        labels = self._labels(*variables, *coords)
        coords |= {name: ("row", column.to_numpy()) for name, column in labels.items()}
        return xr.Dataset(variables, coords)

    def __len__(self) -> int:
        return len(self.chosen)

    def choose(self, risk: Floats) -> Ints:
        """Each row's action, given the expected costs (action, row), within the capacity."""
        chosen, default = least_cost(risk), self.default_index
        if self.capacity is None:
            return chosen
        admitted = self.admit(chosen != default, risk[default] - risk.min(axis=0))
        return np.where(admitted, chosen, default)

    def admit(self, wanted: Bools, priority: Floats) -> Bools:
        """Those of the wanted interventions that the capacity allows."""
        if self.capacity is None:
            return wanted
        step, entity = self.rows.period[wanted], self.rows.entity[wanted]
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
            **getattr(belief, "extras", {}),
        }
        return {name: np.asarray(values) for name, values in grounds.items() if values is not None}

    def _labels(self, *taken: str) -> pd.DataFrame:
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
            steps = len(np.unique(self.rows.period))
            facts["capacity"] = f"{self.capacity:,} in each of {steps:,} time steps"
        acted = np.flatnonzero(self.intervened)
        best = acted[np.argsort(-self.expected_gain[acted], kind="stable")[:_ROWS_SHOWN]]
        shown = {"action": np.take(self.actions, self.chosen[best])}
        table = self._labels(*shown, "expected_gain").iloc[best]
        table = table.assign(**shown, expected_gain=self.expected_gain[best])
        if len(best):
            facts["shown"] = "the interventions of greatest gain"
        return Card(f"Decisions on {len(self):,} rows", facts, table if len(best) else None)
