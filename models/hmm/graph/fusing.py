"""Any PyMC log-density as a formula for the kernel, so that no array of rows by states exists.

The graph is followed down through its elementwise operations. A part that only the state changes
becomes a natural parameter, and a part that is fixed by the data a statistic. PyTensor works out
whatever is left, such as a matrix product or a rare function, and the kernel looks it up.
"""

from collections.abc import Callable
from functools import cache, partial, reduce

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.mode import Mode
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import SpecifyShape

from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.hmm.kernel.inputs import KernelInputs
from rarecast.models.hmm.kernel.lanes.formula import Formula, node, spelt_out
from rarecast.models.hmm.kernel.layout import PackedRows
from rarecast.models.hmm.maths import Tensor

# PyTensor's scalar operations, by the name of their class.
_SAME = {"Sub", "Pow", "Exp", "Log", "Log1p", "Sqrt", "Abs", "Sigmoid", "Softplus", "GammaLn"}
_SAME |= {"TrueDiv", "LT", "LE", "EQ"}
_OTHERS: dict[str, Callable[[list[Formula]], Formula]] = {
    "Add": lambda x: reduce(partial(node, "add"), x),
    "Mul": lambda x: reduce(partial(node, "mul"), x),
    "Neg": lambda x: node("sub", 0.0, *x),
    "Sqr": lambda x: node("mul", *x, *x),
    "Reciprocal": lambda x: node("truediv", 1.0, *x),
    "GT": lambda x: node("lt", *x[::-1]),
    "GE": lambda x: node("le", *x[::-1]),
    "NEQ": lambda x: node("sub", 1.0, node("eq", *x)),
    "Switch": lambda x: node("where", *x),
    "Second": lambda x: x[1],
    "Identity": lambda x: x[0],
}
_LOGIC: dict[str, Callable[[list[Formula]], Formula]] = {
    "AND": _OTHERS["Mul"],
    "OR": lambda x: reduce(lambda a, b: node("where", a, 1.0, b), x),
}

type _Axes = tuple[int | str, ...]  # for each of (entity, step, state), a variable's axis or "x"


def data_of(variable: Tensor) -> Tensor:
    """The present value of a variable that no parameter bears on."""
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return variable.get_value()
    with np.errstate(all="ignore"):
        return np.asarray(variable.eval(mode=Mode(linker="py", optimizer=None)))


def is_constant(variable: Tensor) -> bool:
    """Whether neither a parameter nor `pm.set_data` can change it."""
    return all(isinstance(root, Constant) for root in graph_inputs([variable]))


class Fusion:
    """A log-density over a `grid` of (entity, step), in which each packed row has a `place`.

    `conditions` are those that the parameters must meet, whatever the row.
    """

    def __init__(self, packed: PackedRows, grid: tuple[int, int], place: Ints) -> None:
        self._packed, self._grid, self._place = packed, grid, place
        self._n_states = packed.fixed.form.n_states
        self._natural: list[Tensor] = []
        self._statistics: list[Floats] = []
        self._columns: list[Tensor] = []
        self._known: dict[tuple[Tensor, _Axes], Formula] = {}
        self._inverse = cache(lambda divisor: 1 / divisor.astype("float64"))
        self.conditions: list[Tensor] = []

    def inputs(self, density: Tensor, present: Tensor) -> KernelInputs:
        """The kernel's inputs for `density` (entity, step, state), taken as 0 unless `present`."""
        layout, inputs = self._packed.layout, self._packed.fixed
        formula = self._formula(density, _all_axes(density))
        if is_constant(present):
            mask = self._statistic(self._by_row(data_of(present)[..., None]))
        else:
            mask = self._formula(present, (0, 1, "x"))
        if self._natural:
            natural = [pt.broadcast_to(one, [self._n_states]) for one in self._natural]
            inputs = inputs._replace(natural=pt.stack(natural, axis=-1)[None])
        if self._statistics:
            inputs = inputs._replace(statistics=layout.pack_columns(self._statistics))
        if self._columns:
            table = pt.concatenate(self._columns, axis=-1).reshape((np.prod(self._grid), 1, -1))
            inputs = inputs.with_arrays(table=table, table_index=layout.pack(self._place, -1))
        return inputs._replace(form=inputs.form._replace(formula=("where", mask, formula, 0.0)))

    def _formula(self, variable: Tensor, axes: _Axes) -> Formula:
        if (variable, axes) not in self._known:
            self._known[variable, axes] = self._translated(variable, axes)
        return self._known[variable, axes]

    def _translated(self, variable: Tensor, axes: _Axes) -> Formula:
        placed, owner = variable.dimshuffle(axes), variable.owner
        op, (*by_row, by_state) = owner and owner.op, (not one for one in placed.type.broadcastable)
        if is_constant(variable) and not by_state:
            values = self._by_row(data_of(placed))
            return float(values[0]) if (values == values[0]).all() else self._statistic(values)
        if isinstance(op, CheckParameterValue):
            self.conditions += owner.inputs[1:]
            return self._formula(owner.inputs[0], axes)
        if isinstance(op, Alloc | ViewOp | SpecifyShape):  # the kernel broadcasts by itself
            return self._formula(pt.atleast_Nd(owner.inputs[0], n=variable.ndim), axes)
        if not any(by_row):
            self._natural.append(placed[0, 0].astype("float64"))
            return ("natural", len(self._natural) - 1)
        if isinstance(op, DimShuffle):
            inner = tuple(a if a == "x" else op.new_order[a] for a in axes)
            return self._formula(owner.inputs[0], inner)
        if isinstance(op, Elemwise) and not is_constant(variable):
            name, operands = type(op.scalar_op).__name__, owner.inputs
            if name == "TrueDiv" and not any(_varies_by_row(operands[1], axes)):
                name, operands = "Mul", [operands[0], self._inverse(operands[1])]
            logic = _LOGIC if all(one.dtype == "bool" for one in operands) else {}
            cast = {"Cast": _OTHERS["Identity"]} if variable.dtype == "float64" else {}
            if name in _SAME or name in (rules := _OTHERS | logic | cast):
                parts = [self._formula(operand, axes) for operand in operands]
                return spelt_out(name.lower(), *parts) if name in _SAME else rules[name](parts)
        first, count = sum(one.type.shape[-1] for one in self._columns), self._n_states**by_state
        self._columns.append(pt.broadcast_to(placed.astype("float64"), (*self._grid, count)))
        return ("table", first, int(by_state))

    def _by_row(self, values: Floats | Bools) -> Floats:
        return np.broadcast_to(values[..., 0], self._grid).ravel()[self._place].astype(float)

    def _statistic(self, values: Floats) -> Formula:
        same = (np.array_equal(values, one) for one in self._statistics)
        position = next((j for j, found in enumerate(same) if found), len(self._statistics))
        self._statistics[position : position + 1] = [values]
        return ("statistic", position)


def _all_axes(variable: Tensor) -> _Axes:
    return (*["x"] * (3 - variable.ndim), *range(variable.ndim))


def _varies_by_row(variable: Tensor, axes: _Axes) -> list[bool]:
    return [isinstance(a, int) and not variable.type.broadcastable[a] for a in axes[:2]]
