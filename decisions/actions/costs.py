"""What each action costs in each state, row by row."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import override

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from rarecast.decisions.actions.expressions import Expression
from rarecast.decisions.actions.uncertain import BeliefDraws, as_draws, mean_in_state
from rarecast.models.arrays import Floats
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError, bad_row, choose
from rarecast.models.frames import as_pandas, numbers

type Draws = xr.DataArray | Floats | list[float]
type Cost = float | str | Draws | Callable[[pd.DataFrame], ArrayLike]
type CostsLike = Costs | Mapping[str, Mapping[str, Cost]]

_ITSELF = Expression("cost")


@dataclass(frozen=True)
class CostMatrix:
    """Costs worked out on data: by (action, state) position, one number or one a row."""

    actions: int
    entries: dict[tuple[int, int], Floats]

    def expected(self, probabilities: Floats) -> Floats:
        """The conditional risk (action, row), given probabilities (row, state)."""
        risk = np.zeros((self.actions, len(probabilities)))
        for (action, state), cost in self.entries.items():
            risk[action] += cost * probabilities[:, state]
        return risk


class Costs(Displayed):
    """The cost of each action in each state.

    Parameters
    ----------
    costs
        By action, then by state. A cost is a number, arithmetic on columns, a function from the
        data frame to one number a row, or the draws of an uncertain number. Omitted costs are
        zero. Ties go to the action listed first. Not intervening is the action called "pass" or,
        with none so called, the first.

    Examples
    --------
    >>> costs = Costs({"pass": {"fraud": "minutes"}, "flag": {"normal": "1 + 0.001 * minutes"}})
    >>> costs.columns
    ('minutes',)
    """

    def __init__(self, costs: Mapping[str, Mapping[str, Cost]]) -> None:
        self._draws: Mapping[str, object] = {}
        nested = isinstance(costs, Mapping) and all(isinstance(c, Mapping) for c in costs.values())
        if not nested or not costs:
            raise InputError(
                "Give costs by action and then by state, "
                "as in {'pass': {'fraud': 'amount'}, 'flag': {'normal': 5}}."
            )
        self._costs = {
            str(action): {str(state): _checked(action, state, cost) for state, cost in row.items()}
            for action, row in costs.items()
        }
        self._expressions = {
            cost: Expression(cost)
            for row in self._costs.values()
            for cost in row.values()
            if isinstance(cost, str)
        }

    @classmethod
    def parse(cls, options: Iterable[str]) -> "Costs":
        """Read costs as the command line writes them, each as `ACTION:STATE=EXPRESSION`."""
        costs: dict[str, dict[str, Cost]] = {}
        for option in [options] if isinstance(options, str) else options:
            key, _, expression = (part.strip() for part in option.partition("="))
            action, _, state = (part.strip() for part in key.partition(":"))
            if not (action and state and expression):
                raise InputError(
                    f"The cost {option!r} is not ACTION:STATE=EXPRESSION. "
                    "Write it like pass:fraud=minutes."
                )
            if state in costs.setdefault(action, {}):
                raise InputError(f"The cost of {action!r} in {state!r} is given twice. Keep one.")
            costs[action][state] = expression
        if len(costs) == 1:
            raise InputError(
                f"The costs name only the action {next(iter(costs))!r}, so there is no choice. "
                "Cost two actions, as in pass:fraud=minutes and flag:normal=20."
            )
        return cls(costs)

    def with_draws(self, draws: xr.Dataset | Mapping[str, Draws]) -> "Costs":
        """The same costs, with uncertain numbers that their arithmetic may name.

        `draws` is a posterior, or a dict of arrays. The variables of the fit that gave the belief
        may be named without it.
        """
        costs = Costs(self._costs)
        costs._draws = {**self._draws, **{str(name): one for name, one in draws.items()}}
        return costs

    @property
    def actions(self) -> tuple[str, ...]:
        """The actions, in the order given."""
        return tuple(self._costs)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the expressions read."""
        used = (name for expression in self._expressions.values() for name in expression.columns)
        return tuple(name for name in dict.fromkeys(used) if name not in self._draws)

    def to_dict(self) -> dict[str, dict[str, Cost]]:
        """Plain JSON, from which `Costs` makes the same costs again."""
        for action, row in self._costs.items():
            for state, cost in row.items():
                names = self._expressions[cost].columns if isinstance(cost, str) else ()
                if not isinstance(cost, str | float) or any(n in self._draws for n in names):
                    raise InputError(
                        f"The cost of {action!r} in {state!r} is a function or holds draws, which "
                        "cannot be saved. Write it as arithmetic on columns."
                    )
        return {action: dict(row) for action, row in self._costs.items()}

    def check(self, states: Sequence[str], data: object) -> None:
        """Raise now what `decide` would raise: an unknown state or column, or an undefined cost."""
        self.matrix(states, as_pandas(data))

    def matrix(
        self, states: Sequence[str], data: pd.DataFrame, belief: BeliefDraws | None = None
    ) -> CostMatrix:
        """The costs worked out on these rows. Each uncertain one is its mean in its state."""
        for row in self._costs.values():
            for state in row:
                choose("state in the costs:", state, states)
        posterior = {} if belief is None or belief.posterior is None else belief.posterior.data_vars
        of_fit = {n: posterior[n] for n in self.columns if n in posterior and n not in data}
        columns = {name: self._column(data, name) for name in self.columns if name not in of_fit}
        entries, rows, uncertain = {}, len(data), {**of_fit, **self._draws}
        for position, (action, row) in enumerate(self._costs.items()):
            for state, cost in row.items():
                what, place = f"cost of {action!r} in {state!r}", list(states).index(state)
                inputs, draws, work = {}, dict[str, object](), _ITSELF
                if isinstance(cost, str):
                    work = self._expressions[cost]
                    inputs = {name: columns[name] for name in work.columns if name in columns}
                    draws = {name: uncertain[name] for name in work.columns if name not in inputs}
                elif isinstance(cost, float) or callable(cost):
                    given = cost(data) if callable(cost) else cost
                    inputs = {"cost": _one_a_row(what, given, rows)}
                else:
                    draws = {"cost": cost}
                if draws:
                    arrays = {name: as_draws(what, one, state, rows) for name, one in draws.items()}
                    values = mean_in_state(what, work, inputs, arrays, rows, place, belief)
                else:
                    values = work(inputs)
                _refuse_undefined(what, values, inputs if isinstance(cost, str) else {})
                entries[position, place] = values
        return CostMatrix(len(self._costs), entries)

    def _column(self, data: pd.DataFrame, name: str) -> Floats:
        if name not in data.columns:
            if data.columns.empty:
                raise InputError(f"The costs read the column {name!r}. Pass the rows as data=.")
            for whole in map(str, data.columns):
                if name in whole and any(whole in text for text in self._expressions):
                    raise InputError(
                        f"Unknown column {name!r}. To use {whole!r} in a cost, write `{whole}`."
                    )
        return numbers(data, name)

    def __eq__(self, other: object) -> bool:
        def plain(costs: Costs) -> list[object]:
            return [
                (action, {s: np.asarray(cost).tolist() for s, cost in row.items()})
                for action, row in costs._costs.items()
            ]

        return isinstance(other, Costs) and plain(self) == plain(other)

    @override
    def card(self) -> Card:
        facts = {
            action: "; ".join(f"{_written(cost)} if {state}" for state, cost in row.items()) or "0"
            for action, row in self._costs.items()
        }
        return Card("Costs", facts)


def as_costs(costs: CostsLike | None, states: Sequence[str]) -> Costs:
    """The costs that were given or, with none, those under which the likeliest state wins."""
    if costs is None:
        costs = {state: {other: 1.0 for other in states if other != state} for state in states}
    return costs if isinstance(costs, Costs) else Costs(costs)


def _written(cost: Cost) -> str:
    if isinstance(cost, xr.DataArray | np.ndarray | list):
        return f"draws of mean {np.mean(np.asarray(cost)):.4g}"
    return f"{cost:.12g}" if isinstance(cost, float) else str(getattr(cost, "__name__", cost))


def _checked(action: object, state: object, cost: object) -> Cost:
    if isinstance(cost, str | xr.DataArray | np.ndarray | list) or callable(cost):
        return cost
    if isinstance(cost, Real) and math.isfinite(cost):
        return float(cost)
    shown = cost if isinstance(cost, Real) else f"of type {type(cost).__name__}"
    raise InputError(
        f"The cost of {action!r} in {state!r} is {shown}. "
        "Give a finite number, arithmetic on columns, a function of the data frame, or draws."
    )


def _one_a_row(what: str, result: object, rows: int) -> Floats:
    mend = f"Return one number, or one for each of the {rows:,} rows."
    try:
        values = np.asarray(result, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} is not numeric. {mend}") from error
    if values.shape not in ((), (rows,)):
        raise InputError(f"The {what} has shape {values.shape}. {mend}")
    return values


def _refuse_undefined(what: str, values: Floats, columns: Mapping[str, Floats]) -> None:
    bad = ~np.isfinite(values)
    if not bad.any():
        return
    row = int(bad.argmax())
    outcome = "NaN" if np.isnan(values.flat[row]) else "infinite"
    for name, column in columns.items():
        if np.isnan(column[row]):
            written = name if name.isidentifier() else f"`{name}`"
            mend = f"Fill it in, or write coalesce({written}, 0) in the cost."
            raise bad_row(name, row, f"the value is missing, so the {what} is {outcome}. {mend}")
    place = f" in row {row + 1}" if values.ndim else ""
    inputs = "".join(f", where {name!r} is {column[row]:g}" for name, column in columns.items())
    raise InputError(f"The {what} is {outcome}{place}{inputs}. Correct the cost or the data.")
