"""One pass under each posterior draw, and the average of many."""

from collections.abc import Callable, Iterator
from itertools import batched

import numpy as np

from rarecast.inference.samplers.chains import cores, in_threads
from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.inputs import KernelInputs
from rarecast.models.hmm.kernel.layout import Layout

_WORTH_THREADS = 5_000  # slots, below which a pass is mostly Python, for which threads would queue


def named(packed: Floats, hidden: tuple[int, ...]) -> Floats:
    """Probabilities of hidden states summed into those of named ones. Any further rows stay."""
    if hidden[-1] == len(hidden) - 1:
        return packed
    firsts = np.flatnonzero(np.diff(hidden, prepend=-1))
    return np.add.reduceat(packed, np.append(firsts, np.arange(len(hidden), len(packed))))


def smooth_pass(chain: KernelInputs) -> Floats:
    """(named states, steps, lanes): the probabilities given all of each entity's rows."""
    return named(calls.smoothed(chain), chain.form.hidden)


def average(one_pass: Callable[[int], Floats], n_draws: int, layout: Layout) -> Floats:
    """The mean over draws of a packed array, by row. Each core holds one running sum."""

    def total(draws: Ints) -> Floats:
        running = one_pass(draws[0])
        for draw in draws[1:]:
            running += one_pass(draw)
        return running

    threads = min(cores() if layout.size > _WORTH_THREADS else 1, n_draws)
    shares = np.array_split(np.arange(n_draws), threads)
    first, *others = in_threads(total, shares) if threads > 1 else [total(shares[0])]
    mean = layout.unpack(sum(others, first))
    return np.divide(mean, n_draws, out=mean) if n_draws > 1 else mean


def each(one_pass: Callable[[int], Floats], n_draws: int, layout: Layout) -> Iterator[Floats]:
    """Each draw's array by row, a few computed at a time."""

    def by_row(draw: int) -> Floats:
        return layout.unpack(one_pass(draw))

    for draws in batched(range(n_draws), cores()):
        yield from (in_threads if layout.size > _WORTH_THREADS else map)(by_row, draws)
