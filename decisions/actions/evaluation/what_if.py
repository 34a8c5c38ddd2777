"""The same period decided again: under another assumed prior, or with verdicts fed back."""

from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.evaluation.truth import Truth
from rarecast.inference.hmm.filtering.belief import Belief
from rarecast.models.arrays import Bools, Floats, Ints, Objects
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.sequences import Sequences


def under_prior(decisions: Decisions, event_states: Bools, prior: float) -> Decisions:
    """Decide as if the share of rows that are events were `prior`."""
    if not 0 < prior < 1:
        raise InputError(f"A prior must lie strictly between 0 and 1, not {prior!r}.")
    belief = decisions.rows.belief
    # A model's prevalence is that of its last state.
    only_the_last = event_states[-1] and not event_states[:-1].any()
    if belief is not None and belief.filter_again is not None and only_the_last:
        belief = belief.refilter(prevalence=prior)
        return _again(decisions, belief.probabilities.values, belief)
    # With no model to run again, Bayes' rule swaps the prior that the probabilities imply.
    probabilities = decisions.rows.probabilities
    implied = np.clip((probabilities @ event_states).mean(), 1e-12, 1 - 1e-12)
    shifted = probabilities * np.where(event_states, prior / implied, (1 - prior) / (1 - implied))
    return _again(decisions, shifted / shifted.sum(axis=1, keepdims=True))


def with_verdicts(decisions: Decisions, truth: Truth, delay: int) -> Decisions:
    """Decide as if each intervention revealed its row's true state `delay` steps later."""
    if not isinstance(delay, Integral) or delay < 1:
        raise InputError(f"delay must be a whole number of steps, at least 1, not {delay!r}.")
    belief = decisions.rows.belief
    if belief is None or belief.filter_again is None:
        raise InputError("A replay filters the rows again. Decide on the result of fit.filter.")
    verdicts = np.array(decisions.states, dtype=object)[truth.state]
    rows = decisions.rows
    arrival = rows.step + delay
    if decisions.capacity is not None:  # rows that share a capacity are decided together
        shared = pd.Series(rows.step).groupby([rows.entity, rows.period])
        arrival = np.maximum(arrival, shared.transform("max").to_numpy() + 1)
    # A decision hangs on earlier ones only, so each pass over the whole period settles at least
    # one more step, and the fixed point is what deciding step by step would give.
    revealed = np.zeros(len(decisions), bool)
    while not np.array_equal(revealed, decisions.intervened & truth.known):
        revealed = decisions.intervened & truth.known
        told = _told(belief.sequences, np.where(revealed, verdicts, None), arrival)
        again = belief.refilter(told)
        decisions = _again(decisions, again.probabilities.values, again)
    return decisions


def _told(sequences: Sequences, verdicts: Objects, arrival: Ints) -> Sequences:
    """With these verdicts added. Of two on one row, the earlier stands."""
    if sequences.verdicts is not None:
        given, came = sequences.verdicts
        stands = given.notna().to_numpy() & (pd.isna(verdicts) | (came <= arrival))
        verdicts, arrival = np.where(stands, given, verdicts), np.where(stands, came, arrival)
    return sequences.with_known(verdicts, arrival)


def _again(decisions: Decisions, probabilities: Floats, belief: Belief | None = None) -> Decisions:
    per_draw = None if belief is None else belief.per_draw
    rows = replace(decisions.rows, probabilities=probabilities, belief=belief, per_draw=per_draw)
    return Decisions(rows, decisions.costs, decisions.matrix, decisions.capacity)
