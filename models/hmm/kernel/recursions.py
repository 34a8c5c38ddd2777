"""The forward and backward recursions, for one block of entities at one entity level.

The forward pass works in scaled probabilities. Each step's emissions are divided by the largest,
and the first step is taken in logs, so a state's probability can be flushed to zero only when it
is below 1e-308. That loses nothing while every transition has probability `SAFE` or more, since
each state is then refilled with far more than it lost. Where a transition is smaller, or zero,
the same recursions run in logs.
"""

from typing import Any, NamedTuple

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
    log_add,
    store,
    stream,
    where,
)

SAFE = 1e-100
RUN_ENDS = 1e-200  # a running product of scales is logged before it can underflow


class KernelInputs(NamedTuple):
    """A hidden Markov model and its data, as the kernels take them.

    With G entity levels, K states and S packed steps of W lanes, the log-density of a slot is
    `sum(natural[g, k] * statistics[:, s, w]) + table[table_index[s, w], g, k]`. The fields are
    NumPy arrays or PyTensor variables, and one that is not needed has length zero.
    """

    start: Any  # (1 or entities, G, K): log probability of level and first state
    transition: Any  # (matrices, K, K), rows "from"
    natural: Any  # (G, K, J)
    statistics: Any  # (J, S, W)
    table: Any  # (patterns, G, K)
    table_index: Any  # (S, W), -1 where there is nothing to look up
    transition_index: Any  # (S, W): the matrix that leads into each slot
    known: Any  # (2, S, W): the known state or -1, and the step of the block at which it is known
    bounds: Any  # the last three are those of `Layout`
    entity: Any
    length: Any

    def plain(self) -> "KernelInputs":
        """The arrays C-ordered and writable. A kernel is compiled anew for every other kind."""
        return KernelInputs(*(np.require(field, requirements=("C", "W")) for field in self))


class Scratch(NamedTuple):
    """Working arrays, each with a last axis of lanes."""

    filtered: Floats  # (steps, K); in logs where the recursions are
    start: Floats  # (K,)
    emitted: Floats  # (K,)
    smoothed: Floats  # (K,)
    ratio: Floats  # (K,): smoothed over predicted
    gathered: Floats  # (K, K): each lane's own transition matrix


@inlined
def _gather_transitions(chain: KernelInputs, scratch: Scratch, slot: int) -> None:
    n_states, _, width = scratch.gathered.shape
    for lane in range(width):
        matrix = chain.transition_index[slot, lane]
        for i in range(n_states):
            for j in range(n_states):
                scratch.gathered[i, j, lane] = chain.transition[matrix, i, j]


@inlined
def _move(lanes: Any, chain: KernelInputs, scratch: Scratch, i: int, j: int) -> Any:
    """The probability of moving from state i to j."""
    if len(chain.transition_index):
        return load(lanes, scratch.gathered, (i, j))
    return fill(lanes, chain.transition[0, i, j])


@inlined
def _predict(lanes: Any, chain: KernelInputs, scratch: Scratch, t: int, j: int) -> Any:
    """The probability of state j at step t, given the rows before it."""
    total = load(lanes, scratch.filtered, (t - 1, 0)) * _move(lanes, chain, scratch, 0, j)
    for i in range(1, len(scratch.start)):
        total += load(lanes, scratch.filtered, (t - 1, i)) * _move(lanes, chain, scratch, i, j)
    return total


@inlined
def _log_joint(lanes: Any, chain: KernelInputs, scratch: Scratch, t: int, i: int, j: int) -> Any:
    """The log probability of states i and j at steps t - 1 and t, given the rows before t."""
    return load(lanes, scratch.filtered, (t - 1, i)) + log(_move(lanes, chain, scratch, i, j))


@inlined
def _log_predict(lanes: Any, chain: KernelInputs, scratch: Scratch, t: int, j: int) -> Any:
    total = fill(lanes, -np.inf)
    for i in range(len(scratch.start)):
        total = log_add(total, _log_joint(lanes, chain, scratch, t, i, j))
    return total


@inlined
def _emit(
    lanes: Any, chain: KernelInputs, scratch: Scratch, level: int, slot: int, t: int, now: int
) -> Any:
    """Fill `emitted` with each state's log-density, the start included. Return the largest."""
    n_states = len(scratch.start)
    if len(chain.table_index):
        for lane in range(len(lanes)):
            pattern = chain.table_index[slot, lane]
            for k in range(n_states):
                scratch.emitted[k, lane] = chain.table[pattern, level, k] if pattern >= 0 else 0.0
    top = fill(lanes, -np.inf)
    for k in range(n_states):
        density = load(lanes, scratch.emitted, (k,)) if len(chain.table_index) else fill(lanes, 0)
        for j in range(len(chain.statistics)):
            density += stream(lanes, chain.statistics, (j, slot)) * chain.natural[level, k, j]
        if t == 0:
            density += load(lanes, scratch.start, (k,))
        if len(chain.known):
            come = load(lanes, chain.known, (1, slot)) <= now
            verdict = where(come, load(lanes, chain.known, (0, slot)), -1.0)
            density = where(verdict < 0, density, where(verdict == k, density, -np.inf))
        store(scratch.emitted, (k,), density)
        top = larger(top, density)
    return top


@inlined
def forward(
    lanes: Any,
    chain: KernelInputs,
    scratch: Scratch,
    block: int,
    level: int,
    steps: tuple[int, int],
    now: int,
    in_logs: bool,
) -> Any:
    """Filter a range of steps, using the verdicts known by `now`. Return their log-likelihood."""
    n_states, filtered = len(scratch.start), scratch.filtered
    length = load(lanes, chain.length, (block,))
    total, product = fill(lanes, 0), fill(lanes, 1)
    for t in range(*steps):
        slot = chain.bounds[block] + t
        top = _emit(lanes, chain, scratch, level, slot, t, now)
        if len(chain.transition_index):
            _gather_transitions(chain, scratch, slot)
        if in_logs:
            total += where(length > t, _update_in_logs(lanes, chain, scratch, t), 0.0)
            continue

        # The likeliest state's emission is 1, so state 0 borrows its turn: K - 1 exponentials.
        shift = where(top > -np.inf, top, 0.0)
        first = load(lanes, scratch.emitted, (0,))
        emission, scale = fill(lanes, 1), fill(lanes, 0)
        for k in range(n_states - 1, -1, -1):
            joint = emission
            if k:
                density = load(lanes, scratch.emitted, (k,))
                is_top = density == top
                relative = exp(where(is_top, first, density) - shift)
                emission, joint = where(is_top, relative, emission), where(is_top, 1.0, relative)
            if t:
                joint *= _predict(lanes, chain, scratch, t, k)
            store(filtered, (t, k), joint)
            scale += joint
        inverse = 1.0 / scale
        for k in range(n_states):
            store(filtered, (t, k), load(lanes, filtered, (t, k)) * inverse)
        total += where(length > t, top, 0.0)
        product *= where(length > t, scale, 1.0)
        if anywhere(product < RUN_ENDS) or t % 128 == 127:
            total, product = total + log(product), fill(lanes, 1)
    return total + log(product)


@inlined
def _update_in_logs(lanes: Any, chain: KernelInputs, scratch: Scratch, t: int) -> Any:
    scale = fill(lanes, -np.inf)
    for k in range(len(scratch.start)):
        joint = load(lanes, scratch.emitted, (k,))
        if t:
            joint += _log_predict(lanes, chain, scratch, t, k)
        store(scratch.filtered, (t, k), joint)
        scale = log_add(scale, joint)
    shift = where(scale > -np.inf, scale, 0.0)
    for k in range(len(scratch.start)):
        store(scratch.filtered, (t, k), load(lanes, scratch.filtered, (t, k)) - shift)
    return scale


@inlined
def step_back(
    lanes: Any,
    chain: KernelInputs,
    scratch: Scratch,
    slot: int,
    t: int,
    in_logs: bool,
    flow: Floats,
) -> None:
    """Turn `smoothed` at step t into that at t - 1, and add the gradient of the move to `flow`.

    P(i at t - 1 | all) = filtered(i) sum_j transition(i, j) smoothed(j) / predicted(j).
    """
    n_states = len(scratch.start)
    if len(chain.transition_index):
        _gather_transitions(chain, scratch, slot)
    for j in range(n_states):
        smoothed = load(lanes, scratch.smoothed, (j,))
        if in_logs:
            predicted = _log_predict(lanes, chain, scratch, t, j)
            store(scratch.emitted, (j,), where(predicted > -np.inf, predicted, np.inf))
            store(scratch.ratio, (j,), smoothed)
        else:
            store(scratch.ratio, (j,), smoothed / _predict(lanes, chain, scratch, t, j))
    for i in range(n_states):
        filtered, total = load(lanes, scratch.filtered, (t - 1, i)), fill(lanes, 0)
        for j in range(n_states):
            move, ratio = _move(lanes, chain, scratch, i, j), load(lanes, scratch.ratio, (j,))
            if in_logs:
                predicted = load(lanes, scratch.emitted, (j,))
                pair = ratio * exp(_log_joint(lanes, chain, scratch, t, i, j) - predicted)
                slope = where(move > 0.0, pair / move, 0.0)
            else:
                slope = filtered * ratio
            total += slope * move
            store(flow, (i, j), load(lanes, flow, (i, j)) + slope)
        store(scratch.smoothed, (i,), total)
