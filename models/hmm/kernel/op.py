"""The kernel as a PyTensor Op."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba.extending import intrinsic, overload, register_jitable
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor.rewriting.basic import register_specialize

from rarecast.models.arrays import kernels_digest
from rarecast.models.hmm.kernel import forward_backward as kernel
from rarecast.models.hmm.kernel.recursions import KernelInputs
from rarecast.models.hmm.maths import Tensor

_DIFFERENTIABLE = 5  # the leading fields of KernelInputs
_STATISTICS = KernelInputs._fields.index("statistics")
_INTEGERS = ("table_index", "transition_index", "bounds", "entity")


def log_likelihood(chain: KernelInputs, n_entities: int) -> Tensor:
    """Each entity's log-likelihood, as a differentiable variable."""
    inputs = [
        pt.as_tensor(field).astype("int64" if name in _INTEGERS else "float64")
        for name, field in chain._asdict().items()
    ]
    entities = pt.as_tensor(np.int64(n_entities))
    return pt.specify_shape(Forward(chain.entity.shape[1])(*inputs, entities), n_entities)


class Forward(Op):  # type: ignore[misc]
    """The fields of `KernelInputs` and the number of entities, to each one's log-likelihood."""

    __props__ = ("width",)

    def __init__(self, width: int) -> None:
        self.width = width

    def make_node(self, *inputs: Tensor) -> Apply:
        """One vector comes out."""
        return Apply(self, inputs, [pt.dvector()])

    def infer_shape(self, *arguments: Any) -> list[tuple[Tensor, ...]]:
        """It has an entry for each entity."""
        node = next(argument for argument in arguments if isinstance(argument, Apply))
        return [(node.inputs[-1],)]

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        """Run the kernel."""
        outputs[0][0] = _forward((0,) * self.width, inputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """The layout and the indices have no gradient."""
        return [[position < _DIFFERENTIABLE] for position in range(len(node.inputs))]

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Any, cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        """The smoothed statistics, weighted by entity."""
        varying = not isinstance(inputs[_STATISTICS], Constant)
        _, *slopes = ForwardBackward(self.width, varying)(*inputs[:-1], cotangents[0])
        if not varying:
            slopes[_STATISTICS] = inputs[_STATISTICS].zeros_like()
        return [*slopes, *(disconnected_type() for _ in inputs[_DIFFERENTIABLE:])]


class ForwardBackward(Op):  # type: ignore[misc]
    """`KernelInputs` and entity weights, to log-likelihoods and their weighted sum's gradient.

    It has no pullback, so asking for a Hessian raises. Take differences of the gradient instead.
    """

    __props__ = ("width", "varying_statistics")

    def __init__(self, width: int, varying_statistics: bool) -> None:
        self.width, self.varying_statistics = width, varying_statistics

    def make_node(self, *inputs: Tensor) -> Apply:
        """A vector comes out, then a gradient for each differentiable field."""
        slopes = [pt.dtensor3() for _ in range(_DIFFERENTIABLE)]
        return Apply(self, inputs, [pt.dvector(), *slopes])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        """Run the kernel."""
        results = _forward_backward((0,) * self.width, self.varying_statistics, inputs)
        for output, result in zip(outputs, results, strict=True):
            output[0] = result


@node_rewriter([Forward])  # type: ignore[untyped-decorator]
def reuse_forward_pass(fgraph: Any, node: Apply) -> list[Tensor] | None:
    """Where the gradient is wanted too, take the value from its pass."""
    for client, _ in fgraph.clients[node.inputs[0]]:
        same = isinstance(client.op, ForwardBackward) and client.inputs[:-1] == node.inputs[:-1]
        if same and node.outputs[0] not in ancestors(client.inputs[-1:]):
            return [client.outputs[0]]
    return None


register_specialize(reuse_forward_pass)


def _plain(array: Any) -> Any:
    """A C-ordered, writable array. The kernel is compiled anew for every other kind."""
    return np.require(array, requirements=("C", "W"))


@intrinsic  # type: ignore[untyped-decorator]
def _as_writable(_: Any, array: Any) -> Any:
    """Drop the read-only mark from an array's type. The kernel does not write to its inputs."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.nrt.incref(builder, signature.return_type, values[0])
        return values[0]

    return array.copy(readonly=False)(array), emit


@overload(_plain)
def _plain_compiled(array):  # type: ignore[no-untyped-def]
    return lambda array: _as_writable(np.ascontiguousarray(array))


@register_jitable  # type: ignore[untyped-decorator]
def _chain(inputs: Any) -> KernelInputs:
    return KernelInputs(
        _plain(inputs[0]), _plain(inputs[1]), _plain(inputs[2]), _plain(inputs[3]),
        _plain(inputs[4]), _plain(inputs[5]), _plain(inputs[6]), _plain(inputs[7]),
        _plain(inputs[8]), _plain(inputs[9]), _plain(inputs[10]),
    )  # fmt: skip


@register_jitable  # type: ignore[untyped-decorator]
def _impossible_if_nan(out: Any) -> Any:
    """In the graph, this would make the gradient wait for the value, and cost a second pass."""
    return np.where(np.isnan(out), -np.inf, out)


@register_jitable  # type: ignore[untyped-decorator]
def _forward(lanes: Any, inputs: Any) -> Any:
    out = np.empty(inputs[-1].item())
    kernel.log_likelihood(lanes, _chain(inputs), out)
    return _impossible_if_nan(out)


@register_jitable  # type: ignore[untyped-decorator]
def _forward_backward(lanes: Any, varying_statistics: bool, inputs: Any) -> Any:
    chain, weights = _chain(inputs), _plain(inputs[-1])
    out, slopes = np.empty(len(weights)), kernel.zero_slopes(chain, varying_statistics, False)
    kernel.gradient(lanes, chain, weights, out, slopes)
    return (_impossible_if_nan(out), *slopes[:_DIFFERENTIABLE])


@register_funcify_default_op_cache_key(Forward)  # type: ignore[untyped-decorator]
def _compile_forward(op: Forward, **_: Any) -> tuple[Any, int]:
    lanes = (0,) * op.width

    def forward(*inputs: Any) -> Any:
        return _forward(lanes, inputs)

    return numba_njit(forward), kernels_digest(__name__)


@register_funcify_default_op_cache_key(ForwardBackward)  # type: ignore[untyped-decorator]
def _compile_forward_backward(op: ForwardBackward, **_: Any) -> tuple[Any, int]:
    lanes, varying = (0,) * op.width, op.varying_statistics

    def forward_backward(*inputs: Any) -> Any:
        return _forward_backward(lanes, varying, inputs)

    return numba_njit(forward_backward), kernels_digest(__name__)
