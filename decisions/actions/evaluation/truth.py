"""What really happened in each row, and what each action would then have cost."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rarecast.decisions.actions.decision import Decisions
from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.errors import InputError, bad_row, choose, unknown
from rarecast.models.frames import column, names

_FLAGS = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}


class Truth:
    """The true state of each row, set against the costs that some decisions were made under.

    Attributes
    ----------
    state, known, event
        For each row: the position of its state, whether it has one, and whether it is an event.
    event_states
        For each state, whether it is one that calls for intervening.
    incurred
        The cost (action, row) that each action would have come to. It is 0 with no known state.
    """

    def __init__(
        self, decisions: Decisions, truth: ArrayLike, event: str | Iterable[str] | None
    ) -> None:
        states = decisions.states
        if len(states) < 2 or len(decisions.actions) < 2:
            raise InputError("There is nothing to evaluate. Give at least two states and actions.")
        self.event_states = find_event_states(decisions, names(event))
        self.state = _positions(_series(decisions, truth), states, self.event_states)
        self.known: Bools = self.state >= 0
        self.event: Bools = self.known & self.event_states[self.state]
        certain = self.state[:, None] == np.arange(len(states))
        self.incurred: Floats = decisions.matrix.expected(certain.astype(float))


def frame_with(decisions: Decisions, name: str) -> pd.DataFrame:
    """The data that was passed to `decide` or, if only they have the column, the filtered rows."""
    rows = decisions.rows
    own = rows.labels if rows.belief is None else rows.belief.sequences.frame
    return own if name not in rows.data and name in own else rows.data


def find_event_states(decisions: Decisions, named: tuple[str, ...] = ()) -> Bools:
    """For each state, whether it is an event: one that is `named`, or in which acting pays."""
    states = decisions.states
    if named:
        return np.isin(states, [choose("state", name, states) for name in named])
    mean_cost = np.zeros((len(decisions.actions), len(states)))
    for place, cost in decisions.matrix.entries.items():
        mean_cost[place] = cost.sum() / max(cost.size, 1)
    others = np.delete(mean_cost, decisions.default_index, axis=0)
    worth_acting = mean_cost[decisions.default_index] - others.min(axis=0)
    events: Bools = worth_acting > 0
    if events.all() or not events.any():
        return np.asarray(np.arange(len(states)) != worth_acting.argmin())
    return events


def _series(decisions: Decisions, truth: ArrayLike) -> pd.Series:
    if isinstance(truth, str):
        values, belief = column(frame_with(decisions, truth), truth), decisions.rows.belief
        merged = belief is not None and belief.sequences.columns.aggregate is not None
        if belief and merged and values.dtype.kind in "iuf" and len(decisions.states) == 2:
            events = belief.sequences.events
            if truth in events:  # sums and means would hide a code that is neither 0 nor 1
                _positions(events[truth], decisions.states, np.array([False, True]))
            return (values > 0).astype("boolean").mask(values.isna())
        return values
    if np.shape(truth) != (len(decisions),):
        raise InputError(
            f"truth has shape {np.shape(truth)}. "
            f"Give a column's name, or one value for each of the {len(decisions):,} rows."
        )
    return pd.Series(truth, name="truth")


def _positions(truth: pd.Series, states: Sequence[str], event_states: Bools) -> Ints:
    """Each row's state as a position, or -1 where the truth is missing."""
    codes, values = pd.factorize(truth)
    if not len(values):
        raise InputError(f"Column {truth.name!r} holds no true state. Fill in some rows.")
    labels = [str(value).strip() for value in values]
    named = {state: position for position, state in enumerate(states)}
    numbers = {label.removesuffix(".0") for label in labels}
    counts_from_one = "1" in numbers and numbers <= {str(n + 1) for n in range(len(states))}
    # States called 0, 1, 2 got their names by default, and say nothing of how the truth counts.
    by_name = all(label in named for label in labels)
    if counts_from_one and not (by_name and (states[0] != "0" or len(numbers) > 1)):
        raise InputError(
            f"Column {truth.name!r} holds only {' and '.join(sorted(numbers))}, so it is unclear "
            "whether 1 marks an event or, as in codes that count from 1, the first state. Write "
            f"each row's state by name ({', '.join(map(repr, states))}) or as true and false, or "
            "name the states after the codes, as in --states 1,2."
        )
    if by_name:
        meaning = named
    elif len(states) == 2:
        # 1 is the event, wherever the belief lists it.
        order = np.argsort(event_states, kind="stable")
        flags = {label: _FLAGS.get(label.lower()) for label in labels}
        meaning = {label: order[flag] for label, flag in flags.items() if flag is not None} | named
    elif all(label.lower() in _FLAGS for label in labels):
        raise InputError(
            f"Column {truth.name!r} says only yes or no, but there are {len(states)} states. "
            f"Name each row's state: {', '.join(map(repr, states))}."
        )
    else:
        meaning = {form.format(i): i for i in range(len(states)) for form in ("{}", "{}.0")} | named
    for code, label in enumerate(labels):
        if label not in meaning:
            row = int(np.argmax(codes == code))
            raise bad_row(str(truth.name), row, str(unknown("state", label, states)))
    return np.asarray(np.take([*(meaning[label] for label in labels), -1], codes), np.int64)
