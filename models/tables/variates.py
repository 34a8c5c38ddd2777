"""Random numbers for the table kernels, and the options that keep those quick to compile.

Numba would compile its own copy of each of NumPy's distributions on first use, which takes
seconds. The kernels call NumPy's compiled functions instead, as its guide to extending
`numpy.random` does, and so draw just what the generator's own methods would.
"""

import sys
from functools import cache

import numpy as np

from rarecast.models.arrays import Floats, Ints, kernel

# Reference counting is much of what Numba compiles, so these kernels are handed their memory.
LEAN = {"_nrt": False, "no_cfunc_wrapper": True}
# Of a kernel that only other kernels call. Python must never call one.
INNER = LEAN | {"no_cpython_wrapper": True}

type Stream = int


def stream_of(rng: np.random.Generator) -> Stream:
    """The address of a generator's state, for kernels. The caller must keep the generator alive."""
    _link_numpy()
    return int(rng.bit_generator.ctypes.bit_generator.value)


@cache
def _link_numpy() -> None:
    from llvmlite.binding import load_library_permanently

    load_library_permanently(sys.modules[np.random.Generator.__module__].__file__)


class _Distribution:
    """One of NumPy's functions of a stream and some parameters, for kernels alone to call."""

    def __init__(self, name: str, parameters: int = 0) -> None:
        self._name, self._parameters = name, parameters

    @property
    def _numba_type_(self) -> object:
        from numba import types

        signature = types.float64(types.intp, *[types.float64] * self._parameters)
        return types.ExternalFunction(self._name, signature)

    def __call__(self, stream: Stream, *parameters: float) -> float:
        raise TypeError("Only a kernel can call this.")


uniform = _Distribution("random_standard_uniform")
exponential = _Distribution("random_standard_exponential")
normal = _Distribution("random_standard_normal")
gamma = _Distribution("random_standard_gamma", 1)


@kernel(**INNER)
def place(rising: Floats, value: float) -> int:
    """How many of the values are at most this one."""
    low, left = 0, len(rising)
    while left > 1:  # with no branch to mispredict
        half = left >> 1
        low, left = low + half * (rising[np.uint64(low + half - 1)] <= value), left - half
    return low + (left > 0 and rising[low] <= value)


def draw_log_dirichlet(shape: Floats, rng: np.random.Generator) -> Floats:
    """Logs of a Dirichlet on the last axis. Gamma(a) = Gamma(a + 1) U^(1/a) allows a tiny a."""
    logs = np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape
    logs -= logs.max(-1, keepdims=True)
    return np.asarray(logs - np.log(np.exp(logs).sum(-1, keepdims=True)))


def deal(
    counts: Ints, rows: Ints, weights: Floats, rng: np.random.Generator
) -> tuple[Ints, Ints, Ints]:
    """Split each count among the columns, in proportion to its own row of `weights`.

    Returns the parts that are not empty: which count each is of, its column and its size.
    """
    width = weights.shape[1]
    large = np.flatnonzero(counts > 8 + 2 * width)
    small, own = counts.copy(), weights[rows[large]]
    small[large] = 0
    split = rng.multinomial(counts[large], own / own.sum(1, keepdims=True))
    of, column = np.nonzero(split)
    parts = np.zeros((3, len(of) + np.minimum(small, width).sum()), dtype=np.int64)
    parts[:, : len(of)] = large[of], column, split[of, column]
    latest = np.full(width, -1)
    used = _deal_singly(small, rows, weights.cumsum(1), parts, len(of), latest, stream_of(rng))
    return parts[0, :used], parts[1, :used], parts[2, :used]


@kernel(**LEAN)
def _deal_singly(
    counts: Ints, rows: Ints, rising: Floats, parts: Ints, used: int, latest: Ints, stream: Stream
) -> int:
    """Append to `parts`. `latest` is the last part that was made in each column."""
    for i in range(len(counts)):
        first, own, whole = used, rising[rows[i], :-1], rising[rows[i], -1]
        for _ in range(counts[i]):
            column = place(own, uniform(stream) * whole)
            if latest[column] < first:
                parts[0, used], parts[1, used], latest[column] = i, column, used
                used += 1
            parts[2, latest[column]] += 1
    return used
