"""Arithmetic on columns. Python's parser reads the text, and Python never runs it."""

import ast
import re
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import accumulate

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError, unknown

MOST_CHARACTERS = 2000
MOST_DEPTH = 50

type _Function = Callable[..., Floats]
_OF_ONE: dict[str, _Function] = {"abs": np.abs, "exp": np.exp, "log": np.log, "sqrt": np.sqrt}
_OF_MANY: dict[str, _Function] = {"max": np.maximum, "min": np.minimum}
_OF_MANY["coalesce"] = lambda value, other: np.asarray(np.where(np.isnan(value), other, value))
_FUNCTIONS = _OF_ONE | _OF_MANY
_OPERATORS: dict[type, _Function] = {ast.UAdd: np.positive, ast.USub: np.negative, ast.Add: np.add}
_OPERATORS |= {ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}

# A bare name may hold spaces and end in a unit, as in: Freight Cost (USD).
_TOKEN = re.compile(
    rf"""
      (?P<number> (?:[0-9]+\.?[0-9]*|\.[0-9]+) (?:[eE][-+]?[0-9]+)? )
    | (?P<function> (?:{"|".join(_FUNCTIONS)}) (?=\s*\() | [^\W\d]\w*(?=\() )
    | (?P<name> [^\W\d]\w* (?:\ +\w+)* (?:\ +\([^()]*\))? )
    | (?P<quoted> `(?:[^`]|``)+` | "(?:[^"]|"")+" | '(?:[^']|'')+' )
    | (?P<symbol> \*\*|[-+*/^(),] ) | (?P<stray> \S )
    """,
    re.VERBOSE,
)


class Expression:
    """Parsed arithmetic, which reads `columns`. Bad text raises an error that says where."""

    def __init__(self, text: str) -> None:
        self._text, self._tokens = text, list(_TOKEN.finditer(text))
        # In prefix order: numbers, column names, and functions with their number of operands.
        self._steps: list[float | str | tuple[_Function, int]] = []
        pending = [self._tree()]
        while pending:
            pending += self._take(pending.pop())
        self.columns = tuple(dict.fromkeys(s for s in self._steps[::-1] if isinstance(s, str)))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Expression, (self._text,)  # for Dask's workers

    def __call__(self, columns: Mapping[str, Floats]) -> Floats:
        """Its value in every row. Where the arithmetic is undefined, that is NaN or infinite."""
        if isinstance(name := self._steps[0], str):  # a bare column, as most costs are
            return columns[name]
        stack: list[Floats | float] = []
        with np.errstate(all="ignore"):
            for step in reversed(self._steps):
                if isinstance(step, tuple):
                    apply, count = step
                    operands = stack[-count:]
                    stack[-count:] = [reduce(apply, operands) if count > 1 else apply(*operands)]
                else:
                    stack.append(columns[step] if isinstance(step, str) else step)
        return np.asarray(stack.pop(), dtype=float)

    def _tree(self) -> ast.expr:
        """Parse the tokens, each given three columns, with x for every number and name."""
        words = [token[0] if token.lastgroup == "symbol" else "x" for token in self._tokens]
        depths = list(accumulate((word == "(") - (word == ")") for word in words))
        aside = "Work part of it out in a column of its own"
        if len(self._text) > MOST_CHARACTERS:
            raise self._error(f"is too long: the limit is {MOST_CHARACTERS:,} characters. {aside}")
        if max(depths, default=0) > MOST_DEPTH or re.search(r"[-+]{51}", "".join(words)):
            raise self._error(f"is nested more than {MOST_DEPTH} deep. {aside}")
        for place, token in enumerate(self._tokens):
            if token.lastgroup == "stray":
                raise self._misplaced(place)
            if token.lastgroup == "function" and token[0] not in _FUNCTIONS:
                error = unknown("function in a cost:", token[0], _FUNCTIONS)
                raise InputError(f"{error} If it begins a column's name, put that in `backticks`.")
        if words[-1:] not in (["x"], [")"]):
            raise self._error("ends where it needs a number or a column")
        if depths[-1] > 0:
            raise self._error("ends where it needs ')'")
        source = "".join(word.replace("^", "**").ljust(3) for word in words)
        try:
            return ast.parse(source, mode="eval").body
        except SyntaxError as error:
            raise self._misplaced(((error.offset or 1) - 1) // 3) from None

    def _take(self, node: ast.expr) -> list[ast.expr]:
        """Note one node's step and return its operands. Only these kinds of node are allowed."""
        token = self._tokens[node.col_offset // 3]
        kind, word = token.lastgroup, token[0]
        match node:
            case ast.BinOp(left, operator, right):
                apply, operands = _OPERATORS[type(operator)], [left, right]
            case ast.UnaryOp(sign, operand):
                apply, operands = _OPERATORS[type(sign)], [operand]
            case ast.Call(ast.Name(), operands, []) if kind == "function":
                if not operands or (len(operands) == 1) != (word in _OF_ONE):
                    needs = "one value" if word in _OF_ONE else "',' and another value"
                    raise self._error(f"calls {word}, which needs {needs}")
                apply = _FUNCTIONS[word]
            case ast.Name():
                name = word[1:-1].replace(2 * word[0], word[0]) if kind == "quoted" else word
                self._steps.append(float(word) if kind == "number" else name)
                return []
            case _:
                raise self._misplaced(node.col_offset // 3 + 1)
        self._steps.append((apply, len(operands)))
        return operands

    def _misplaced(self, place: int) -> InputError:
        token = self._tokens[min(place, len(self._tokens) - 1)]
        return self._error(
            f"cannot be read from {token[0][:60]!r} at character {token.start() + 1}. Check its "
            "operators, and put a column name that holds symbols in `backticks` or quotes"
        )

    def _error(self, problem: str) -> InputError:
        shown = self._text if len(self._text) <= 60 else f"{self._text[:60]}..."
        return InputError(f"The cost {shown!r} {problem}.")
