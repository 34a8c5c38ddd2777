"""Arithmetic on columns. The text is parsed here, and Python never runs it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError, unknown

MOST_CHARACTERS = 2000
MOST_DEPTH = 50
_MOST_QUOTED = 60


class _Operation(NamedTuple):
    apply: Callable[..., Any]
    operands: int


_FUNCTIONS = {
    "abs": _Operation(np.abs, 1),
    "coalesce": _Operation(lambda value, other: np.where(np.isnan(value), other, value), 2),
    "exp": _Operation(np.exp, 1),
    "log": _Operation(np.log, 1),
    "max": _Operation(np.maximum, 2),
    "min": _Operation(np.minimum, 2),
    "sqrt": _Operation(np.sqrt, 1),
}
_SUMS = {"+": _Operation(np.add, 2), "-": _Operation(np.subtract, 2)}
_PRODUCTS = {"*": _Operation(np.multiply, 2), "/": _Operation(np.divide, 2)}

# A bare name may hold spaces and end in a unit, as in: Freight Cost (USD).
_TOKEN = re.compile(
    rf"""
      (?P<number> (?:[0-9]+\.?[0-9]*|\.[0-9]+) (?:[eE][-+]?[0-9]+)? )
    | (?P<function> (?:{"|".join(_FUNCTIONS)}) (?=\s*\() | [^\W\d]\w*(?=\() )
    | (?P<name> [^\W\d]\w* (?:\ +\w+)* (?:\ +\([^()]*\))? )
    | (?P<quoted> `(?:[^`]|``)+` | "(?:[^"]|"")+" | '(?:[^']|'')+' )
    | (?P<symbol> \*\*|\S )
    """,
    re.VERBOSE,
)

type _Step = float | str | _Operation


@dataclass(frozen=True)
class Expression:
    """Parsed arithmetic, held in postfix order: numbers, column names and operations."""

    steps: tuple[_Step, ...]

    @classmethod
    def parse(cls, text: str) -> "Expression":
        """Read `text`, or raise an `InputError` that says where it goes wrong."""
        if len(text) > MOST_CHARACTERS:
            raise InputError(
                f"A cost has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. "
                "Work it out in a column of its own, and name that column."
            )
        return cls(_Parser(text).parse())

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, each once."""
        return tuple(dict.fromkeys(step for step in self.steps if isinstance(step, str)))

    def __call__(self, columns: Mapping[str, Floats]) -> Floats:
        """Its value in every row. Where the arithmetic is undefined, that is NaN or infinite."""
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for step in self.steps:
                if isinstance(step, _Operation):
                    stack[-step.operands :] = [step.apply(*stack[-step.operands :])]
                else:
                    stack.append(columns[step] if isinstance(step, str) else step)
        return np.asarray(stack.pop(), dtype=float)


class _Parser:
    """Recursive descent, with Python's precedence.

    sum     = product {("+" | "-") product}
    product = signed {("*" | "/") signed}
    signed  = ("+" | "-") signed | operand [("**" | "^") signed]
    operand = number | column | function "(" sum {"," sum} ")" | "(" sum ")"
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.ahead = list(_TOKEN.finditer(text))[::-1]
        self.steps: list[_Step] = []

    def parse(self) -> tuple[_Step, ...]:
        self.sum(0)
        if self.ahead:
            raise self.unexpected("one of + - * / **")
        return tuple(self.steps)

    def sum(self, depth: int) -> None:
        self.product(depth)
        while symbol := self.take(*_SUMS):
            self.product(depth)
            self.steps.append(_SUMS[symbol])

    def product(self, depth: int) -> None:
        self.signed(depth)
        while symbol := self.take(*_PRODUCTS):
            self.signed(depth)
            self.steps.append(_PRODUCTS[symbol])

    def signed(self, depth: int) -> None:
        if depth > MOST_DEPTH:
            raise self.error(
                f"is nested more than {MOST_DEPTH} deep. Work part of it out in a column of its own"
            )
        if sign := self.take("+", "-"):
            self.signed(depth + 1)
            if sign == "-":
                self.steps.append(_Operation(np.negative, 1))
            return
        self.operand(depth)
        if self.take("**", "^"):
            self.signed(depth + 1)
            self.steps.append(_Operation(np.power, 2))

    def operand(self, depth: int) -> None:
        if self.take("("):
            self.sum(depth + 1)
            self.expect(")")
            return
        if not self.ahead or self.ahead[-1].lastgroup == "symbol":
            raise self.unexpected("a number or a column")
        token = self.ahead.pop()
        text = token.group()
        match token.lastgroup:
            case "number":
                self.steps.append(float(text))
            case "name":
                self.steps.append(text)
            case "quoted":
                self.steps.append(text[1:-1].replace(2 * text[0], text[0]))
            case _ if text in _FUNCTIONS:
                self.call(_FUNCTIONS[text], depth + 1)
            case _:
                error = unknown("function in a cost:", text, _FUNCTIONS)
                raise InputError(f"{error} If it begins a column's name, put that in `backticks`.")

    def call(self, function: _Operation, depth: int) -> None:
        self.expect("(")
        self.sum(depth)
        if function.operands == 1:
            self.steps.append(function)
        else:
            more = self.expect(",")
            while more:
                self.sum(depth)
                self.steps.append(function)
                more = self.take(",")
        self.expect(")")

    def take(self, *symbols: str) -> str:
        """Consume the next token if it is one of `symbols`. Otherwise return the empty string."""
        return self.ahead.pop().group() if self.ahead and self.ahead[-1].group() in symbols else ""

    def expect(self, symbol: str) -> str:
        if not self.take(symbol):
            raise self.unexpected(repr(symbol))
        return symbol

    def unexpected(self, wanted: str) -> InputError:
        if not self.ahead:
            return self.error(f"ends where it needs {wanted}")
        token = self.ahead[-1]
        return self.error(
            f"has {_quote(token.group())} at character {token.start() + 1}, where it needs "
            f"{wanted}. Put a column name that holds symbols in `backticks` or quotes"
        )

    def error(self, problem: str) -> InputError:
        return InputError(f"The cost {_quote(self.text)} {problem}.")


def _quote(text: str) -> str:
    return repr(text if len(text) <= _MOST_QUOTED else text[:_MOST_QUOTED] + "...")
