"""One filtering or smoothing pass under one set of parameters, and the average of many."""

from collections.abc import Callable, Iterator
from itertools import batched

import numpy as np

from rarecast.inference.samplers.chains import cores, in_threads
from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.kernel.calls import smoothed as smooth_pass
from rarecast.models.hmm.kernel.layout import Layout

__all__ = ["average", "each", "smooth_pass"]


def average(one_pass: Callable[[int], Floats], n_draws: int, layout: Layout) -> Floats:
    """The mean over draws of a packed array, by row. Each core holds one running sum."""

    def total(draws: Ints) -> Floats:
        running = one_pass(draws[0])
        for draw in draws[1:]:
            running += one_pass(draw)
        return running

    shares = np.array_split(np.arange(n_draws), min(cores(), n_draws))
    first, *others = in_threads(total, shares)
    return layout.unpack(sum(others, first)) / n_draws


def each(one_pass: Callable[[int], Floats], n_draws: int, layout: Layout) -> Iterator[Floats]:
    """Each draw's array by row, a few computed at a time."""
    for draws in batched(range(n_draws), cores()):
        yield from in_threads(lambda draw: layout.unpack(one_pass(draw)), draws)
