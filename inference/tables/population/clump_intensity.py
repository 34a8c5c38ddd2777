"""A cell's intensity under the clump layer, which is what its unsampled remainder follows.

The layer is a mixed Poisson. A cell of rate mu has Poisson(mu weight / y) clumps of intensity y,
and a further intensity of mu times `solitary`. With L the sum, the sample count is Poisson(L) and
the remainder is Poisson(r L), where r is the unsampled members per sampled one.
"""

import numpy as np

from rarecast.inference.tables.samplers.clump_steps import count_clumps
from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.tables import variates
from rarecast.models.tables.clumps.model import MAX_EXACT_COUNT, ClumpSizes
from rarecast.models.tables.variates import LEAN, Stream, place, stream_of

# Unseen clumps can number billions. About this many of the largest are drawn one by one, and the
# sum of the rest is drawn as a gamma with the same mean and variance.
_DRAWN_SINGLY = 6.0


def draw_intensities(
    sizes: ClumpSizes, counts: Ints, rates: Floats, rng: np.random.Generator
) -> Floats:
    """Draw each cell's intensity, given its count and its rate."""
    order = np.argsort(sizes.twins)
    twins = sizes.twins[order]
    missed = sizes.weight[order] * np.exp(-twins)
    # Per unit of rate: the unseen clumps above each node, and the moments of those below it.
    unseen = np.zeros((3, len(twins) + 1))
    unseen[:, 1:] = (missed / twins)[::-1], missed, missed * twins
    # A seen clump of size j has y with chance weight Poisson(j - 1; y).
    seen = np.zeros((len(sizes.v), len(twins) + 1))
    seen[1, 0], seen[1, 1:] = sizes.solitary, missed
    seen[2:, 1:] = twins / np.arange(1.0, len(seen) - 1)[:, None]
    seen[1:, 1:] = seen[1:, 1:].cumprod(axis=0)  # from exp(-y), so that no product overflows
    intensity, tables = np.empty(len(counts)), (twins, seen.cumsum(1), unseen.cumsum(1))
    _draw(sizes.v, sizes.bell, sizes.dispersion, *tables, counts, rates, intensity, stream_of(rng))
    return intensity


@kernel(**LEAN)
def _draw(
    v: Floats,
    bell: Floats,
    dispersion: float,
    twins: Floats,
    seen: Floats,
    unseen: Floats,
    counts: Ints,
    rates: Floats,
    intensity: Floats,
    stream: Stream,
) -> None:
    larger, mean, variance, nodes = unseen[0], unseen[1], unseen[2], len(twins)
    for cell in range(len(counts)):
        rows, rate = counts[cell], rates[cell]
        if rows > MAX_EXACT_COUNT:
            drawn = variates.gamma(stream, rate / dispersion + rows)
            intensity[cell] = drawn * dispersion / (1 + dispersion)
            continue
        total = rate * seen[1, 0]

        for clumps in range(count_clumps(bell, rows, rate, stream) if rows else 0, 0, -1):
            size = rows
            if clumps > 1:
                left, size = variates.uniform(stream) * clumps * bell[rows, clumps], 0
                while size <= rows - clumps and (left >= 0 or size == 0):
                    size += 1
                    left -= v[size] / size * bell[rows - size, clumps - 1]
            rows -= size
            node = place(seen[size], variates.uniform(stream) * seen[size, nodes])
            total += twins[min(node, nodes) - 1] if node else 0.0

        singly = place(larger, _DRAWN_SINGLY / rate) - 1
        arrival = variates.exponential(stream) / rate
        while arrival < larger[singly]:
            total += twins[nodes - place(larger, arrival)]
            arrival += variates.exponential(stream) / rate
        if variance[nodes - singly] > 0:
            scale = variance[nodes - singly] / mean[nodes - singly]
            total += scale * variates.gamma(stream, rate * mean[nodes - singly] / scale)
        intensity[cell] = total
