"""A regression whose slopes differ by state, as one formula for the kernel.

Each emission's own `log_density` is run once on symbols. What depends on the row alone becomes a
statistic, and what depends on the parameters alone a natural parameter, so no array of rows by
states ever exists.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.kernel.lanes.formula import (
    ARITHMETIC,
    LEAVES,
    Formula,
    evaluate,
    leaves,
    node,
    spelt_out,
)
from rarecast.models.hmm.maths import LOG, Namespace, Parameters, Tensor
from rarecast.models.hmm.specification import Specification

_FUNCTIONS = ("exp", "log", "log1p", "sqrt", "sigmoid", "gammaln", "where")


def _apply(statistics: list[Floats], operation: str, *operands: Tensor) -> "_Symbol":
    """An operation on symbols, numbers and columns. Each column is added to `statistics`."""
    formulas = []
    for operand in operands:
        if isinstance(operand, _Symbol):
            formulas.append(operand.formula)
        elif np.ndim(operand):
            formulas.append(("statistic", len(statistics)))
            statistics.append(operand)
        else:
            formulas.append(float(operand))
    return _Symbol(node(operation, *formulas), statistics)


def _operators(name: str) -> tuple[Callable[["_Symbol", Tensor], "_Symbol"], ...]:
    return (
        lambda own, other: _apply(own.statistics, name, own, other),
        lambda own, other: _apply(own.statistics, name, other, own),
    )


@dataclass(frozen=True)
class _Symbol:
    formula: Formula
    statistics: list[Floats]

    __array_ufunc__ = None
    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("truediv")
    __pow__, __rpow__ = _operators("pow")

    def __neg__(self) -> "_Symbol":
        return _apply(self.statistics, "sub", 0.0, self)


class SwitchingDensity:
    """The `formula` of the log-density of some columns, and the `statistics` that it reads."""

    def __init__(self, spec: Specification, rows: Observations, positions: list[int]) -> None:
        self._spec, self._positions = spec, positions
        self._natural: list[Formula] = []
        self.statistics: list[Floats] = [*np.nan_to_num(rows.design).T]
        xp = SimpleNamespace(**{f: partial(_apply, self.statistics, f) for f in _FUNCTIONS})
        symbol, total = partial(_Symbol, statistics=self.statistics), 0.0
        for position in positions:
            emission, (x, present) = spec.emissions[position], rows.filled(spec, position)
            eta = symbol(("natural", f"{position} mean"))
            for j in range(rows.design.shape[1]):
                eta += symbol(("mul", ("natural", f"{position} slope {j}"), ("statistic", j)))
            if emission.link is LOG and (rows.exposure != 1).any():
                eta += np.log(rows.exposure)
            own = {name: symbol(("natural", f"{position} {name}")) for name in emission.parameters}
            density = emission.log_density(xp, x, eta, own | {"trials": rows.trials})
            total = node("add", total, xp.where(present, density, 0.0).formula)
        self.formula = self._hoisted(total)

    def natural(self, xp: Namespace, parameters: Parameters) -> Tensor:
        """(..., levels, hidden, natural parameters)."""
        spec = self._spec
        known: dict[Formula, Tensor] = {}
        for position in self._positions:
            mean, slopes = (f(xp, parameters, position) for f in (spec.linked_means, spec.slopes))
            n_slopes = sum(term.width for term in spec.terms)
            named = {f"slope {j}": slopes[..., j : j + 1, :] for j in range(n_slopes)}
            named |= {"mean": mean, **spec.own(parameters, position)}
            known |= {("natural", f"{position} {name}"): value for name, value in named.items()}
        operations = {name: getattr(xp, name) for name in _FUNCTIONS} | {"number": float}
        values = [evaluate(one, known, ARITHMETIC | operations) for one in self._natural]
        zeros = xp.zeros_like(spec.linked_means(xp, parameters, 0))
        return xp.stack([zeros + value for value in values], axis=-1)

    def _hoisted(self, formula: Formula) -> Formula:
        """With each part that no row changes taken out, as a natural parameter."""
        if _of_parameters(formula):
            if formula not in self._natural:
                self._natural.append(formula)
            return ("natural", self._natural.index(formula))
        if not isinstance(formula, tuple) or formula[0] in LEAVES:
            return formula
        if formula[0] == "truediv" and _of_parameters(formula[2]):
            formula = ("mul", formula[1], ("truediv", 1.0, formula[2]))
        return spelt_out(formula[0], *map(self._hoisted, formula[1:]))


def _of_parameters(formula: Formula) -> bool:
    return {leaf[0] for leaf in leaves(formula)} == {"natural"}
