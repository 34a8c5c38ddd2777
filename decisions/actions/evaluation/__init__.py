"""What some decisions cost once the truth is known, beside what simpler rules would have."""

from collections.abc import Iterable
from functools import cached_property
from typing import override

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.evaluation.baselines import Baselines, Rule
from rarecast.decisions.actions.evaluation.curves import calibration, ranking
from rarecast.decisions.actions.evaluation.profit import Profit
from rarecast.decisions.actions.evaluation.truth import Truth, frame_with
from rarecast.decisions.actions.evaluation.what_if import under_prior, with_verdicts
from rarecast.inference.progress import log
from rarecast.models.arrays import Floats, Ints, Json
from rarecast.models.display import Card, Displayed, figure
from rarecast.models.errors import InputError
from rarecast.models.frames import numbers

_PAPER_PRIORS = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.133, 0.5)
type _Value = tuple[str, Floats]


def evaluate(
    decisions: Decisions,
    truth: ArrayLike,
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
    return Evaluation(decisions, known, profit, threshold_value(decisions, value))


class Evaluation(Displayed):
    """How some `decisions` did. `evaluate` makes it. A figure that is undefined is NaN.

    Attributes
    ----------
    cost, savings
        The total cost of the actions taken, and 1 - cost / the cost of never intervening.
    profit
        From 0 for no detection to 1 for perfect detection. It is None without `revenue`.
    precision, recall
        The share of interventions that met an event, and of events that met an intervention.
    roc, auc, average_precision
        The `false_alarm_rate`, `recall` and `precision` at each `threshold` of the event's
        probability, and the areas under the ROC curve and the precision-recall curve.
    calibration, calibration_error
        The `rows`, `predicted` and `observed` in each bin of probability from `lower` to `upper`,
        and the mean distance of predicted from observed, each bin weighted by its rows.
    """

    def __init__(
        self, decisions: Decisions, truth: Truth, profit: Profit | None, value: _Value | None
    ) -> None:
        self.decisions, self.true_states = decisions, truth
        self._profit, self._value = profit, value
        own = self._own = self._score(decisions.chosen)
        self.cost, self.savings, self.profit = own["cost"], own["savings"], own.get("profit")
        self.precision, self.recall = own["precision"], own["recall"]
        belief = (decisions.rows.probabilities @ truth.event_states)[truth.known]
        self.roc, self.auc, self.average_precision = ranking(belief, truth.event[truth.known])
        self.calibration, self.calibration_error = calibration(belief, truth.event[truth.known])

    @cached_property
    def baselines(self) -> pd.DataFrame:
        """One row a `rule`, the decisions first, each charged the same costs."""
        baselines = Baselines(self.decisions, self.true_states)
        rules = baselines.on_the_belief()
        if self._value is not None:
            rules |= baselines.on_a_value(*self._value)
        return self._table(self.decisions, rules | baselines.with_no_model())

    def replay(self, *, delay: int = 1) -> "Evaluation":
        """Run the period again, each intervention revealing its row's truth `delay` steps later."""
        decisions = with_verdicts(self.decisions, self.true_states, delay)
        return Evaluation(decisions, self.true_states, self._profit, self._value)

    def sweep(self, priors: Iterable[float] = _PAPER_PRIORS) -> pd.DataFrame:
        """Decide again under each assumed share of events: one row for each `prior` and `rule`.

        Where the event is its last state, a fitted model is filtered again with that prevalence.
        Other probabilities are moved by Bayes' rule, from the prior that their mean implies.
        """
        tables = {}
        for prior in priors:
            decisions = under_prior(self.decisions, self.true_states.event_states, prior)
            rules = Baselines(decisions, self.true_states).on_the_belief(prior)
            tables[prior] = self._table(decisions, rules).set_index("rule")
        if not tables:
            raise InputError("There is no prior to sweep. Give some, such as [0.001, 0.01, 0.1].")
        return pd.concat(tables, names=["prior"]).reset_index()

    def to_frame(self) -> pd.DataFrame:
        """The decisions beside the baselines."""
        return self.baselines.copy()

    def to_xarray(self) -> xr.Dataset:
        """The same, along the dimension `rule`."""
        return xr.Dataset.from_dataframe(self.baselines.set_index("rule"))

    def to_dict(self) -> Json:
        """The headline figures and the baselines as plain JSON, with None for NaN."""
        truth, rules = self.true_states, self.baselines.set_index("rule").iloc[1:]
        figures = {"rows": int(truth.known.sum()), "events": int(truth.event.sum()), **self._own}
        figures |= {n: getattr(self, n) for n in ("auc", "average_precision", "calibration_error")}
        others = rules.astype(object).where(rules.notna(), None).to_dict("index")
        return {n: None if np.isnan(x) else x for n, x in figures.items()} | {"baselines": others}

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

    def _table(self, decisions: Decisions, baselines: dict[str, Rule]) -> pd.DataFrame:
        rules = {"decisions": (decisions.chosen, "least expected cost"), **baselines}
        return pd.DataFrame(
            {"rule": rule, **self._score(chosen), "description": description}
            for rule, (chosen, description) in rules.items()
        )

    @override
    def card(self) -> Card:
        truth = self.true_states
        title = f"Evaluation on {truth.known.sum():,} rows, {truth.event.sum():,} events"
        rules = self.baselines.set_index("rule").drop(columns="description")
        everyone = rules.loc["flag everyone", "savings"]
        facts = {
            "savings": f"{self.savings:.3f}, where flagging everyone saves {everyone:.3f}",
            "AUC": f"{self.auc:.3f}",
            "average precision": f"{self.average_precision:.3f}",
            "calibration error": f"{self.calibration_error:.4f}",
        }
        return Card(title, facts, rules)


def headline_gain(expected: float, evaluation: Evaluation | None) -> tuple[str, float, str]:
    """The gain to lead with: its label, its amount, and a note on what it means.

    The `expected` gain is the model's own claim, and can exceed all the losses there were if its
    probabilities are too high. So where the truth is known, what was really saved comes first.
    """
    if evaluation is None:
        return "Expected gain", expected, "if the model's probabilities are right"
    decisions, truth = evaluation.decisions, evaluation.true_states
    losses = float(truth.incurred[decisions.default_index].sum())
    claimed = float(decisions.expected_gain[truth.known].sum())
    note = f"of {figure(losses)} in losses; the model expected to save {figure(claimed)}"
    if claimed > float((truth.incurred[decisions.default_index] - truth.incurred.min(0)).sum()):
        note += ", which is more than could be saved, so its probabilities are too high"
    return "Saved", losses - evaluation.cost, note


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


def threshold_value(decisions: Decisions, name: str | None = None) -> _Value | None:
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
    name = name or next((n for n in decisions.costs.columns if n in decisions.rows.data), None)
    return None if name is None else (name, numbers(frame_with(decisions, name), name))
