"""Choosing among actions, on plain arrays of expected costs."""

from collections.abc import Sequence

import numpy as np

from rarecast.models.arrays import Bools, Floats, Ints

# Expected costs this close, relative to their size, are a tie that rounding has broken.
_TIE = 1e-14


def least_cost(expected: Floats) -> Ints:
    """For each row of `expected` (action, row), the cheapest action. Ties take the first."""
    least = expected.min(axis=0)
    tie, chosen, dearer = least + _TIE * np.abs(least), np.zeros(least.shape, np.int64), True
    for cost in expected[:-1]:  # `argmax` along so short an axis takes twenty times as long
        dearer = dearer & (cost > tie)
        chosen += dearer
    return chosen


def default_action(actions: Sequence[str], states: Sequence[str]) -> str:
    """Not intervening: the action called "pass" or named after the first state, else the first."""
    return next(name for name in ("pass", states[0], actions[0]) if name in actions)


def within_capacity(gain: Floats, step: Ints, entity: Ints, capacity: int) -> Bools:
    """Which candidates are among the `capacity` of greatest gain in their step.

    Equal gains go by `entity`, so the order of the rows plays no part. Whatever is kept of all
    the rows is also kept of any part of them: parts can be cut separately, and then their union.
    """
    # Compared to 32 bits, so that rounding does not part gains that are equal.
    mantissa, exponent = np.frexp(gain)
    order = np.lexsort((entity, -np.ldexp(np.round(mantissa * 2**32), exponent - 32), step))
    steps = step[order]
    kept = np.empty(len(order), bool)
    kept[order] = np.arange(len(order)) - np.searchsorted(steps, steps) < capacity
    return kept
