"""Choosing among actions, on plain arrays of expected costs."""

from collections.abc import Sequence

import numpy as np

from rarecast.models.arrays import Floats, Ints

# Expected costs this close, relative to their size, are a tie that rounding has broken.
_TIE = 1e-14


def least_cost(expected: Floats) -> Ints:
    """For each row of `expected` (action, row), the cheapest action. Ties take the first."""
    least = expected.min(axis=0)
    return np.asarray((expected <= least + _TIE * np.abs(least)).argmax(axis=0))


def default_action(actions: Sequence[str], states: Sequence[str]) -> str:
    """Not intervening: the action called "pass" or named after the first state, else the first."""
    return next(name for name in ("pass", states[0], actions[0]) if name in actions)
