"""At most so many interventions in each time step."""

import numpy as np

from rarecast.models.arrays import Bools, Floats, Ints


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
