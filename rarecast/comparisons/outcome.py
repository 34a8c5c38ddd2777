"""The decisions that a fit of either job leads to on its own data, so that fits can be compared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypedDict, cast

import numpy as np

from rarecast.decisions.actions.costs import Costs, CostsLike
from rarecast.decisions.actions.decide import decide
from rarecast.decisions.cells.rare import rare_cells
from rarecast.inference.fit import Fit
from rarecast.inference.hmm.monitor import MonitorFit
from rarecast.inference.tables.fit import TableFit
from rarecast.models.arrays import Array, Bools, Floats
from rarecast.models.declared import Model
from rarecast.models.errors import choose
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.model import HMM
from rarecast.models.hmm.tracking.model import TrackingHMM
from rarecast.models.tables.model import TableModel


class _ForTables(TypedDict, total=False):
    population_size: float | None
    threshold: float
    fdr: float


class _ForSequences(TypedDict, total=False):
    costs: CostsLike | None
    capacity: int | None


class DecisionOptions(_ForTables, _ForSequences):
    """The keywords that are passed on to `rare_cells` or to `decide`."""


@dataclass(frozen=True)
class Outcome:
    """For each row or cell, an `action` and the `measure` (unit, k) behind it; and some totals."""

    action: Array
    measure: Floats
    measure_name: str
    totals: dict[str, float]

    def changed(self, other: "Outcome") -> Bools:
        """Which decisions differ."""
        return np.asarray(self.action != other.action)

    def shift(self, other: "Outcome") -> Floats:
        """How far each one's measure moves."""
        return np.asarray(np.abs(self.measure - other.measure).max(axis=1))


def decider(model: Model, options: DecisionOptions) -> Callable[[Fit], Outcome]:
    """From a fit of `model` to its outcome. Mistaken options are refused before any sampling."""

    def accept(offered: Iterable[str]) -> None:
        for name in options:
            choose(f"option for deciding on this {type(model).__name__}:", name, offered)

    if isinstance(model, TableModel):
        accept(_ForTables.__annotations__)
        model.table.population(options.get("population_size"))
        return lambda fit: _of_table(cast("TableFit", fit), options)
    if isinstance(model, HMM | TrackingHMM):
        accept(_ForSequences.__annotations__)
        if (costs := options.get("costs")) is not None:
            costs = costs if isinstance(costs, Costs) else Costs(costs)
            costs.check(model.states, model.sequences.frame)
        return lambda fit: _of_sequences(cast("MonitorFit", fit), model.sequences, options)
    accept([])  # a plain PyMC model leads to no decision
    return lambda _: Outcome(np.zeros(1), np.zeros((1, 1)), "nothing", {})


def _of_sequences(fit: MonitorFit, sequences: Sequences, options: _ForSequences) -> Outcome:
    decisions = decide(fit.filter(sequences), **options)
    totals = {
        "interventions": int(decisions.intervened.sum()),
        "expected_gain": float(decisions.expected_gain.sum()),
    }
    return Outcome(decisions.chosen, decisions.rows.probabilities, "probability", totals)


def _of_table(fit: TableFit, options: _ForTables) -> Outcome:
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
