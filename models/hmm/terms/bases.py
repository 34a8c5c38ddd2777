"""The functions that a formula may apply to a column. Each gives one design column or several.

Its second argument is its state: what it learned from the fitted rows, such as its knots.
"""

import json
from collections.abc import Callable
from functools import partial

import numpy as np

from rarecast.models.arrays import Floats, Json


def _cyclic(x: Floats, _: Json, period: float, harmonics: int = 1) -> Floats:
    if not (period > 0 and harmonics in range(1, 51)):
        raise ValueError("give a positive period and from 1 to 50 harmonics, as in cyclic(day, 7)")
    angles = 2 * np.pi * np.outer(x % period / period, np.arange(1, harmonics + 1))
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).reshape(len(x), -1)


def _spline(name: str, x: Floats, state: Json, *arguments: object, **options: object) -> Floats:
    from formulaic.transforms import TRANSFORMS

    if not (arguments or options.keys() & {"df", "knots"}):
        options["df"] = 5
    if name != "cc":  # beyond the fitted range, a spline stays at its last value
        options.setdefault("extrapolation", "clip")
    basis = np.column_stack([*TRANSFORMS[name](x, *arguments, **options, _state=state).values()])
    return basis if name == "bs" else basis[:, 1:]  # these sum to one, and the mean is there


def _poly(x: Floats, state: Json, degree: int = 1) -> Floats:
    centre, spread = state.setdefault("centre", x.mean()), state.setdefault("spread", x.std())
    return np.vander((x - centre) / spread, degree + 1, increasing=True)[:, 1:]


BASES: dict[str, Callable[..., Floats]] = {
    **{name: partial(_spline, name) for name in ("bs", "cr", "cc")},
    "cyclic": _cyclic,
    "poly": _poly,
    "log": lambda x, _: np.log(x)[:, None],
    "sqrt": lambda x, _: np.sqrt(x)[:, None],
}


def expand(x: Floats, basis: str) -> tuple[Floats, str]:
    """(rows, columns), NaN where `x` is, and the basis with what it has learned from `x`.

    `basis` is JSON: the function's name, its arguments, its keywords, and its state.
    """
    name, arguments, options, state = json.loads(basis)
    present = ~np.isnan(x)
    with np.errstate(all="ignore"):
        found = BASES[name](x[present], state, *arguments, **options)
    columns = np.full((len(x), found.shape[1]), np.nan)
    columns[present] = np.where(np.isnan(found), np.inf, found)
    return columns, json.dumps([name, arguments, options, state], default=float)
