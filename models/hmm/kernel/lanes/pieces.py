"""One long series as lanes: its time is cut into pieces, which transfer matrices join.

A piece after the first begins with an empty step that stands for the last of the piece before.
Filtering every piece from each state in turn gives the matrix that carries a belief across it. The
few matrices are multiplied one by one, in logs, to find the belief with which each piece starts.
"""

from math import inf

from rarecast.models.hmm.kernel.lanes.functions import log, log_add
from rarecast.models.hmm.kernel.lanes.recursions import Recursions
from rarecast.models.hmm.kernel.lanes.tracing import Array, Value, where


def join_pieces(run: Recursions) -> None:
    """After `run.begin`, give each lane its `start`, its `total` so far and its `future`."""
    code, n = run.code, run.form.n_states
    belief, transfer, scale = code.local(n, width=1), code.local(n, n), code.local()
    so_far, carried = code.local(), code.local(n, width=1)
    for k in run.states():
        belief[k] = run.start.numbers[k, 0]
    for i in code.range(n):
        run.total[()], run.mass[()] = 0.0, 1.0
        for k in run.states():
            run.start[k] = where(i.equals(k), 0.0, -inf)
        for _ in run.advance(0, run.n_steps):
            pass
        # A short piece has gone on moving past its end, which must not change its sum.
        shift = run.log_likelihood() - log(run.belief_sum())
        for k in run.states():
            transfer[i, k] = shift + run.log_probability(run.belief[k])

    def times(lane: Value, backward: bool) -> None:
        for j in code.range(n):
            carried[j] = -inf
            for i in code.range(n):
                entry = transfer.numbers[(j, i, lane) if backward else (i, j, lane)]
                carried[j] = log_add(carried[j], belief[i] + entry)
        if not backward:
            scale.numbers[lane] = _log_sum(run, carried)
        for k in run.states():
            belief[k] = where(carried[k] > -inf, carried[k] - scale.numbers[lane], -inf)

    total = code.local(width=1)
    total[()] = 0.0
    for lane in code.range(code.width):
        so_far.numbers[lane] = total[()]
        for k in run.states():
            run.start.numbers[k, lane] = belief[k]
        times(lane, backward=False)
        total[()] += where(scale.numbers[lane] > -inf, scale.numbers[lane], 0.0)
    run.total[()], run.mass[()] = so_far[()], 1.0
    for k in run.states():
        belief[k] = 0.0
    for back in code.range(code.width):
        for k in run.states():
            run.future.numbers[k, code.width - 1 - back] = belief[k]
        times(code.width - 1 - back, backward=True)


def _log_sum(run: Recursions, terms: Array) -> Value:
    total = run.code.local(width=1)
    total[()] = -inf
    for k in run.code.range(run.form.n_states):
        total[()] = log_add(total[()], terms[k])
    return total[()]
