"""Whole passes over many sequences, with entity levels summed out, written as code to compile.

Each takes the arrays of `KernelInputs` and then arrays of its own, and begins at the block that
`code.integer` names. It returns -1, or the first block that must be run in logs instead.
"""

from collections.abc import Iterator
from math import inf

from rarecast.models.hmm.kernel.lanes.formula import derivative, is_polynomial, leaves
from rarecast.models.hmm.kernel.lanes.functions import exp, larger, log, log_add
from rarecast.models.hmm.kernel.lanes.pieces import join_pieces
from rarecast.models.hmm.kernel.lanes.recursions import Recursions
from rarecast.models.hmm.kernel.lanes.tracing import Array, Number, Value, where

type Wanted = tuple[str, ...]

_NEGLIGIBLE = 1e-17  # a level of less posterior weight than this cannot move a double
_MOST_LOST = 667.0  # the log of 1e290, in units of 1e-307, so also too little to move a double


def _blocks(run: Recursions, doubted: Array) -> Iterator[None]:
    for block in run.code.range(run.given["entity"].shape[0], run.code.integer):
        with run.code.when(doubted[()] < 0):
            run.enter(block)
            yield


def _forward(run: Recursions, level: Number, doubted: Array | None = None) -> Value:
    """Filter the block at one level, and return the joint log-likelihood."""
    bounded = doubted is not None and not run.in_logs
    _begin(run, level)
    for t in run.advance(0, run.n_steps):
        if bounded:
            with run.code.when(run.unsafe):
                run.bound_losses(t)
    if doubted is not None and bounded:
        with run.code.when(run.unsafe):
            lost = run.code.local()
            lost[()] = 0.0
            for k in run.states():
                lost[()] += run.lost[k]
            # Pieces hand their losses on, so their bounds multiply.
            worst = log(lost[()]).sum() if run.form.in_pieces else log(lost[()])
            too_much = where(worst < _MOST_LOST, 0.0, 1.0).sum() > 0.0
            doubted[()] = where(too_much, run.block, doubted[()])
    if not run.form.in_pieces:
        return run.log_likelihood()
    (joint := run.code.local())[()] = run.log_likelihood()
    return joint.numbers[run.code.width - 1]


def _begin(run: Recursions, level: Number, starts_only: bool = False) -> None:
    run.begin(level)
    if run.form.in_pieces:
        join_pieces(run, starts_only)


def likelihood(run: Recursions, *wanted: str) -> Value:
    """Fill an array with each entity's log-likelihood, -inf where it is not a number.

    If anything is `wanted`, further arrays follow: each entity's weight; an array like each
    differentiable input, to which the gradient of the weighted sum is added; and (K, S, W) for the
    smoothed probabilities. The last is filled if "smoothed" is wanted, the gradient by the
    statistics if "statistics" is, and the other gradients if "gradient" is.
    """
    code, out = run.code, run.code.argument(1)
    weights, sums = code.argument(1), [code.argument(3) for _ in range(6 * bool(wanted))]
    joint = code.local(run.given["start"].shape[1])
    scratch = code.local(run.form.n_states, run.n_natural), code.local(run.n_columns)
    total, weight, doubted = code.local(), code.local(), code.local(kind="i64", width=1)
    doubted[()] = -1
    for _ in _blocks(run, doubted):
        total[()], weight[()] = -inf, 0.0
        for level in run.levels():
            joint[level] = _forward(run, level, doubted)
            total[()] = log_add(total[()], joint[level]) if run.form.has_levels else joint[level]
        for lane, entity in run.entities():
            out[entity] = larger(-inf, total.numbers[lane])
            weight.numbers[lane] = weights[entity] if wanted else 0.0
        for level in run.levels() if wanted else ():
            share = where(total[()] > -inf, exp(joint[level] - total[()]), 0.0)
            with code.when((share.sum() > _NEGLIGIBLE) & (doubted[()] < 0)):
                if run.form.has_levels:
                    _forward(run, level)
                _backward(run, share * weight[()] / run.mass[()], sums, scratch, wanted)
    return doubted[()]


def _backward(
    run: Recursions, share: Value, sums: list[Array], scratch: tuple[Array, Array], wanted: Wanted
) -> None:
    """Smooth one level, and add the smoothed gradient of the log-density to `sums`."""
    code, form, given, level = run.code, run.form, run.given, run.level
    d_start, d_transition, d_natural, d_statistics, d_table, all_smoothed = sums
    (moments, by_column), natural = scratch, range(run.n_natural)
    kinds = ("natural", "table") * ("gradient" in wanted) + ("statistic",) * (
        "statistics" in wanted
    )
    masked = run.formula[0] == "where" and run.formula[3] == 0
    present, density = run.formula[1:3] if masked else (1.0, run.formula)
    slopes = {x: derivative(density, x) for x in leaves(density) if x[0] in kinds}
    for k in run.states():
        run.smoothed[k] = 0.0
        for j in natural:
            moments[k, j] = 0.0
    for edge, _, _ in run.edges():
        run.flow[edge] = 0.0
    for back in code.range(run.n_steps):
        t = run.n_steps - 1 - back
        slot = run.first + t
        if form.formula:
            run.look_up(slot)
        for column in run.each(run.n_columns):
            by_column[column] = -0.0
        for k in run.states():
            last, future = run.filtered[t, k], run.future[k] if form.in_pieces else 0.0
            if run.in_logs:
                last = exp(last + future)
            elif isinstance(future, Value):
                last *= exp(where(future < 700.0, future, 700.0))
            smoothed = where(run.length.equals(t + 1), last * share, run.smoothed[k])
            run.smoothed[k] = smoothed
            if "smoothed" in wanted:
                all_smoothed.lanes[k, slot] += smoothed
            mask, *values = run.values([present, *slopes.values()], k, slot)
            weight = where(mask.differs(0.0), smoothed, 0.0)
            for (leaf, formula), slope in zip(slopes.items(), values, strict=True):
                term = weight * slope
                if not is_polynomial(formula):  # a state that is ruled out may have no finite slope
                    term = where(weight.equals(0.0), 0.0, term)
                if leaf[0] == "natural":
                    moments[k, leaf[1]] += term
                elif leaf[0] == "statistic":
                    d_statistics.lanes[leaf[1], slot] += term
                else:
                    by_column[leaf[1] + leaf[2] * k] += term
        for lane in code.range(code.width) if run.n_columns and "gradient" in wanted else ():
            with code.when((pattern := given["table_index"][slot, lane]) >= 0):
                for column in run.each(run.n_columns):
                    d_table[pattern, level, column] += by_column.numbers[column, lane]
        with code.when(t > 0):
            run.step_back(t)
            for lane in code.range(code.width) if form.moves_vary else ():
                matrix = given["transition_index"][slot, lane]
                for edge, i, k in run.edges():
                    d_transition[matrix, i, k] += run.flow.numbers[edge, lane]
                    run.flow.numbers[edge, lane] = 0.0
    if "gradient" not in wanted:
        return
    for edge, i, k in run.edges():
        d_transition[0, i, k] += run.flow[edge].sum()
    for k in run.states():
        run.start[k] = run.smoothed[k]
        for j in natural:
            d_natural[level, k, j] += moments[k, j].sum()
    for lane, entity in run.entities(first_piece=True):
        for k in run.states():
            d_start[where(d_start.length > 1, entity, 0), level, k] += run.start.numbers[k, lane]


def filtered(run: Recursions) -> Value:
    """Each slot's belief, from its entity's past and present. See `calls.filtered`."""
    code, form, n_states = run.code, run.form, run.form.n_states
    usual, rewind, keep = code.argument(1), code.argument(1, "i64"), code.argument(1, "i64")
    out, kept = code.argument(3).lanes, code.argument(3)
    # By step: this level's `total`, and the total and the mass of the levels so far.
    so_far, mixed = code.local(run.most_steps), code.local(run.most_steps, 2)
    doubted = _doubted_if_unsafe(run)
    for _ in _blocks(run, doubted):
        for level in run.levels():
            _begin(run, level, starts_only=not form.has_levels)
            for now in _each_step(run, rewind, so_far):
                factor, earlier = _shares(run, mixed, now)
                slot = run.first + now
                for k in run.states():
                    new = run.probability(run.belief[k]) * factor
                    out[k, slot] = new + out[k, slot] * earlier if form.has_levels else new
                if form.has_levels:
                    mean = usual[level] * (1.0 - earlier) + out[n_states, slot] * earlier
                    out[n_states, slot] = mean
            for lane, entity in run.entities():
                t = keep[entity] - (lane * (run.n_steps - 1) if form.in_pieces else 0)
                with code.when(lane.equals(0) | (t > 0) | code.cast(not form.in_pieces, "i1", 1)):
                    at = larger(0, where(t < run.n_steps, t, 0))  # else a later piece has it
                    for k in run.states():
                        belief = run.log_probability(run.filtered.numbers[at, k, lane])
                        belief += so_far.numbers[at, lane] if form.has_levels else 0.0
                        kept[entity, level, k] = where(t < 0, run.start.numbers[k, lane], belief)
    return doubted[()]


def scores(run: Recursions) -> Value:
    """Fill an array (entity, step) with each step's log-density given the steps before it."""
    code, out = run.code, run.code.argument(2)
    so_far, doubted = code.local(run.most_steps), _doubted_if_unsafe(run)
    for _ in _blocks(run, doubted):
        for t in code.range(run.n_steps):
            so_far[t] = -inf
        for level in run.levels():
            _begin(run, level)
            for t in run.advance(0, run.n_steps):
                so_far[t] = log_add(so_far[t], run.log_likelihood())
        for lane, entity in run.entities():
            origin = lane * (run.n_steps - 1) * run.form.in_pieces
            length = code.cast(run.given["length"][run.block, lane], "i64", 1)
            for t in code.range(length, where(origin > 0, 1, 0)):
                before = where(t > 0, so_far.numbers[larger(0, t - 1), lane], 0.0)
                out[entity, origin + t] = larger(-inf, so_far.numbers[t, lane] - before)
    return doubted[()]


def joint(run: Recursions) -> Value:
    """Fill an array (G, K, S, W) with log P(level, state, the entity's rows so far)."""
    out, doubted = run.code.argument(4).lanes, _doubted_if_unsafe(run)
    for _ in _blocks(run, doubted):
        for level in run.levels():
            _begin(run, level)
            for t in run.advance(0, run.n_steps):
                for k in run.states():
                    out[level, k, run.first + t] = run.total[()] + run.log_probability(
                        run.belief[k]
                    )
    return doubted[()]


def _doubted_if_unsafe(run: Recursions) -> Array:
    """For a pass that must keep a state however unlikely it is, if no other would refill it."""
    doubted = run.code.local(kind="i64", width=1)
    doubted[()] = -1 if run.in_logs else where(run.unsafe, run.code.integer, -1)
    return doubted


def _each_step(run: Recursions, rewind: Array, so_far: Array) -> Iterator[Value]:
    """A loop that filters up to each step in turn, going back to take in any late verdict."""
    if not run.form.has_verdicts:
        for t in run.advance(0, run.n_steps):
            if run.form.has_levels:
                so_far[t] = run.total[()]
            yield t
        return
    for now in run.code.range(run.n_steps):
        again = rewind[run.first + now]
        run.total[()] = where(again > 0, so_far[larger(0, again - 1)], 0.0)
        for k in run.states():
            run.belief[k] = run.filtered[larger(0, again - 1), k]
        for t in run.advance(again, now + 1, now):
            so_far[t] = run.total[()]
        yield now


def _shares(run: Recursions, mixed: Array, now: Value) -> tuple[Value, Number]:
    """What to multiply this level's belief by, and the posterior share of the levels before it."""
    if not isinstance(run.level, Value):
        return 1.0 / run.mass[()], 0.0
    first, total = run.level.equals(0), run.total[()]
    earlier, mass = where(first, total, mixed[now, 0]), where(first, 0.0, mixed[now, 1])
    leads = total > earlier
    ratio = exp(where(leads, earlier - total, total - earlier))
    own, others = where(leads, 1.0, ratio), where(leads, mass * ratio, mass)
    mass = own * run.mass[()] + others
    mixed[now, 0], mixed[now, 1], inverse = larger(earlier, total), mass, 1.0 / mass
    return own * inverse, others * inverse
