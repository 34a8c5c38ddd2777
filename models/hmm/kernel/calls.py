"""The passes, compiled by LLVM when first needed, and called on NumPy arrays without the GIL."""

import numpy as np
from numpy.typing import NDArray

from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.kernel.inputs import ARRAYS, DIFFERENTIABLE, Form, KernelInputs
from rarecast.models.hmm.kernel.lanes import forward_backward
from rarecast.models.hmm.kernel.lanes.compiling import Compiled, compile_once, table_of
from rarecast.models.hmm.kernel.lanes.recursions import Recursions
from rarecast.models.hmm.kernel.lanes.tracing import Code

_DTYPES = [np.dtype(float if kind == "double" else np.int64) for _, kind in ARRAYS.values()]


def compiled(form: Form, job: tuple[str, ...], in_logs: bool) -> Compiled:
    """A pass for one form of model. `job` is a function of `forward_backward`, and its options."""
    return compile_once(_pass, form, job, in_logs)


def _pass(form: Form, job: tuple[str, ...], in_logs: bool) -> str:
    code = Code(form.width)
    return code.module(getattr(forward_backward, job[0])(Recursions(code, form, in_logs), *job[1:]))


def run(job: tuple[str, ...], inputs: KernelInputs, *own: NDArray[np.generic]) -> None:
    """Run a pass in scaled probabilities, and in logs from any block that needs it."""
    arrays = [*map(np.ascontiguousarray, inputs, _DTYPES), *own]
    table = table_of(arrays)
    if (block := compiled(inputs.form, job, False).function(table, 0)) >= 0:
        compiled(inputs.form, job, True).function(table, block)


def log_likelihood(inputs: KernelInputs, windows: Ints | None = None) -> Floats:
    """Each entity's log-likelihood, over all levels or those in `windows` (see `Recursions`)."""
    out = np.empty(inputs.entity.max() + 1)
    if windows is None:
        run(("likelihood",), inputs, out, out)
    else:
        form = inputs.form._replace(in_windows=True)
        run(("likelihood",), inputs._replace(form=form), windows, out, out)
    return out


def gradient(
    inputs: KernelInputs,
    weights: Floats | None = None,
    wanted: tuple[str, ...] = ("gradient", "statistics"),
) -> tuple[Floats, list[Floats]]:
    """That, and the gradient of its weighted sum by each differentiable input.

    The gradient by the statistics is as large as the data, and is empty unless it is `wanted`.
    """
    out, sums = _backward(inputs, weights, wanted)
    return out, sums[:DIFFERENTIABLE]


def smoothed(inputs: KernelInputs) -> Floats:
    """(states, steps, lanes): the probabilities given all of each entity's rows."""
    return _backward(inputs, None, ("smoothed",))[1][-1]


def _backward(
    inputs: KernelInputs, weights: Floats | None, wanted: tuple[str, ...]
) -> tuple[Floats, list[Floats]]:
    out, form = np.empty(inputs.entity.max() + 1), inputs.form
    shapes = [array.shape for array in inputs.arrays.values()][:DIFFERENTIABLE]
    shapes[3] = shapes[3] if "statistics" in wanted else (0, 0, 0)
    shapes.append((form.n_states * ("smoothed" in wanted), inputs.bounds[-1], form.width))
    sums = [np.zeros(shape) for shape in shapes]
    weights = np.ones(len(out)) if weights is None else np.ascontiguousarray(weights, float)
    run(("likelihood", *wanted), inputs, out, weights, *sums)
    return out, sums


def filtered(
    inputs: KernelInputs,
    usual: Floats | None = None,
    rewind: Ints | None = None,
    keep: Ints | None = None,
) -> tuple[Floats, Floats]:
    """Each slot's belief, from its entity's past and present.

    Parameters
    ----------
    usual
        (G,): a quantity to average over the entity's level.
    rewind
        (S,): the step from which to filter again at each step, since a late verdict has come.
    keep
        (entities,): the step at which to record the belief, -1 for the start.

    Returns
    -------
    out
        (K, S, W): the state probabilities. With levels, one more row has the mean of `usual`.
    kept
        (entities, G, K): the joint log probabilities at `keep`, up to a constant.
    """
    (_, n_levels, n_states), bounds = inputs.start.shape, inputs.bounds
    usual = np.zeros(n_levels) if usual is None else np.ascontiguousarray(usual, float)
    keep = np.full(inputs.entity.max() + 1, -1) if keep is None else keep
    if rewind is None:
        rewind = steps_in_block(bounds) if inputs.form.has_verdicts else bounds
    shape = (n_states + (n_levels > 1), bounds[-1], inputs.form.width)
    out = (np.zeros if n_levels > 1 else np.empty)(shape)
    kept = np.empty((len(keep), n_levels, n_states))
    run(("filtered",), inputs, usual, rewind, keep, out, kept)
    return out, kept


def steps_in_block(bounds: Ints) -> Ints:
    """Each packed step's position in its block."""
    return np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))
