"""The passes, compiled by LLVM when first needed, and called on NumPy arrays without the GIL."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite
import numpy as np
from numpy.typing import NDArray

from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.kernel.inputs import ARRAYS, DIFFERENTIABLE, Form, KernelInputs
from rarecast.models.hmm.kernel.lanes import forward_backward
from rarecast.models.hmm.kernel.lanes.recursions import Recursions
from rarecast.models.hmm.kernel.lanes.tracing import Code

_COMPILING = threading.Lock()
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
_DTYPES = [np.dtype(float if kind == "double" else np.int64) for _, kind in ARRAYS.values()]


class Compiled(NamedTuple):
    """Machine code, which lives as long as its `engine`. Numba can call it by its `symbol`."""

    function: Callable[[object, int], int]
    symbol: str
    engine: object


def compiled(form: Form, job: tuple[str, ...], in_logs: bool) -> Compiled:
    """A pass for one form of model. `job` is a function of `forward_backward`, and its options."""
    with _COMPILING:  # or two threads would each compile it, and one's code be freed as it runs
        return _compiled(form, job, in_logs)


@cache
def _compiled(form: Form, job: tuple[str, ...], in_logs: bool) -> Compiled:
    from llvmlite import binding as llvm

    code = Code(form.width)
    text = code.module(getattr(forward_backward, job[0])(Recursions(code, form, in_logs), *job[1:]))
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    digest = hashlib.sha256(f"{llvmlite.__version__} {cpu} {features} {text}".encode())
    symbol = f"rarecast_{digest.hexdigest()[:32]}"
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu, features, reloc="pic", codemodel="small")

    def translate() -> bytes:
        module = llvm.parse_assembly(text, llvm.create_context())  # the global context is Numba's
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        return bytes(machine.emit_object(module))

    content = _kept_on_disk(symbol, translate)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    llvm.add_symbol(symbol, address := engine.get_function_address("kernel"))
    return Compiled(_SIGNATURE(address), symbol, engine)


def _kept_on_disk(name: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, from the user's cache where it is there and its checksum holds."""
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    path = Path(os.path.expanduser(home), "rarecast", name)  # noqa: PTH111, as there may be no home
    with suppress(OSError):
        saved = path.read_bytes()
        if hashlib.sha256(saved[32:]).digest() == saved[:32]:
            return saved[32:]
    content = make()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(content).digest() + content)
    return content


def run(job: tuple[str, ...], inputs: KernelInputs, *own: NDArray[np.generic]) -> None:
    """Run a pass in scaled probabilities, and in logs from any block that needs it."""
    arrays = [*map(np.ascontiguousarray, inputs, _DTYPES), *own]
    entries = [entry for array in arrays for entry in (array.ctypes.data, *array.shape)]
    table = (ctypes.c_int64 * len(entries))(*entries)
    if (block := compiled(inputs.form, job, False).function(table, 0)) >= 0:
        compiled(inputs.form, job, True).function(table, block)


def log_likelihood(inputs: KernelInputs) -> Floats:
    """Each entity's log-likelihood."""
    out = np.empty(inputs.entity.max() + 1)
    run(("likelihood",), inputs, out, out)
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
    shapes = [array.shape for array in inputs[:DIFFERENTIABLE]]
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
