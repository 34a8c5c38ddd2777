"""The two kinds of emission that `HiddenMarkov` takes: a PyMC distribution, or an `HMM`'s own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import constant_fold
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.raise_op import Assert

from rarecast.models.arrays import Floats, Ints, kernels_digest
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.observations import Observations, verdict_codes
from rarecast.models.hmm.graph.fusing import Fusion, data_of, is_constant
from rarecast.models.hmm.graph.observed import Grid
from rarecast.models.hmm.kernel.inputs import KernelInputs
from rarecast.models.hmm.kernel.layout import PackedRows
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.kernel.op import NumbaOnly
from rarecast.models.hmm.maths import Tensor
from rarecast.models.hmm.simulation import draw_values, walk

type Shape = tuple[int | None, ...]

_MOST_COMPARED = 2000
_STALE = "An HMM's data has changed since this function was compiled. Compile it again."


class KernelGraph(NamedTuple):
    """The kernel's symbolic inputs for `shape` steps. The parameters must meet `conditions`."""

    inputs: KernelInputs
    packed: PackedRows
    shape: tuple[int, ...]
    conditions: list[Tensor]


class Random:
    """A symbolic generator that is used like NumPy's: each draw advances `rng`."""

    def __init__(self, rng: Tensor) -> None:
        self.rng = rng

    def __getattr__(self, family: str) -> Callable[..., Tensor]:
        def draw(*parameters: Tensor, **options: Tensor) -> Tensor:
            self.rng, values = getattr(self.rng, family)(*parameters, **options)
            return values

        return draw


class Walk(NumbaOnly):
    """`simulation.walk` in a graph."""

    __props__ = ()
    __str__ = NumbaOnly.__str__
    itypes = (pt.dvector, pt.dtensor3, pt.lvector, pt.dvector)
    otypes = (pt.lvector,)

    def perform(self, node: Apply, inputs: Sequence[Tensor], outputs: list[list[Tensor]]) -> None:
        """Run the kernel."""
        outputs[0][0] = walk(*inputs)


@register_funcify_default_op_cache_key(Walk)  # type: ignore[untyped-decorator]
def _compile_walk(op: Walk, **_: object) -> tuple[object, int]:
    return numba_njit(walk.py_func), kernels_digest(__name__)  # type: ignore[attr-defined]


def _path(random: Random, initial: Tensor, transitions: Tensor, matrix: Tensor) -> Tensor:
    matrix = pt.as_tensor(matrix).astype("int64")
    uniform = random.uniform(0.0, 1.0, size=matrix.shape).astype("float64")
    return Walk()(initial.astype("float64"), transitions.astype("float64"), matrix, uniform)


@dataclass(frozen=True, eq=False)
class OwnEmission:
    """The emissions of an `HMM`, with their levels, covariates and known states.

    The value has shape (entity, step, column), and is NaN where there is no row. It lacks the first
    axis unless it is `batched`, and the last if there is one column. The `inputs` are the model's
    parameters, and then an (entity, step) array for each of `settable`, which gives a covariate's
    column of the design and its centre.
    """

    likelihood: Likelihood
    batched: bool
    settable: tuple[tuple[int, float], ...]

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states."""
        return self.likelihood.spec.states

    def spread(self, by_row: Floats, empty: float) -> Floats:
        """(rows, ...) laid out as the steps of the variable are."""
        array = np.full((*self._shape[:2], *by_row.shape[1:]), empty)
        array[self._index] = by_row
        return array if self.batched else array[0]

    def observed(self) -> Floats:
        """The rows' values, in the shape of the variable. Counts with no gap are integers."""
        rows, emissions = self.likelihood.rows, self.likelihood.spec.emissions
        values = self.spread(rows.values if len(emissions) > 1 else rows.values[:, 0], np.nan)
        whole = all(one.discrete for one in emissions) and not np.isnan(values).any()
        return values.astype(np.int64 if whole else float)

    def draw(self, random: Random, inputs: Sequence[Tensor]) -> Tensor:
        """Values at the rows that have them, given the observed lags. Verdicts are not imposed."""
        likelihood, observed = self.likelihood, self.observed()
        spec, rows, (matrix, row_step) = likelihood.spec, likelihood.rows, likelihood.steps
        parameters, design = dict(zip(spec.dims, inputs, strict=False)), rows.design
        for (column, centre), x in zip(self.settable, inputs[len(parameters) :], strict=True):
            by_row = x.reshape(self._shape[:2])[self._index]
            design = pt.as_tensor(design)[:, column].set(by_row - centre)
        transitions = spec.transitions(pt, parameters, likelihood.moves)
        state = _path(random, spec.initial(pt, parameters), transitions, matrix)[row_step]
        drawn = draw_values(pt, random, spec, replace(rows, design=design), parameters, state)
        drawn = pt.where(np.isnan(rows.values), np.nan, drawn)
        values = pt.full(self._shape, np.nan, "float64")[self._index].set(drawn)
        return values.reshape(observed.shape).astype(observed.dtype.name)

    def chain(self, value: Tensor, inputs: Sequence[Tensor]) -> KernelGraph:
        """The rows are packed now, so `value` must be data, and a later change is refused."""
        likelihood, rows = self.likelihood, self.likelihood.rows
        parameters = dict(zip(likelihood.spec.dims, inputs, strict=False))
        data = [value, *inputs[len(parameters) :]]
        arrays = [data_of(one) for one in data]
        values, *covariates = whole = [one if self.batched else one[None] for one in arrays]
        if any(array.shape[:2] != self._shape[:2] for array in whole):
            raise InputError(
                f"An HMM's data must keep its shape of {self._shape[:2]} entities and steps. For "
                "other rows, build another HMM, or score them with fit.filter."
            )
        new, design = values.reshape(self._shape)[self._index].astype(float), rows.design.copy()
        if np.isfinite(values).sum() > np.isfinite(new).sum():
            raise InputError("The new data has values at steps where the HMM has no row.")
        for (column, centre), x in zip(self.settable, covariates, strict=True):
            same = x[self._index] == design[:, column] + centre
            design[:, column] = np.where(same, design[:, column], x[self._index] - centre)
        if not (_equal(new, rows.values) and _equal(design, rows.design)):
            for emission, x in zip(likelihood.spec.emissions, new.T, strict=True):
                if not (np.isnan(x) | emission.allows(x, rows.trials)).all():
                    raise InputError(f"The {emission.name} emission takes {emission.support}.")
            design[:, design.shape[1] - likelihood.spec.lags :] = np.nan
            rows = replace(rows, values=new, design=design).with_lags(likelihood.spec)
            likelihood = Likelihood(likelihood.spec, rows)
        chain = likelihood.chain(pt, parameters)
        unchanged = [_unchanged(*pair) for pair in zip(data, arrays, strict=True)]
        if not all(map(is_constant, data)):
            chain = chain._replace(start=Assert(_STALE)(chain.start, *unchanged))
        return KernelGraph(chain, likelihood, self._shape[1 - self.batched : 2], [])

    @property
    def _index(self) -> tuple[Ints, Ints]:
        return self.likelihood.rows.entity_index, self.likelihood.elapsed

    @property
    def _shape(self) -> tuple[int, int, int]:
        lengths = self.likelihood.lengths
        return len(lengths), int(lengths.max()), len(self.likelihood.spec.emissions)


def _equal(one: Floats, other: Floats) -> bool:
    return np.array_equal(one, other, equal_nan=True)


def _unchanged(data: Tensor, then: Floats) -> Tensor:
    """Whether data is as it was. Of a large array, only so much is compared as costs nothing."""
    stride = -(-then.size // _MOST_COMPARED)
    now, before = data.ravel()[::stride], then.ravel()[::stride].copy()
    return pt.all(pt.eq(now, before) | np.isnan(before))


@dataclass(frozen=True, eq=False)
class AnyEmission:
    """A PyMC distribution whose size is (..., step, state). It is the third of `inputs`.

    `shape` is that of the steps when the variable was made, and `states` names the states. `grid`
    places any observed `Sequences`, whose known states the density takes in.
    """

    shape: tuple[int, ...]
    states: tuple[str, ...]
    grid: Grid | None = None

    @property
    def batched(self) -> bool:
        """Whether the value's first axis runs over entities."""
        return len(self.shape) == 2

    def draw(self, random: Random, inputs: Sequence[Tensor]) -> Tensor:
        """Every state emits, and the path picks among them."""
        (initial, transition, emitted), ndim = inputs, len(self.shape)
        steps, own = tuple(emitted.shape)[:ndim], tuple(emitted.shape)[ndim:]
        leading = [n or transition.shape[i] for i, n in enumerate(transition.type.shape[:-2])]
        position = pt.arange(math.prod(leading)).reshape(leading) if leading else 0
        matrix = pt.broadcast_to(position, steps)[..., 0].set(-1).ravel()
        state = _path(random, initial, transition.reshape((-1, own[0], own[0])), matrix)
        picked = emitted.reshape((-1, *own))[pt.arange(state.size), state]
        return picked.reshape((*steps, *own[1:]))

    def chain(self, value: Tensor, inputs: Sequence[Tensor]) -> KernelGraph:
        """Every entry of the value is a row, in the order of the array."""
        sizes = zip(known_shape(value), self.shape, strict=False)
        shape = tuple(then if now is None else now for now, then in sizes)
        grid, place = (int(np.prod(shape[:-1])), shape[-1]), np.arange(np.prod(shape))
        rows = Observations.plain(*np.divmod(place, grid[1]))
        if self.grid is not None and self.grid.sequences.verdicts is not None:
            known, came = verdict_codes(self.grid.sequences, self.states)
            delay = self.grid.spread(came - self.grid.sequences.step, 0).ravel()
            known = self.grid.spread(known, -1).ravel()
            rows = replace(rows, known=known, known_step=rows.step + delay)
        value = value if self.batched else value[None]
        return self.on_grid(rows, None, place, grid, value, inputs)._replace(shape=shape)

    def on_grid(
        self,
        rows: Observations,
        first: Ints | None,
        place: Ints,
        grid: tuple[int, int],
        value: Tensor,
        inputs: Sequence[Tensor],
    ) -> KernelGraph:
        """The chain of any rows, each at a flat `place` in the `grid` that the graph covers."""
        (initial, transition, emission), n = inputs, len(self.states)
        entities, steps = (not one for one in pt.atleast_Nd(transition, n=4).type.broadcastable[:2])
        matrix = place // grid[1] * grid[1] ** steps * entities + place % grid[1] * steps
        moves = matrix[:, None][:, : int(entities or steps)].astype(float)
        packed = PackedRows(replace(rows, moves=moves), np.arange(n), first)
        packed.rows = rows
        sizes = (grid[0] if entities else 1, grid[1] if steps else 1, n, n)
        matrices = pt.specify_shape(pt.atleast_Nd(transition, n=4), sizes).reshape((-1, n, n))
        if entities or steps:
            matrices = matrices[packed.moves[:, 0].astype(np.int64)]

        present = ~pt.isnan(value).any(axis=tuple(range(2, value.ndim)))
        present = pt.as_tensor(data_of(present)) if is_constant(value) else present
        # A missing value is replaced first, or its NaN would reach the gradient.
        stand_in = value.reshape((-1, *tuple(value.shape)[2:]))[present.ravel().argmax()]
        filled = pt.where(present[:, :, *[None] * (value.ndim - 2)], value, stand_in)
        filled = pt.as_tensor(data_of(filled)) if is_constant(value) else filled
        density = pm.logp(emission, filled.astype(emission.dtype)[:, :, None], warn_rvs=False)
        fusion = Fusion(packed, grid, place)
        start = pt.log(pt.specify_shape(initial, n))[None, None]
        chain = fusion.inputs(density, present)._replace(start=start, transition=matrices)
        return KernelGraph(chain, packed, grid, fusion.conditions)


def known_shape(variable: Tensor) -> Shape:
    """A variable's shape with the data as it now is, None where a parameter's value sets it."""
    if None not in variable.type.shape:
        return tuple(variable.type.shape)
    sizes = map(pt.as_tensor, constant_fold(tuple(variable.shape), raise_not_constant=False))
    return tuple(None if [*explicit_graph_inputs([n])] else int(data_of(n)) for n in sizes)
