"""A row's log-density as a formula, which the kernel evaluates and differentiates in its lanes.

A formula is a number, a leaf, or a tuple of an operation and its operands. The leaves are
("natural", j), which varies by level and state; ("statistic", j), which varies by row; and
("table", column, stride), which is looked up for the row in `column + stride * state`.
"""

import math
import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any  # noqa: TID251 (mypy cannot tell tuples apart by their first entry)

from rarecast.models.hmm.kernel.lanes.functions import exp, log
from rarecast.models.hmm.kernel.lanes.tracing import Value, where
from rarecast.models.hmm.maths import Tensor

type Formula = Any
LEAVES = ("natural", "statistic", "table")
ARITHMETIC = {name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow")}


def node(operation: str, *operands: Formula) -> Formula:
    """An operation, simplified where an operand is 0 or 1."""
    match operation, *operands:
        case (("add" | "sub"), x, 0) | ("add", 0, x) | (("mul" | "truediv" | "pow"), x, 1):
            return x
        case "mul", 1, x:
            return x
        case ("mul", _, 0) | (("mul" | "truediv"), 0, _) | ("where", _, 0, 0):
            return 0.0
        case "sub", 0, ("sub", 0, x):
            return x
        case "where", float(truth), yes, no:
            return yes if truth else no
        case "pow", x, 2 | 3 | 4 | -1 | -2 as power:
            smaller = node("pow", x, abs(power) - (power > 0))
            return ("mul", smaller, x) if power > 0 else ("truediv", 1.0, smaller)
        case name, float(x), float(y) if name in ("add", "sub", "mul"):
            return ARITHMETIC[name](x, y)
    return (operation, *operands)


@cache
def linear(n_statistics: int, looks_up: bool) -> Formula:
    """The exponential family's sum of natural parameters times statistics, plus a table's entry."""
    total: Formula = ("table", 0, 1) if looks_up else 0.0
    for j in range(n_statistics):
        total = node("add", total, ("mul", ("natural", j), ("statistic", j)))
    return total


@cache
def leaves(formula: Formula) -> tuple[Formula, ...]:
    """The distinct leaves of a formula, in order."""
    if not isinstance(formula, tuple) or formula[0] in LEAVES:
        return (formula,) * isinstance(formula, tuple)
    return tuple(sorted({leaf for operand in formula[1:] for leaf in leaves(operand)}))


@cache
def derivative(formula: Formula, leaf: Formula) -> Formula:
    """The derivative by one leaf. A branch that `where` does not take cannot spoil it with NaN."""
    if formula == leaf or leaf not in leaves(formula):
        return float(formula == leaf)
    name, a, b = formula[0], formula[1], formula[2] if len(formula) > 2 else 0.0
    da, db = derivative(a, leaf), derivative(b, leaf)
    match name:
        case "add" | "sub":
            return node(name, da, db)
        case "mul":
            return node("add", node("mul", da, b), node("mul", a, db))
        case "truediv":
            return node("truediv", node("sub", da, node("mul", formula, db)), b)
        case "pow":
            by_base = node("mul", b, node("pow", a, node("sub", b, 1.0)))
            by_power = ("where", a, ("mul", formula, ("log", a)), 0.0)
            return node("add", node("mul", by_base, da), node("mul", by_power, db))
        case "exp":
            return node("mul", formula, da)
        case "log" | "log1p":
            return node("truediv", da, node("add", a, float(name == "log1p")))
        case "where":
            return node("where", a, db, derivative(formula[3], leaf))
    return 0.0  # a comparison


def is_polynomial(formula: Formula) -> bool:
    """Whether it only adds and multiplies numbers, natural parameters and statistics."""
    if not isinstance(formula, tuple) or formula[0] in ("natural", "statistic"):
        return True
    return formula[0] in ("add", "sub", "mul") and all(map(is_polynomial, formula[1:]))


def evaluate(
    formula: Formula, known: dict[Formula, Tensor], operations: Mapping[str, Callable[..., Tensor]]
) -> Tensor:
    """A formula's value. `known` holds the leaves, and gains every part that is worked out."""
    if not isinstance(formula, tuple):
        return operations["number"](formula)
    if formula not in known:
        operands = (evaluate(operand, known, operations) for operand in formula[1:])
        known[formula] = operations[formula[0]](*operands)
    return known[formula]


def _exp(x: Value) -> Value:
    return where(x > 709.0, math.inf, exp(x))


def _log(x: Value) -> Value:
    return where(x < 0.0, math.nan, where(x < math.inf, log(x), x))


def _log1p(x: Value) -> Value:
    rounded = 1.0 + x
    return _log(rounded) + where((x > -0.5) & (x < 1.0), (x - (rounded - 1.0)) / rounded, 0.0)


IN_LANES: dict[str, Callable[..., Value]] = ARITHMETIC | {
    "exp": _exp,
    "log": _log,
    "log1p": _log1p,
    "pow": lambda a, b: where(b.equals(0.0), 1.0, _exp(b * _log(a))),
    "lt": lambda a, b: where(a < b, 1.0, 0.0),
    "le": lambda a, b: where(a <= b, 1.0, 0.0),
    "eq": lambda a, b: where(a.equals(b), 1.0, 0.0),
    "where": lambda truth, yes, no: where(truth.differs(0.0), yes, no),
}


def spelt_out(operation: str, *operands: Formula) -> Formula:
    """An operation in terms of those that the lanes have."""
    x = operands[0]
    size = ("where", ("lt", x, 0.0), ("sub", 0.0, x), x)
    match operation:
        case "abs":
            return size
        case "sqrt":
            return ("pow", x, 0.5)
        case "sigmoid":
            return ("truediv", 1.0, ("add", 1.0, ("exp", ("sub", 0.0, x))))
        case "softplus":
            return ("add", ("mul", ("add", x, size), 0.5), ("log1p", ("exp", ("sub", 0.0, size))))
        case "gammaln":
            return _log_gamma(x)
    return node(operation, *operands)


def _log_gamma(x: Formula) -> Formula:
    """For x > 0, by Stirling's series at x + 8, where it is exact to a double."""
    rising, z = x, ("add", x, 8.0)
    for step in range(1, 8):
        rising = ("mul", rising, ("add", x, float(step)))
    inverse: Formula = ("truediv", 1.0, z)
    series: Formula = 1 / 156
    for coefficient in (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = ("add", ("mul", series, ("mul", inverse, inverse)), coefficient)
    leading = ("sub", ("mul", ("sub", z, 0.5), ("log", z)), ("sub", z, math.log(2 * math.pi) / 2))
    return ("sub", ("add", leading, ("mul", series, inverse)), ("log", rising))
