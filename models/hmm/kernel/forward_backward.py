"""Likelihood, gradient, filter and smoother of many sequences, with entity levels summed out.

Every kernel takes `lanes`, a tuple as long as the layout is wide, and is compiled for that width.
"""

from typing import Any

import numpy as np

from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.hmm.kernel import two_states
from rarecast.models.hmm.kernel.lanes import (
    anywhere,
    exp,
    fill,
    inlined,
    load,
    log_add,
    store,
    stream,
    where,
)
from rarecast.models.hmm.kernel.recursions import SAFE, KernelInputs, Scratch, forward, step_back

_NEGLIGIBLE = 1e-17  # a level of less posterior weight than this cannot move a double
# NumPy's integers, since Numba compiles a callee again for each Python constant that it is passed.
_FIRST: Any = np.int64(0)
_END: Any = np.int64(2**62)


@kernel()
def _aligned(size: int) -> Floats:
    """Zeros that begin on a cache line, so that no load or store of lanes straddles two."""
    room = np.zeros(size + 8)
    skip = -np.int64(room.ctypes.data) % 64 // 8
    return room[skip : skip + size]


@kernel()
def _scratch(chain: KernelInputs) -> Scratch:
    n_steps, n_states, width = chain.bounds[1], chain.natural.shape[1], chain.entity.shape[1]
    size = n_states * width
    vectors = _aligned(4 * size).reshape(4, n_states, width)
    filtered = _aligned(n_steps * size).reshape(n_steps, n_states, width)
    gathered = _aligned(n_states * size).reshape(n_states, n_states, width)
    return Scratch(filtered, vectors[0], vectors[1], vectors[2], vectors[3], gathered)


@inlined
def _begin(chain: KernelInputs, scratch: Scratch, block: int, level: int) -> None:
    for lane in range(chain.entity.shape[1]):
        entity = max(chain.entity[block, lane], 0) if len(chain.start) > 1 else 0
        for k in range(len(scratch.start)):
            scratch.start[k, lane] = chain.start[entity, level, k]


@kernel(_nrt=False)
def _forward(
    lanes: Any,
    chain: KernelInputs,
    scratch: Scratch,
    block: int,
    level: int,
    steps: tuple[int, int],
    now: int,
    in_logs: bool,
    out: Floats,
    at: int,
) -> None:
    """`forward`, compiled once for all its callers, with its result in `out[at]`."""
    if steps[0] == 0:
        _begin(chain, scratch, block, level)
    if two_states.applies(chain, in_logs):
        store(out, (at,), two_states.forward(lanes, chain, scratch, block, level, steps))
    else:
        store(out, (at,), forward(lanes, chain, scratch, block, level, steps, now, in_logs))


@inlined
def _by_level(
    lanes: Any, chain: KernelInputs, scratch: Scratch, block: int, in_logs: bool, out: Floats
) -> Any:
    """Fill `out` with the joint log-likelihood of each level, and return their sum in logs."""
    n_steps = chain.bounds[block + 1] - chain.bounds[block]
    total = fill(lanes, -np.inf)
    for level in range(len(chain.natural)):
        steps = (_FIRST, n_steps)
        _forward(lanes, chain, scratch, block, level, steps, _END, in_logs, out, level)
        total = log_add(load(lanes, out, (level,)), total)
    return total


@inlined
def _by_entity(chain: KernelInputs, block: int, values: Any, spare: Floats, out: Floats) -> None:
    store(spare, (0,), values)
    for lane in range(chain.entity.shape[1]):
        if chain.entity[block, lane] >= 0:
            out[chain.entity[block, lane]] = spare[0, lane]


@kernel()
def _in_logs(chain: KernelInputs) -> bool:
    least = 1.0
    for probability in chain.transition.flat:
        least = min(least, probability)
    return least < SAFE


@kernel()
def log_likelihood(lanes: Any, chain: KernelInputs, out: Floats) -> None:
    """Fill `out` with each entity's log-likelihood."""
    scratch, in_logs = _scratch(chain), _in_logs(chain)
    joint = np.empty((len(chain.natural), len(lanes)))
    for block in range(len(chain.entity)):
        total = _by_level(lanes, chain, scratch, block, in_logs, joint)
        _by_entity(chain, block, total, joint, out)


@kernel()
def zero_slopes(chain: KernelInputs, of_statistics: bool, smoothed: bool) -> tuple[Any, ...]:
    """The arrays that `gradient` adds to. The two that are as large as the data are optional."""
    n_steps, width = chain.bounds[-1], chain.entity.shape[1]
    return (
        np.zeros(chain.start.shape),
        np.zeros(chain.transition.shape),
        np.zeros(chain.natural.shape),
        np.zeros(chain.statistics.shape if of_statistics else (0, 0, width)),
        np.zeros(chain.table.shape),
        np.zeros((chain.natural.shape[1] if smoothed else 0, n_steps, width)),
    )


@kernel()
def gradient(
    lanes: Any, chain: KernelInputs, weights: Floats, out: Floats, slopes: tuple[Any, ...]
) -> None:
    """`log_likelihood`, adding the gradient of its weighted sum to `slopes`.

    `slopes` holds an array like each of the first five fields of `chain`, and then one of shape
    (K, S, W) for the smoothed probabilities.
    """
    d_start, d_transition, d_natural, d_statistics, d_table, all_smoothed = slopes
    scratch, in_logs = _scratch(chain), _in_logs(chain)
    n_levels, n_states, _ = chain.natural.shape
    joint, weight = np.empty((n_levels, len(lanes))), np.empty((1, len(lanes)))
    flow = _aligned(scratch.gathered.size).reshape(scratch.gathered.shape)
    moments = _aligned(chain.natural.size * len(lanes)).reshape((*chain.natural.shape, len(lanes)))
    for block in range(len(chain.entity)):
        total = _by_level(lanes, chain, scratch, block, in_logs, joint)
        _by_entity(chain, block, total, weight, out)
        for lane, entity in enumerate(chain.entity[block]):
            weight[0, lane] = weights[entity] if entity >= 0 else 0.0
        n_steps = chain.bounds[block + 1] - chain.bounds[block]
        # The last level's filter is still in the scratch; the others run again if they matter.
        for level in range(n_levels - 1, -1, -1):
            share = where(total > -np.inf, exp(load(lanes, joint, (level,)) - total), 0.0)
            if not anywhere(share > _NEGLIGIBLE):
                continue
            if level < n_levels - 1:
                steps = (_FIRST, n_steps)
                _forward(lanes, chain, scratch, block, level, steps, _END, in_logs, joint, level)
            store(joint, (level,), share * load(lanes, weight, (0,)))
            sums = (d_transition, moments, d_statistics, d_table, all_smoothed, flow)
            _backward(lanes, chain, scratch, block, level, in_logs, joint, sums)
            for lane, entity in enumerate(chain.entity[block]):
                row = max(entity, 0) if len(d_start) > 1 else 0
                for k in range(n_states):
                    d_start[row, level, k] += scratch.smoothed[k, lane]
    for i, j, lane in np.ndindex(flow.shape):
        d_transition[0, i, j] += flow[i, j, lane]
    for level, k, j, lane in np.ndindex(moments.shape):
        d_natural[level, k, j] += moments[level, k, j, lane]


@kernel(_nrt=False)
def _backward(
    lanes: Any,
    chain: KernelInputs,
    scratch: Scratch,
    block: int,
    level: int,
    in_logs: bool,
    weight: Floats,
    sums: tuple[Any, ...],
) -> None:
    """Smooth one level, and add its smoothed statistics, which are the gradient, to `sums`."""
    if two_states.applies(chain, in_logs):
        two_states.backward(lanes, chain, scratch, block, level, weight, sums)
        return
    d_transition, moments, d_statistics, d_table, all_smoothed, flow = sums
    n_states = len(scratch.start)
    length, share = load(lanes, chain.length, (block,)), load(lanes, weight, (level,))
    for k in range(n_states):
        store(scratch.smoothed, (k,), fill(lanes, 0))
    for t in range(chain.bounds[block + 1] - chain.bounds[block] - 1, -1, -1):
        slot = chain.bounds[block] + t
        for k in range(n_states):
            filtered = load(lanes, scratch.filtered, (t, k))
            last = (exp(filtered) if in_logs else filtered) * share
            smoothed = where(length == t + 1, last, load(lanes, scratch.smoothed, (k,)))
            store(scratch.smoothed, (k,), smoothed)
            for j in range(len(chain.statistics)):
                term = smoothed * load(lanes, chain.statistics, (j, slot))
                store(moments, (level, k, j), load(lanes, moments, (level, k, j)) + term)
            for j in range(len(d_statistics)):
                term = smoothed * chain.natural[level, k, j]
                store(d_statistics, (j, slot), load(lanes, d_statistics, (j, slot)) + term)
            if len(all_smoothed):
                store(all_smoothed, (k, slot), load(lanes, all_smoothed, (k, slot)) + smoothed)
        if len(chain.table_index):
            for lane in range(len(lanes)):
                pattern = chain.table_index[slot, lane]
                if pattern >= 0:
                    for k in range(n_states):
                        d_table[pattern, level, k] += scratch.smoothed[k, lane]
        if t:
            step_back(lanes, chain, scratch, slot, t, in_logs, flow)
        if t and len(chain.transition_index):
            for lane in range(len(lanes)):
                matrix = chain.transition_index[slot, lane]
                for i in range(n_states):
                    for j in range(n_states):
                        d_transition[matrix, i, j] += flow[i, j, lane]
                        flow[i, j, lane] = 0.0


@kernel()
def filtered(
    lanes: Any,
    chain: KernelInputs,
    rewind: Ints,
    usual: Floats,
    keep: Ints,
    out: Floats,
    kept: Floats,
) -> None:
    """Each slot's belief, from its entity's past and present.

    Parameters
    ----------
    rewind
        (S,): the step from which to filter again at each step, since a late verdict has come.
        It is empty where no verdict is late.
    usual
        (G,): a quantity to average over the entity's level.
    keep
        (entities,): the step at which to record the belief, -1 for the start. It may be empty.
    out
        (K + 1, S, W): filled with the state probabilities, then the mean of `usual`.
    kept
        (entities, G, K): filled with the joint log probabilities at `keep`, up to a constant.
    """
    scratch, in_logs = _scratch(chain), _in_logs(chain)
    n_levels, n_states, _ = chain.natural.shape
    stepwise = n_levels > 1 or len(chain.known) > 0
    so_far = np.zeros((chain.bounds[1] if stepwise else 1, len(lanes)))
    mass = np.empty_like(so_far)  # the log probability of the levels taken so far
    for block in range(len(chain.entity)):
        first = chain.bounds[block]
        n_steps = chain.bounds[block + 1] - first
        for level in range(n_levels):
            if not stepwise:
                steps = (_FIRST, n_steps)
                _forward(lanes, chain, scratch, block, level, steps, _END, in_logs, mass, _FIRST)
            for now in range(n_steps):
                share = fill(lanes, 1)
                if stepwise:
                    for t in range(rewind[first + now] if len(rewind) else now, now + 1):
                        steps = (t, t + 1)
                        _forward(
                            lanes, chain, scratch, block, level, steps, now, in_logs, so_far, t
                        )
                        if t:
                            store(
                                so_far,
                                (t,),
                                load(lanes, so_far, (t,)) + load(lanes, so_far, (t - 1,)),
                            )
                    own = load(lanes, so_far, (now,))
                    total = log_add(own, load(lanes, mass, (now,))) if level else own
                    store(mass, (now,), total)
                    share = where(total > -np.inf, exp(own - total), 1.0)
                for k in range(n_states + 1):
                    new = fill(lanes, usual[level])
                    if k < n_states:
                        new = load(lanes, scratch.filtered, (now, k))
                        new = exp(new) if in_logs else new
                    earlier = stream(lanes, out, (k, first + now))
                    if level:
                        new = new * share + earlier * (1.0 - share)
                    store(out, (k, first + now), new)
            if len(keep):
                _keep(chain, scratch, block, level, in_logs, so_far, keep, kept)


@inlined
def _keep(
    chain: KernelInputs,
    scratch: Scratch,
    block: int,
    level: int,
    in_logs: bool,
    so_far: Floats,
    keep: Ints,
    kept: Floats,
) -> None:
    for lane in range(chain.entity.shape[1]):
        entity = chain.entity[block, lane]
        for k in range(len(scratch.start) if entity >= 0 else 0):
            t = keep[entity]
            if t < 0:
                kept[entity, level, k] = scratch.start[k, lane]
            else:
                belief = scratch.filtered[t, k, lane]
                weight = so_far[t, lane] if len(chain.natural) > 1 else 0.0
                kept[entity, level, k] = weight + (belief if in_logs else np.log(belief))
