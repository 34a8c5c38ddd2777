"""The kernel as a PyTensor Op."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from llvmlite import ir
from numba import types
from numba.core import base, cgutils, typing
from numba.extending import intrinsic, register_jitable
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.raise_op import Assert
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize, register_specialize

from rarecast.models.arrays import kernels_digest
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.inputs import ARRAYS, DIFFERENTIABLE, Form, KernelInputs
from rarecast.models.hmm.maths import Tensor

_STATISTICS = list(ARRAYS).index("statistics")


def log_likelihood(chain: KernelInputs, n_entities: int) -> Tensor:
    """Each entity's log-likelihood, as a differentiable variable."""
    return Forward(chain.form)(*_arrays(chain), pt.as_tensor(np.ones(n_entities)))


def step_log_likelihood(chain: KernelInputs, shape: tuple[int, ...]) -> Tensor:
    """Each step's log-density given those before it, as (entity, step) or (step,)."""
    return ByStep(chain.form, shape=shape)(*_arrays(chain), pt.as_tensor(np.ones(shape[:-1] or 1)))


def _arrays(chain: KernelInputs) -> list[Tensor]:
    dtypes = ("float64" if kind == "double" else "int64" for _, kind in ARRAYS.values())
    return [pt.as_tensor(array).astype(dtype) for array, dtype in zip(chain, dtypes, strict=False)]


class NumbaOnly(Op):  # type: ignore[misc]
    """An Op that JAX, PyTorch and MLX cannot run. Their errors quote its name, so that says so."""

    def __str__(self) -> str:
        return (
            f"{type(self).__name__} of rarecast, which runs on the Numba and C back ends: use "
            'nuts_sampler="nutpie" with backend="numba", or nuts_sampler="pymc"'
        )


class _Pass(NumbaOnly):
    """Its inputs are the arrays of `KernelInputs`, and a weight for each entity."""

    __props__ = ("form", "wanted", "shape")
    __str__ = NumbaOnly.__str__  # or PyTensor would write one from the props

    def __init__(
        self, form: Form, wanted: tuple[str, ...] = (), shape: tuple[int, ...] = ()
    ) -> None:
        self.form, self.wanted, self.shape = form, wanted, shape


class Forward(_Pass):
    """Each entity's log-likelihood."""

    def make_node(self, *inputs: Tensor) -> Apply:
        """One vector comes out, as long as the weights."""
        return Apply(self, inputs, [inputs[-1].type()])

    def perform(self, node: Apply, inputs: Sequence[Tensor], outputs: list[list[Tensor]]) -> None:
        """Run the kernel."""
        outputs[0][0] = calls.log_likelihood(KernelInputs._make([*inputs[:-1], self.form]))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """The layout and the indices have no gradient."""
        return [[position < DIFFERENTIABLE] for position in range(len(node.inputs))]

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        """The smoothed statistics, weighted by entity."""
        fixed = isinstance(inputs[_STATISTICS], Constant)
        wanted = ("gradient",) if fixed else ("gradient", "statistics")
        _, *slopes = ForwardBackward(self.form, wanted)(*inputs[:-1], cotangents[0])
        if fixed:
            slopes[_STATISTICS] = inputs[_STATISTICS].zeros_like()
        return [*slopes, *(disconnected_type() for _ in inputs[DIFFERENTIABLE:])]


class ByStep(Forward):
    """The terms whose sum over the steps is `Forward`. They are not made if only it is used."""

    def make_node(self, *inputs: Tensor) -> Apply:
        """An array of `shape` comes out."""
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=self.shape)])

    def perform(self, node: Apply, inputs: Sequence[Tensor], outputs: list[list[Tensor]]) -> None:
        """Run the kernel."""
        out = np.zeros((len(inputs[-1]), self.shape[-1]))
        calls.run(("scores",), KernelInputs._make([*inputs[:-1], self.form]), out)
        outputs[0][0] = out.reshape(self.shape)

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        """That of `Forward`, so all the steps of an entity must have one weight."""
        weights = pt.atleast_2d(cotangents[0])
        alike = Assert(
            "HiddenMarkov has no gradient where an entity's steps are weighted unequally."
        )
        same = pt.eq(weights, weights[:, :1]) | pt.isnan(weights)
        return super().pullback(inputs, outputs, [alike(weights[:, 0], same.all())])


class ForwardBackward(_Pass):
    """Each entity's log-likelihood, and the gradient of their weighted sum.

    It has no pullback, so asking for a Hessian raises. Take differences of the gradient instead.
    """

    def make_node(self, *inputs: Tensor) -> Apply:
        """A vector comes out, then a gradient for each differentiable input."""
        return Apply(self, inputs, [pt.dvector(), *(pt.dtensor3() for _ in range(DIFFERENTIABLE))])

    def perform(self, node: Apply, inputs: Sequence[Tensor], outputs: list[list[Tensor]]) -> None:
        """Run the kernel."""
        chain = KernelInputs._make([*inputs[:-1], self.form])
        values, slopes = calls.gradient(chain, inputs[-1], self.wanted)
        for output, result in zip(outputs, (values, *slopes), strict=True):
            output[0] = result


@node_rewriter([Forward])  # type: ignore[untyped-decorator]
def reuse_forward_pass(fgraph: FunctionGraph, node: Apply) -> list[Tensor] | None:
    """Where the gradient is wanted too, take the value from its pass."""
    for client, _ in fgraph.clients[node.inputs[0]] if type(node.op) is Forward else ():
        same = isinstance(client.op, ForwardBackward) and client.op.form == node.op.form
        same = same and client.inputs[:-1] == node.inputs[:-1]
        if same and node.outputs[0] not in ancestors(client.inputs[-1:]):
            return [node.outputs[0].type.filter_variable(client.outputs[0])]
    return None


@node_rewriter([Sum])  # type: ignore[untyped-decorator]
def sum_steps_in_the_kernel(fgraph: FunctionGraph, node: Apply) -> list[Tensor] | None:
    """A sum over all the steps needs no array of them."""
    terms = node.inputs[0].owner
    if terms is None or not isinstance(terms.op, ByStep) or node.outputs[0].ndim:
        return None
    return [Forward(terms.op.form)(*terms.inputs).sum()]


register_specialize(reuse_forward_pass)
register_specialize(register_canonicalize(sum_steps_in_the_kernel))


def _in_numba(form: Form, job: tuple[str, ...]) -> tuple[Callable[..., None], int]:
    """`calls.run` on a tuple of C-ordered arrays, and a salt for its callers' cache."""
    symbols = [calls.compiled(form, job, in_logs).symbol for in_logs in (False, True)]
    word = ir.IntType(64)

    def emit(
        context: base.BaseContext,
        builder: ir.IRBuilder,
        signature: typing.Signature,
        values: list[ir.Value],
    ) -> None:
        entries = []
        for kind, value in zip(
            *signature.args, cgutils.unpack_tuple(builder, *values), strict=True
        ):
            array = context.make_array(kind)(context, builder, value)
            entries += [
                builder.ptrtoint(array.data, word),
                *cgutils.unpack_tuple(builder, array.shape),
            ]
        table = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, entries))
        shape = ir.FunctionType(word, [table.type, word])
        scaled, in_logs = (
            cgutils.get_or_insert_function(builder.module, shape, s) for s in symbols
        )
        block = builder.call(scaled, [table, word(0)])
        with builder.if_then(builder.icmp_signed(">=", block, word(0))):
            builder.call(in_logs, [table, block])

    run = intrinsic(lambda context, arrays: (types.void(arrays), emit))
    return run, zlib.crc32(f"{symbols} {kernels_digest(__name__)}".encode())


@register_jitable  # type: ignore[untyped-decorator]
def _ordered(x: Tensor) -> Tensor:
    c = np.ascontiguousarray
    return c(x[0]), c(x[1]), c(x[2]), c(x[3]), c(x[4]), c(x[5]), c(x[6]), c(x[7]), c(x[8]), c(x[9]), c(x[10])  # fmt: skip  # noqa: E501


@register_funcify_default_op_cache_key(Forward)  # type: ignore[untyped-decorator]
def _compile_forward(op: Forward, **_: object) -> tuple[object, int]:
    run, salt = _in_numba(op.form, ("likelihood",))

    def forward(*inputs: Tensor) -> Tensor:
        out = np.empty(len(inputs[-1]))
        run(_ordered(inputs) + (out, out))  # noqa: RUF005
        return out

    return numba_njit(forward), salt


@register_funcify_default_op_cache_key(ByStep)  # type: ignore[untyped-decorator]
def _compile_by_step(op: ByStep, **_: object) -> tuple[object, int]:
    (run, salt), shape = _in_numba(op.form, ("scores",)), op.shape

    def by_step(*inputs: Tensor) -> Tensor:
        out = np.zeros((len(inputs[-1]), shape[-1]))
        run(_ordered(inputs) + (out,))  # noqa: RUF005
        return out.reshape(shape)

    return numba_njit(by_step), salt


@register_funcify_default_op_cache_key(ForwardBackward)  # type: ignore[untyped-decorator]
def _compile_forward_backward(op: ForwardBackward, **_: object) -> tuple[object, int]:
    run, salt = _in_numba(op.form, ("likelihood", *op.wanted))
    varying = "statistics" in op.wanted

    def forward_backward(*x: Tensor) -> Tensor:
        out, none = np.empty(len(x[-1])), np.zeros((0, 0, 0))
        a, b, c = np.zeros(x[0].shape), np.zeros(x[1].shape), np.zeros(x[2].shape)
        d, e = np.zeros(x[3].shape) if varying else none, np.zeros(x[4].shape)
        run(_ordered(x) + (out, np.ascontiguousarray(x[-1]), a, b, c, d, e, none))  # noqa: RUF005
        return out, a, b, c, d, e

    return numba_njit(forward_backward), salt
