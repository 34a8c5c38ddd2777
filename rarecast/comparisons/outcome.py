"""The decisions that a fit of either job leads to on its own data, so that fits can be compared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarecast.decisions.actions.costs import Costs
from rarecast.decisions.actions.decide import decide
from rarecast.models.arrays import Floats
from rarecast.models.errors import choose


@dataclass(frozen=True)
class Outcome:
    """For each row or cell, an `action` and the `measure` (unit, k) behind it; and some totals."""

    action: NDArray[Any]
    measure: Floats
    measure_name: str
    totals: dict[str, float]

    def changed(self, other: "Outcome") -> NDArray[np.bool_]:
        """Which decisions differ."""
        return np.asarray(self.action != other.action)

    def shift(self, other: "Outcome") -> Floats:
        """How far each one's measure moves."""
        return np.asarray(np.abs(self.measure - other.measure).max(axis=1))


def decider(model: Any, options: Mapping[str, Any]) -> Callable[[Any], Outcome]:
    """From a fit of `model` to its outcome. Mistaken options are refused before any sampling."""
    table, sequences = hasattr(model, "table"), hasattr(model, "sequences")
    offered = ["population_size", "threshold", "fdr"] * table + ["costs", "capacity"] * sequences
    for name in options:
        choose(f"option for deciding on this {type(model).__name__}:", name, offered)
    if table:
        model.table.population(options.get("population_size"))
        return partial(_of_table, **options)
    if not sequences:  # a plain PyMC model leads to no decision
        return lambda _: Outcome(np.zeros(1), np.zeros((1, 1)), "nothing", {})
    if (costs := options.get("costs")) is not None:
        costs = costs if isinstance(costs, Costs) else Costs(costs)
        costs.check(model.states, model.sequences.frame)
    return partial(_of_sequences, model.sequences, **options)


def _of_sequences(sequences: Any, fit: Any, **options: Any) -> Outcome:
    decisions = decide(fit.filter(sequences), **options)
    totals = {
        "interventions": int(decisions.intervened.sum()),
        "expected_gain": float(decisions.expected_gain.sum()),
    }
    return Outcome(decisions.chosen, decisions.rows.probabilities, "probability", totals)


def _of_table(fit: Any, **options: Any) -> Outcome:
    from rarecast.decisions.cells.rare import rare_cells

    cells = rare_cells(fit, **options)
    columns = cells.statistics
    is_rare, unique = columns["p_rare"] >= cells.cutoff, fit.table.counts == 1
    totals = {
        "rare_cells": int(is_rare.sum()),
        "population_uniques": float(columns["p_unique"][unique].sum()),
        "expected_matches": float(columns["match_risk"][unique].sum()),
    }
    # Where the file is the population, the counts settle p_rare and only the surprise can move.
    name = "surprise" if cells.population_size == fit.table.sample_size else "p_rare"
    return Outcome(is_rare, np.asarray(columns[name])[:, None], name, totals)
