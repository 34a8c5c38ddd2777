"""Simpler rules than input-dependent costs. Each works within the decisions' own capacity."""

import numpy as np
import pandas as pd

from rarecast.decisions.actions.costs import CostMatrix
from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.evaluation.curves import descending
from rarecast.decisions.actions.evaluation.truth import Truth
from rarecast.models.arrays import Bools, Floats, Ints

# Each row's action, and the rule in words.
type Rule = tuple[Ints, str]


class Baselines:
    """The rules to set beside some decisions. Those that only flag use the best alarm action."""

    def __init__(self, decisions: Decisions, truth: Truth) -> None:
        self.decisions, self.truth = decisions, truth
        on_events = truth.incurred[:, truth.event].sum(axis=1)
        on_events[decisions.default_index] = np.inf
        self.alarm = int(on_events.argmin())

    def on_the_belief(self, prior: float | None = None) -> dict[str, Rule]:
        """The rules that use the same probabilities. By default `prior` is their mean."""
        probabilities = self.decisions.rows.probabilities
        event = probabilities @ self.truth.event_states
        prior = float(event.mean()) if prior is None else prior
        likeliest = self.truth.event_states[probabilities.argmax(axis=1)]
        return {
            "equal costs": (self._flag(likeliest, event), "the likeliest state"),
            "fixed costs": (
                self._flag(event > prior * (1 - event), event),
                f"a false alarm costs 1, and a miss 1 / {prior:.3g}",
            ),
            "average costs": (self._average_costs(), "each cost at its mean in that state"),
        }

    def on_a_value(self, name: str, value: Floats) -> dict[str, Rule]:
        """Thresholds that need no model, tuned with hindsight on these very rows."""
        rules = {"threshold": self._best_threshold(name, value)}
        rows = self.decisions.rows
        ordered = pd.Series(value).iloc[np.argsort(rows.step, kind="stable")]
        entity = rows.entity[ordered.index]
        total = ordered.fillna(0).groupby(entity).cumsum().groupby(entity).shift()
        count = ordered.notna().groupby(entity).cumsum() - ordered.notna()
        ratio = (ordered * count / total.where(total > 0)).sort_index().to_numpy()
        if np.isfinite(ratio).any():
            rules["relative threshold"] = self._best_threshold(f"{name} / its past mean", ratio)
        return rules

    def with_no_model(self) -> dict[str, Rule]:
        """The two rules that look at nothing. Savings mean little unless they beat both."""
        everyone = np.ones(len(self.decisions), bool)
        limit = "" if self.decisions.capacity is None else ", as far as the capacity goes"
        return {
            "flag everyone": (self._flag(everyone, 1.0 * everyone), f"always intervene{limit}"),
            "no action": (self._flag(~everyone, 1.0 * everyone), "never intervene"),
        }

    def _flag(self, wanted: Bools, priority: Floats) -> Ints:
        admitted = self.decisions.admit(wanted, priority)
        return np.where(admitted, self.alarm, self.decisions.default_index)

    def _average_costs(self) -> Ints:
        matrix, averages = self.decisions.matrix, {}
        for (action, state), cost in matrix.entries.items():
            in_state = self.truth.state == state
            typical = cost[in_state] if cost.ndim and in_state.any() else cost
            averages[action, state] = np.asarray(typical.mean())
        risk = CostMatrix(matrix.actions, averages).expected(self.decisions.rows.probabilities)
        return self.decisions.choose(risk)

    def _best_threshold(self, name: str, value: Floats) -> Rule:
        saved = self.truth.incurred[self.decisions.default_index] - self.truth.incurred[self.alarm]
        most, flagged, wording = 0.0, np.zeros(len(value), bool), f"no threshold on {name} pays"
        for sign, symbol in (1, ">="), (-1, "<="):
            score = sign * value
            eligible = self.decisions.admit(~np.isnan(score), score)
            if not eligible.any():
                continue
            order, ends = descending(score[eligible])
            savings = np.cumsum(saved[eligible][order])[ends]
            if savings.max() > most:
                cut = score[eligible][order[ends[savings.argmax()]]]
                most, flagged = savings.max(), eligible & (score >= cut)
                wording = f"{name} {symbol} {sign * cut:.4g}, tuned on the truth"
        return self._flag(flagged, value), wording
