"""The recursions written out for the commonest model, whose whole belief fits in registers.

The general recursions loop over the states and keep each one in memory, which costs several times
the arithmetic when there are only two. These take the same steps, and fill the same arrays.
"""

from typing import Any

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.hmm.kernel.lanes import (
    anywhere,
    exp,
    fill,
    inlined,
    larger,
    load,
    log,
    store,
    stream,
    where,
)
from rarecast.models.hmm.kernel.recursions import RUN_ENDS, KernelInputs, Scratch


@inlined
def applies(chain: KernelInputs, in_logs: bool) -> bool:
    """Whether there are two states, one transition matrix, only fused emissions and no verdicts."""
    extras = len(chain.table_index) + len(chain.transition_index) + len(chain.known)
    return chain.natural.shape[1] == 2 and not extras and not in_logs


@inlined
def _matrix(chain: KernelInputs) -> tuple[float, float, float, float]:
    matrices = chain.transition
    return matrices[0, 0, 0], matrices[0, 0, 1], matrices[0, 1, 0], matrices[0, 1, 1]


@inlined
def _both(lanes: Any, array: Floats, at: int) -> tuple[Any, Any]:
    return load(lanes, array, (at, 0)), load(lanes, array, (at, 1))


@inlined
def _add(lanes: Any, array: Floats, index: tuple[int, ...], term: Any) -> None:
    store(array, index, load(lanes, array, index) + term)


@inlined
def forward(
    lanes: Any,
    chain: KernelInputs,
    scratch: Scratch,
    block: int,
    level: int,
    steps: tuple[int, int],
) -> Any:
    """Filter a range of steps, and return their log-likelihood."""
    p00, p01, p10, p11 = _matrix(chain)
    first, length = chain.bounds[block], load(lanes, chain.length, (block,))
    total, product = fill(lanes, 0), fill(lanes, 1)
    belief0, belief1 = _both(lanes, scratch.filtered, max(steps[0] - 1, 0))
    for t in range(*steps):
        density0 = density1 = fill(lanes, 0)
        for j in range(len(chain.statistics)):
            statistic = stream(lanes, chain.statistics, (j, first + t))
            density0 += statistic * chain.natural[level, 0, j]
            density1 += statistic * chain.natural[level, 1, j]
        if t == 0:
            density0 += load(lanes, scratch.start, (0,))
            density1 += load(lanes, scratch.start, (1,))
        top = larger(larger(fill(lanes, -np.inf), density0), density1)
        second = density1 == top
        relative = exp(where(second, density0, density1) - where(top > -np.inf, top, 0.0))
        joint0, joint1 = where(second, relative, 1.0), where(second, 1.0, relative)
        if t:
            joint0 *= belief0 * p00 + belief1 * p10
            joint1 *= belief0 * p01 + belief1 * p11
        scale = joint0 + joint1
        inverse = 1.0 / scale
        belief0, belief1 = joint0 * inverse, joint1 * inverse
        store(scratch.filtered, (t, 0), belief0)
        store(scratch.filtered, (t, 1), belief1)
        total += where(length > t, top, 0.0)
        product *= where(length > t, scale, 1.0)
        if anywhere(product < RUN_ENDS) or t % 128 == 127:
            total, product = total + log(product), fill(lanes, 1)
    return total + log(product)


@inlined
def backward(
    lanes: Any,
    chain: KernelInputs,
    scratch: Scratch,
    block: int,
    level: int,
    weight: Floats,
    sums: tuple[Any, ...],
) -> None:
    """Smooth one level, and add its smoothed statistics, which are the gradient, to `sums`."""
    _, moments, d_statistics, _, all_smoothed, flow = sums
    p00, p01, p10, p11 = _matrix(chain)
    first, length = chain.bounds[block], load(lanes, chain.length, (block,))
    share = load(lanes, weight, (level,))
    smoothed0 = smoothed1 = fill(lanes, 0)
    (flow00, flow01), (flow10, flow11) = _both(lanes, flow, 0), _both(lanes, flow, 1)
    for t in range(chain.bounds[block + 1] - first - 1, -1, -1):
        belief0, belief1 = _both(lanes, scratch.filtered, t)
        smoothed0 = where(length == t + 1, belief0 * share, smoothed0)
        smoothed1 = where(length == t + 1, belief1 * share, smoothed1)
        for j in range(len(chain.statistics)):
            statistic = load(lanes, chain.statistics, (j, first + t))
            _add(lanes, moments, (level, 0, j), smoothed0 * statistic)
            _add(lanes, moments, (level, 1, j), smoothed1 * statistic)
        for j in range(len(d_statistics)):
            term = smoothed0 * chain.natural[level, 0, j] + smoothed1 * chain.natural[level, 1, j]
            _add(lanes, d_statistics, (j, first + t), term)
        if len(all_smoothed):
            _add(lanes, all_smoothed, (0, first + t), smoothed0)
            _add(lanes, all_smoothed, (1, first + t), smoothed1)
        if t:
            belief0, belief1 = _both(lanes, scratch.filtered, t - 1)
            ratio0 = smoothed0 / (belief0 * p00 + belief1 * p10)
            ratio1 = smoothed1 / (belief0 * p01 + belief1 * p11)
            flow00, flow01 = flow00 + belief0 * ratio0, flow01 + belief0 * ratio1
            flow10, flow11 = flow10 + belief1 * ratio0, flow11 + belief1 * ratio1
            smoothed0 = belief0 * (ratio0 * p00 + ratio1 * p01)
            smoothed1 = belief1 * (ratio0 * p10 + ratio1 * p11)
    store(scratch.smoothed, (0,), smoothed0)
    store(scratch.smoothed, (1,), smoothed1)
    store(flow, (0, 0), flow00)
    store(flow, (0, 1), flow01)
    store(flow, (1, 0), flow10)
    store(flow, (1, 1), flow11)
