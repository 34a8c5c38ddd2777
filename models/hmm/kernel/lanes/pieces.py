"""One long series as lanes: its time is cut into pieces, which transfer matrices join.

A piece after the first begins with an empty step that stands for the last of the piece before.
Filtering every piece from each state in turn gives the matrix that carries a belief across it. The
few matrices are multiplied one by one, in logs, to find the belief with which each piece starts.
"""

from math import inf

from rarecast.models.hmm.kernel.lanes.functions import log, log_add
from rarecast.models.hmm.kernel.lanes.recursions import Recursions
from rarecast.models.hmm.kernel.lanes.tracing import Array, Value, where

_FORGETTING = 512  # steps


def join_pieces(run: Recursions, starts_only: bool) -> None:
    """After `run.begin`, give each lane its `start`, its `total` so far and its `future`.

    For `starts_only`, the last steps of each piece are enough if they lead from every state to the
    same belief, as they do in a chain that mixes.
    """
    code, n = run.code, run.form.n_states
    belief, transfer, scale = code.local(n, width=1), code.local(n, n), code.local()
    so_far, carried, gap = code.local(), code.local(n, width=1), code.local()
    for k in run.states():
        belief[k] = run.start.numbers[k, 0]
    gap[()] = 1.0
    for attempt in code.range(2, where(run.n_steps > _FORGETTING, int(not starts_only), 1)):
        with code.when(gap[()].sum().differs(0.0)):
            for i in code.range(n):
                _filter_from(run, i, where(attempt > 0, 0, run.n_steps - _FORGETTING))
                # A short piece has gone on moving past its end, which must not change its sum.
                shift = where(attempt > 0, run.log_likelihood(), 0.0) - log(run.belief_sum())
                for k in run.states():
                    transfer[i, k] = shift + run.log_probability(run.belief[k])
            gap[()] = 0.0
            for i in code.range(n):
                for k in run.states():
                    apart = transfer[i, k] - transfer[0, k]
                    gap[()] += where(apart * apart < 1e-26, 0.0, 1.0)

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


def _filter_from(run: Recursions, state: Value, step: Value) -> None:
    """Filter to the end, from one state at step 0 or else just before a later step."""
    run.total[()], run.mass[()] = 0.0, 1.0
    for k in run.states():
        run.start[k] = where(state.equals(k), 0.0, -inf)
        run.belief[k] = run.start[k] if run.in_logs else where(state.equals(k), 1.0, 0.0)
    for _ in run.advance(step, run.n_steps):
        pass


def _log_sum(run: Recursions, terms: Array) -> Value:
    total = run.code.local(width=1)
    total[()] = -inf
    for k in run.code.range(run.form.n_states):
        total[()] = log_add(total[()], terms[k])
    return total[()]
