"""One filtering or smoothing pass under one set of parameters, and the average of many."""

from collections.abc import Callable, Iterator
from itertools import batched

import numpy as np

from rarecast.inference.samplers.chains import cores, in_threads
from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.kernel import forward_backward as kernel
from rarecast.models.hmm.kernel.layout import Layout
from rarecast.models.hmm.kernel.recursions import KernelInputs

NONE = np.empty(0, np.int64)


def filter_pass(
    chain: KernelInputs, usual: Floats | None = None, rewind: Ints = NONE, keep: Ints = NONE
) -> tuple[Floats, Floats]:
    """The two outputs of `kernel.filtered`."""
    (n_levels, n_states, _), width = chain.natural.shape, chain.entity.shape[1]
    out = np.empty((n_states + 1, chain.bounds[-1], width))
    kept = np.empty((len(keep), n_levels, n_states))
    usual = np.zeros(n_levels) if usual is None else usual
    kernel.filtered((0,) * width, chain, rewind, usual, keep, out, kept)
    return out, kept


def smooth_pass(chain: KernelInputs) -> Floats:
    """(states, steps, lanes): the probabilities given all of each entity's rows."""
    n_entities, slopes = chain.entity.max() + 1, kernel.zero_slopes(chain, False, True)
    lanes = (0,) * chain.entity.shape[1]
    kernel.gradient(lanes, chain, np.ones(n_entities), np.empty(n_entities), slopes)
    return np.asarray(slopes[-1])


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
