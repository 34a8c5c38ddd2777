"""A cell's intensity under the clump layer, which is what its unsampled remainder follows.

The layer is a mixed Poisson. A cell of rate mu has Poisson(mu weight / y) clumps of intensity y,
and a further intensity of mu times `solitary`. With L the sum, the sample count is Poisson(L) and
the remainder is Poisson(r L), where r is the unsampled members per sampled one.
"""

import math

import numpy as np

from rarecast.inference.tables.samplers.clump_steps import count_clumps
from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.tables.clumps.model import MAX_EXACT_COUNT, ClumpSizes

# Unseen clumps can number billions. About this many of the largest are drawn one by one, and the
# sum of the rest is drawn as a gamma with the same mean and variance.
_DRAWN_SINGLY = 6.0


@kernel()
def draw_intensities(
    sizes: ClumpSizes, counts: Ints, rates: Floats, rng: np.random.Generator
) -> Floats:
    """Draw each cell's intensity, given its count and its rate."""
    twins, v, bell, nodes = sizes.twins, sizes.v, sizes.bell, len(sizes.twins)

    # A seen clump of size j has y with chance weight Poisson(j - 1; y), here summed over nodes.
    seen = np.zeros((len(v), nodes + 1))
    seen[1, 0] = sizes.solitary
    # Per unit of rate: the unseen clumps above each node, and the moments of those below it.
    larger, mean, variance = np.zeros(nodes + 1), np.zeros(nodes + 1), np.zeros(nodes + 1)
    for node in range(nodes):
        chance = sizes.weight[node] * math.exp(-twins[node])
        mean[node + 1] = mean[node] + chance
        variance[node + 1] = variance[node] + chance * twins[node]
        for j in range(1, len(v)):
            seen[j, node + 1] = seen[j, node] + chance
            chance *= twins[node] / j
        top = nodes - 1 - node
        larger[node + 1] = larger[node] + sizes.weight[top] * math.exp(-twins[top]) / twins[top]

    intensity = np.empty(len(counts))
    for cell in range(len(counts)):
        rows, rate = counts[cell], rates[cell]
        if rows > MAX_EXACT_COUNT:
            d = sizes.dispersion
            intensity[cell] = rng.standard_gamma(rate / d + rows) * d / (1 + d)
            continue
        total = rate * sizes.solitary

        for clumps in range(count_clumps(bell, rows, rate, rng.random()) if rows else 0, 0, -1):
            size = rows
            if clumps > 1:
                left, size = rng.random() * clumps * bell[rows, clumps], 0
                while size <= rows - clumps and (left >= 0 or size == 0):
                    size += 1
                    left -= v[size] / size * bell[rows - size, clumps - 1]
            rows -= size
            node = _place(seen[size], rng.random() * seen[size, nodes])
            total += twins[min(node, nodes) - 1] if node else 0.0

        singly = _place(larger, _DRAWN_SINGLY / rate) - 1
        arrival = rng.standard_exponential() / rate
        while arrival < larger[singly]:
            total += twins[nodes - _place(larger, arrival)]
            arrival += rng.standard_exponential() / rate
        if variance[nodes - singly] > 0:
            scale = variance[nodes - singly] / mean[nodes - singly]
            total += scale * rng.standard_gamma(rate * mean[nodes - singly] / scale)
        intensity[cell] = total
    return intensity


@kernel()
def _place(rising: Floats, value: float) -> int:
    """How many of the values are at most this one."""
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rising[middle] <= value else (low, middle)
    return low
