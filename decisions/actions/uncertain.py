"""Costs that are draws, reduced to their mean in the state that incurs them.

With parameters t, an action's expected cost is the sum over states of E[c(t) p(state | t)]. That
is P(state) E[c | state], where E[c | state] = E[c] + Cov(c, p) / P(state). Putting this mean in
place of the draws keeps the correlation of cost and belief, and the rest of the decision is as
for a known cost. E[c] takes all the draws, and the covariance those that the belief took.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from rarecast.decisions.actions.expressions import Expression
from rarecast.inference.hmm.parameters import evenly
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError

_VALUES_AT_ONCE = 4_000_000
_MOST_VALUES = 400_000_000  # beyond this many draws x rows, the mean takes fewer draws


@dataclass(frozen=True)
class BeliefDraws:
    """The (row, state) probabilities under some of a posterior's `total` draws, spread evenly."""

    each: Callable[[], Iterable[Floats]]
    total: int | None = None  # None where the belief takes them all
    posterior: xr.Dataset | None = None


def as_draws(what: str, given: object, state: str, rows: int) -> Floats:
    """Draws as (draw, 1) or (draw, row). Of a variable by state, those of this `state`."""
    if isinstance(given, xr.DataArray):
        sampled = [dim for dim in ("chain", "draw", "sample") if dim in given.dims]
        if not sampled:
            raise InputError(f"The {what} has no dimension called 'draw'. Name its draws so.")
        if "state" in given.dims:
            given = given.assign_coords(state=given["state"].astype(str))
            if state not in given["state"]:
                raise InputError(f"The {what} has no draws for the state {state!r}. Add them.")
            given = given.sel(state=state)
        count = int(np.prod([given.sizes[dim] for dim in sampled]))
        draws = given.transpose(*sampled, ...).to_numpy().reshape(count, -1)
    else:
        draws = np.asarray(given)
        if draws.ndim == 1 and len(draws) == rows > 1:
            raise InputError(
                f"The {what} has {rows:,} values, which could be draws or one for each row. Name "
                "a column of the data, or give xarray.DataArray(values, dims='draw')."
            )
        draws = draws[:, None] if draws.ndim == 1 else draws
    shaped = draws.ndim == 2 and len(draws) and draws.shape[1] in (1, rows)
    if not shaped or draws.dtype.kind not in "biuf" or not np.isfinite(draws).all():
        raise InputError(
            f"The draws of the {what} have shape {draws.shape}. Give finite numbers: one for each "
            f"draw, or one for each draw and each of the {rows:,} rows."
        )
    return draws.astype(float, copy=False)


def mean_in_state(
    what: str,
    expression: Expression,
    columns: dict[str, Floats],
    draws: dict[str, Floats],
    rows: int,
    state: int,
    belief: BeliefDraws | None,
) -> Floats:
    """E[cost | state] in each row, for a cost that is an `expression` of columns and draws.

    Draws are paired in order with the belief's if the posterior has as many. Otherwise they come
    from another analysis, and are independent of it.
    """
    count, *others = counts = sorted({len(values) for values in draws.values()})
    if others:
        raise InputError(f"The {what} mixes {counts} draws. Give as many of each.")

    def cost(chosen: Ints) -> Floats:
        return expression(columns | {name: values[chosen] for name, values in draws.items()})

    used = evenly(count, max(_MOST_VALUES // max(rows, 1), 100))
    chunks = np.array_split(used, min(len(used), 1 + len(used) * rows // _VALUES_AT_ONCE))
    mean = np.asarray(sum(cost(chunk).sum(axis=0) for chunk in chunks) / len(used))
    mean = np.broadcast_to(mean, rows).copy()
    if belief is None or belief.total not in (None, count) or not np.isfinite(mean).all():
        return mean
    taken = sum(1 for _ in belief.each())
    if (belief.total or taken) != count:
        return mean
    weighted, weight, plain = np.zeros((3, rows))
    for draw, probabilities in zip(evenly(count, taken), belief.each(), strict=True):
        under_draw = cost(np.array([draw]))[0]
        weighted += under_draw * probabilities[:, state]
        weight += probabilities[:, state]
        plain += under_draw / taken
    paired = np.divide(weighted, weight, out=plain.copy(), where=weight > 0)
    return np.asarray(mean + paired - plain)
