"""The two kinds of emission that `HiddenMarkov` takes: a PyMC distribution, or an `HMM`'s own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from rarecast.models.arrays import kernels_digest
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.emissions import FAMILIES
from rarecast.models.hmm.kernel.inputs import KernelInputs
from rarecast.models.hmm.kernel.layout import Layout
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import Tensor
from rarecast.models.hmm.simulation import draw_values, walk
from rarecast.models.hmm.specification import Specification


class Emitter(Protocol):
    """Draws values and lays them out for the kernel. `inputs` begin with initial and transition."""

    @property
    def batched(self) -> bool:
        """Whether the value's first axis runs over entities."""

    def draw(self, random: "Random", inputs: Sequence[Tensor]) -> Tensor:
        """A forward draw."""

    def chain(self, value: Tensor, inputs: Sequence[Tensor]) -> tuple[KernelInputs, int]:
        """The kernel's arguments for `value`, and its number of entities."""


class Random:
    """A symbolic generator that is used like NumPy's: each draw advances `rng`."""

    def __init__(self, rng: Tensor) -> None:
        self.rng = rng

    def __getattr__(self, law: str) -> Any:
        def draw(*parameters: Tensor, **options: Any) -> Tensor:
            self.rng, values = getattr(self.rng, law)(*parameters, **options)
            return values

        return draw


class Walk(Op):  # type: ignore[misc]
    """`simulation.walk` in a graph."""

    __props__ = ()
    itypes = (pt.dvector, pt.dtensor3, pt.lvector, pt.dvector)
    otypes = (pt.lvector,)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        """Run the kernel."""
        outputs[0][0] = walk(*inputs)


@register_funcify_default_op_cache_key(Walk)  # type: ignore[untyped-decorator]
def _compile_walk(op: Walk, **_: Any) -> Any:
    return numba_njit(walk.py_func), kernels_digest(__name__)  # type: ignore[attr-defined]


def _path(random: Random, initial: Tensor, transitions: Tensor, matrix: Tensor) -> Tensor:
    matrix = pt.as_tensor(matrix).astype("int64")
    uniform = random.uniform(0.0, 1.0, size=matrix.shape).astype("float64")
    return Walk()(initial.astype("float64"), transitions.astype("float64"), matrix, uniform)


@dataclass(frozen=True, eq=False)
class OwnEmission:
    """The emissions of an `HMM`, with their levels, covariates and known states.

    The value has shape (entity, step), or (entity, step, column), and is NaN where there is no row.
    `names` are those of the parameters in `inputs`.
    """

    likelihood: Likelihood
    names: tuple[str, ...]
    batched = True

    def observed(self) -> Any:
        """The rows' values, in the shape of the variable."""
        likelihood = self.likelihood
        values = np.full(self._shape, np.nan)
        values[likelihood.rows.entity_index, likelihood.elapsed] = likelihood.rows.values
        return values if values.shape[-1] > 1 else values[..., 0]

    def draw(self, random: Random, inputs: Sequence[Tensor]) -> Tensor:
        """Values at the rows that have them. Known states are not imposed."""
        likelihood, parameters = self.likelihood, dict(zip(self.names, inputs, strict=True))
        spec, rows = likelihood.spec, likelihood.rows
        matrix, row_step = likelihood.steps
        transitions = spec.transitions(pt, parameters, likelihood.moves)
        state = _path(random, parameters["initial"], transitions, matrix)[row_step]
        drawn = pt.where(
            np.isnan(rows.values), np.nan, draw_values(pt, random, spec, rows, parameters, state)
        )
        values = pt.full(self._shape, np.nan, "float64")[rows.entity_index, likelihood.elapsed].set(
            drawn
        )
        return values if self._shape[-1] > 1 else values[..., 0]

    def chain(self, value: Tensor, inputs: Sequence[Tensor]) -> tuple[KernelInputs, int]:
        """The statistics of `value` are taken now, so it must be data."""
        likelihood, rows = self.likelihood, self.likelihood.rows
        values = _data(value).reshape(self._shape)[rows.entity_index, likelihood.elapsed]
        if not np.array_equal(values, rows.values, equal_nan=True):
            likelihood = Likelihood(likelihood.spec, replace(rows, values=values))
        return likelihood.chain(pt, dict(zip(self.names, inputs, strict=True))), len(
            likelihood.lengths
        )

    @property
    def _shape(self) -> tuple[int, int, int]:
        lengths = self.likelihood.lengths
        return len(lengths), int(lengths.max()), len(self.likelihood.spec.emissions)


@dataclass(frozen=True)
class AnyEmission:
    """A PyMC distribution of shape (..., step, state). It is the third of `inputs`."""

    batched: bool

    def draw(self, random: Random, inputs: Sequence[Tensor]) -> Tensor:
        """Every state emits, and the path picks among them."""
        initial, transition, emitted = inputs
        matrices, matrix = _per_step(transition, emitted.shape[:-1], emitted.ndim - 1)
        state = _path(random, initial, matrices, matrix[..., 0].set(-1).ravel())
        flat = emitted.reshape((-1, emitted.shape[-1]))
        return flat[pt.arange(state.size), state].reshape(emitted.shape[:-1], ndim=emitted.ndim - 1)

    def chain(self, value: Tensor, inputs: Sequence[Tensor]) -> tuple[KernelInputs, int]:
        """A familiar family is fused. Any other is a table of the log-density of every value."""
        initial, transition, emission = inputs
        shape = _shape_of(value, emission)
        n_entities, n_steps = int(np.prod(shape[:-1])), shape[-1]
        entity_index, elapsed = np.divmod(np.arange(n_entities * n_steps), n_steps)
        likelihood = _fused(emission, value, Observations.plain(entity_index, elapsed))
        if likelihood is not None:
            own = _FUSABLE[type(emission.owner.op)][1](*_state_parameters(emission))
            chain = likelihood.chain(pt, {"initial": initial, "transition": transition, **own})
            layout = likelihood.layout
        else:
            layout = Layout.of(entity_index, elapsed, np.full(n_entities, n_steps))
            chain = _tabulated(
                layout, emission, value, shape, int(_data(initial.shape[0]))
            )._replace(start=pt.log(initial)[None, None])
        matrices, matrix = _per_step(transition, shape, len(shape))
        if transition.ndim > 2:
            index = matrix.ravel()[layout.pack(np.arange(len(elapsed)))]
            chain = chain.with_arrays(transition_index=index)
        return chain._replace(transition=matrices), n_entities


def _per_step(transition: Tensor, shape: Any, ndim: int) -> tuple[Tensor, Tensor]:
    """The transition matrices in a row, and the position of the one that leads into each step."""
    matrices = transition.reshape((-1, transition.shape[-1], transition.shape[-1]))
    position = pt.arange(matrices.shape[0]).reshape(transition.shape[:-2], ndim=transition.ndim - 2)
    return matrices, pt.broadcast_to(position, [shape[axis] for axis in range(ndim)])


def _tabulated(
    layout: Layout, emission: Tensor, value: Tensor, shape: tuple[int, ...], n_states: int
) -> KernelInputs:
    missing = pt.isnan(value)
    # A missing value is replaced before the density is taken, or its NaN would reach the gradient.
    stand_in = pt.where(missing, -np.inf, value).max()
    filled = pt.where(missing, stand_in, value).astype(emission.dtype)
    density = pm.logp(emission, filled[..., None], warn_rvs=False)
    table = pt.broadcast_to(density, (*shape, n_states)).reshape((-1, 1, n_states))
    rows = np.arange(int(np.prod(shape)))
    index = pt.concatenate([pt.where(missing.ravel(), -1, rows), [-1]])[layout.pack(rows, -1)]
    return layout.bare_inputs(n_states).with_arrays(table=table, table_index=index)


# PyMC's distributions whose parameters map onto those of a built-in family.
_FUSABLE: dict[type, tuple[str, Any]] = {
    pm.Exponential.rv_type: ("exponential", lambda scale: {"mean": scale}),
    pm.Gamma.rv_type: ("gamma", lambda shape, scale: {"mean": shape * scale, "shape": shape}),
    pm.Normal.rv_type: ("normal", lambda mean, sd: {"mean": mean, "sd": sd}),
}


def _state_parameters(emission: Tensor) -> list[Tensor]:
    vectors = (p.ravel() for p in emission.owner.op.dist_params(emission.owner))
    return [pt.broadcast_to(vector, emission.type.shape[-1:]) for vector in vectors]


def _fused(emission: Tensor, value: Tensor, rows: Observations) -> Likelihood | None:
    """Likelihood for the fused kernel, if the values are data and only the state sets their law."""
    op, n_states = emission.owner.op, emission.type.shape[-1]
    if type(op) not in _FUSABLE or not isinstance(value, Constant) or n_states is None:
        return None
    family, x = FAMILIES[_FUSABLE[type(op)][0]](), value.data.astype(float).reshape(-1, 1)
    seen = x[~np.isnan(x)]
    by_state = all(all(p.type.broadcastable[:-1]) for p in op.dist_params(emission.owner))
    if not (by_state and seen.size and family.allows(seen, seen).all()):
        return None
    spec = Specification(tuple(map(str, range(n_states))), (replace(family, centre=seen.mean()),))
    return Likelihood(spec, replace(rows, values=x))


def _data(value: Tensor) -> Any:
    return np.asarray(
        value.data if isinstance(value, Constant) else value.eval(mode="FAST_COMPILE")
    )


def _shape_of(value: Tensor, emission: Tensor) -> tuple[int, ...]:
    """The value's shape, which fixes the layout. A placeholder takes the distribution's own."""
    if None not in value.type.shape:
        return tuple(value.type.shape)
    size = emission.type.shape[:-1]
    return tuple(map(int, size if None not in size else _data(value.shape)))
