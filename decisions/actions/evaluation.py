"""What some decisions cost once the truth is known, beside what simpler rules would have."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.decisions.actions import curves
from rarecast.decisions.actions.baselines import Baselines, Rule
from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.profit import Profit
from rarecast.decisions.actions.truth import Truth, frame_with
from rarecast.decisions.actions.what_if import under_prior, with_verdicts
from rarecast.inference.progress import log
from rarecast.models.arrays import Floats, Ints
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.frames import numbers

_PAPER_PRIORS = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.133, 0.5)


def evaluate(
    decisions: Decisions,
    truth: Any,
    *,
    event: str | Iterable[str] | None = None,
    value: str | None = None,
    revenue: str | None = None,
    inquiry_cost: float = 1.0,
    discount: float = 0.999,
) -> "Evaluation":
    """Score decisions against what really happened.

    Parameters
    ----------
    decisions
        The result of `decide`.
    truth
        A column of its data, or one value a row: the state's name or, with two states, 1 for the
        event and 0 otherwise. Rows whose truth is missing are left out.
    event
        The state or states to be caught. By default, those in which intervening pays on average.
    value
        The column for the threshold baselines. By default the one that was modelled, per trial or
        unit of exposure, or else the first that the costs read.
    revenue
        The column that an honest row earns and a fraudulent one loses. Given one, the result has
        the normalised `profit` of Hollmén, Skubacz and Taniguchi.
    inquiry_cost, discount
        In that profit, what a false alarm costs, and the factor by which it multiplies the
        annoyed customer's revenue from then on.
    """
    if not isinstance(decisions, Decisions):
        raise InputError(f"Expected the result of decide, not {type(decisions).__name__}.")
    known = Truth(decisions, truth, event)
    _warn_of_hindsight(decisions, known)
    profit = None
    if revenue is not None:
        earned = numbers(frame_with(decisions, revenue), revenue)
        profit = Profit(decisions.rows, known, earned, inquiry_cost=inquiry_cost, discount=discount)
    return Evaluation(decisions, known, profit, _value(decisions, value))


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Displayed):
    """How some decisions did. `evaluate` makes it. A figure that is undefined is NaN."""

    decisions: Decisions
    true_states: Truth
    _profit: Profit | None
    _value: tuple[str, Floats] | None

    @property
    def cost(self) -> float:
        """The total cost of the actions taken."""
        return self._own["cost"]

    @property
    def savings(self) -> float:
        """1 - cost / the cost of never intervening."""
        return self._own["savings"]

    @property
    def profit(self) -> float | None:
        """Profit, from 0 for no detection to 1 for perfect detection. None without `revenue`."""
        return self._own.get("profit")

    @property
    def precision(self) -> float:
        """The share of interventions that met an event."""
        return self._own["precision"]

    @property
    def recall(self) -> float:
        """The share of events that met an intervention."""
        return self._own["recall"]

    @property
    def auc(self) -> float:
        """The area under the ROC curve of the event's probability."""
        return self._ranking.auc

    @property
    def average_precision(self) -> float:
        """The area under its precision-recall curve."""
        return self._ranking.average_precision

    @property
    def roc(self) -> pd.DataFrame:
        """Both curves: `false_alarm_rate`, `recall` and `precision` at each `threshold`."""
        return self._ranking.curve

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """By bin of probability, `lower` to `upper`: its `rows`, `predicted` and `observed`."""
        return curves.calibration(self._probability, self.true_states.event[self.true_states.known])

    @property
    def calibration_error(self) -> float:
        """The mean distance of `predicted` from `observed`, each bin weighted by its rows."""
        bins = self.calibration
        return float(np.average((bins["predicted"] - bins["observed"]).abs(), weights=bins["rows"]))

    @cached_property
    def baselines(self) -> pd.DataFrame:
        """One row a `rule`, the decisions first, each charged the same costs."""
        baselines = Baselines(self.decisions, self.true_states)
        rules = baselines.on_the_belief()
        if self._value is not None:
            rules |= baselines.on_a_value(*self._value)
        never = np.full(len(self.decisions), self.decisions.default_index)
        return self._table(rules | {"no action": (never, "never intervene")})

    def replay(self, *, delay: int = 1) -> "Evaluation":
        """Run the period again, each intervention revealing its row's truth `delay` steps later."""
        return replace(self, decisions=with_verdicts(self.decisions, self.true_states, delay))

    def sweep(self, priors: Iterable[float] = _PAPER_PRIORS) -> pd.DataFrame:
        """Decide again under each assumed share of events: one row for each `prior` and `rule`.

        Where the event is its last state, a fitted model is filtered again with that prevalence.
        Other probabilities are moved by Bayes' rule, from the prior that their mean implies.
        """
        tables = {}
        for prior in priors:
            decisions = under_prior(self.decisions, self.true_states.event_states, prior)
            rules = Baselines(decisions, self.true_states).on_the_belief(prior)
            tables[prior] = replace(self, decisions=decisions)._table(rules).set_index("rule")
        if not tables:
            raise InputError("There is no prior to sweep. Give some, such as [0.001, 0.01, 0.1].")
        return pd.concat(tables, names=["prior"]).reset_index()

    def to_frame(self) -> pd.DataFrame:
        """The decisions beside the baselines."""
        return self.baselines.copy()

    def to_xarray(self) -> xr.Dataset:
        """The same, along the dimension `rule`."""
        return xr.Dataset.from_dataframe(self.baselines.set_index("rule"))

    def to_dict(self) -> dict[str, Any]:
        """The headline figures and the baselines as plain JSON, with None for NaN."""

        def plain(figures: dict[str, Any]) -> dict[str, Any]:
            return {name: None if pd.isna(figure) else figure for name, figure in figures.items()}

        figures = {
            "rows": int(self.true_states.known.sum()),
            "events": int(self.true_states.event.sum()),
            **self._own,
            "auc": self.auc,
            "average_precision": self.average_precision,
            "calibration_error": self.calibration_error,
        }
        others = self.baselines.set_index("rule").iloc[1:].to_dict("index")
        return plain(figures) | {"baselines": {rule: plain(row) for rule, row in others.items()}}

    @cached_property
    def _own(self) -> dict[str, float]:
        return self._score(self.decisions.chosen)

    @cached_property
    def _probability(self) -> Floats:
        probabilities = self.decisions.rows.probabilities[self.true_states.known]
        return np.asarray(probabilities @ self.true_states.event_states)

    @cached_property
    def _ranking(self) -> curves.Ranking:
        return curves.ranking(self._probability, self.true_states.event[self.true_states.known])

    def _score(self, chosen: Ints) -> dict[str, float]:
        truth, default = self.true_states, self.decisions.default_index
        cost = float(truth.incurred[chosen, np.arange(len(chosen))].sum())
        idle_cost = float(truth.incurred[default].sum())
        flagged = (chosen != default) & truth.known
        caught = int((flagged & truth.event).sum())
        return {
            "cost": cost,
            "savings": _share(idle_cost - cost, abs(idle_cost)),
            **({} if self._profit is None else {"profit": self._profit(flagged)}),
            "interventions": int(flagged.sum()),
            "precision": _share(caught, flagged.sum()),
            "recall": _share(caught, truth.event.sum()),
        }

    def _table(self, baselines: dict[str, Rule]) -> pd.DataFrame:
        rules = {"decisions": (self.decisions.chosen, "least expected cost"), **baselines}
        return pd.DataFrame(
            {"rule": rule, **self._score(chosen), "description": description}
            for rule, (chosen, description) in rules.items()
        )

    @override
    def card(self) -> Card:
        truth = self.true_states
        title = f"Evaluation on {truth.known.sum():,} rows, {truth.event.sum():,} events"
        facts = {
            "savings": f"{self.savings:.3f}",
            "AUC": f"{self.auc:.3f}",
            "average precision": f"{self.average_precision:.3f}",
            "calibration error": f"{self.calibration_error:.4f}",
        }
        return Card(title, facts, self.baselines.set_index("rule").drop(columns="description"))


def _warn_of_hindsight(decisions: Decisions, truth: Truth) -> None:
    """A belief that has seen the answer scores better than it could have at the time."""
    belief = decisions.rows.belief
    if belief is None or belief.sequences.verdicts is None:
        return
    verdicts, arrival = belief.sequences.verdicts
    told = int((truth.known & verdicts.notna() & (arrival <= belief.sequences.step)).sum())
    if told:
        log.warning(
            "The belief was told the state of %s of the rows that it is scored on, which flatters "
            "it. Give `known_at`, the time at which each verdict came.",
            f"{told:,}",
        )


def _share(part: float, whole: float | np.integer) -> float:
    return float(part / whole) if whole else np.nan


def _value(decisions: Decisions, name: str | None) -> tuple[str, Floats] | None:
    """What a threshold would be set on, and its name."""
    belief = decisions.rows.belief
    if name is None and belief is not None:
        frame, columns = belief.sequences.frame, belief.sequences.columns
        modelled, per = columns.value[0], columns.trials or columns.exposure
        if pd.api.types.is_numeric_dtype(frame[modelled]):
            if per is None:
                return modelled, numbers(frame, modelled)
            size = numbers(frame, per)
            return f"{modelled} / {per}", numbers(frame, modelled) / np.where(size, size, np.nan)
    name = name or next(iter(decisions.costs.columns), None)
    return None if name is None else (name, numbers(frame_with(decisions, name), name))
