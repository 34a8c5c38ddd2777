"""What `HiddenMarkov` checks of its arguments, and how it takes in `Sequences`."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import Dims, convert_dims

from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError
from rarecast.models.frames import numbers, refuse
from rarecast.models.hmm.data.observations import verdict_codes
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.graph.emitters import Shape, known_shape
from rarecast.models.hmm.graph.observed import Grid, as_data
from rarecast.models.hmm.maths import Tensor

_BY_ENTITY = " For one for each entity, add an axis for the steps, as in x[:, None]."
# For each family whose mean an exposure can scale: the exposure and its parameters, to the result.
_EXPOSED: dict[type[pm.Distribution], Callable[..., Tensor]] = {
    pm.Poisson: lambda size, mean: pm.Poisson.dist(mean * size),
    pm.NegativeBinomial: lambda size, n, p: pm.NegativeBinomial.dist(n * (1 - p) / p * size, n),
    pm.Exponential: lambda size, scale: pm.Exponential.dist(scale=scale * size),
    pm.Gamma: lambda size, shape, scale: pm.Gamma.dist(shape, 1 / (scale * size)),
    pm.Weibull: lambda size, shape, scale: pm.Weibull.dist(shape, scale * size),
    pm.LogNormal: lambda size, mu, sigma: pm.LogNormal.dist(mu + pt.log(size), sigma),
}


def support_axes(emission: Tensor) -> int:
    """How many axes one value of the emission has."""
    n_axes = getattr(getattr(getattr(emission, "owner", None), "op", None), "ndim_supp", None)
    if n_axes is None or emission.ndim <= n_axes:
        raise InputError(
            "emission must be a .dist() with the states on its last axis, such as "
            "pm.Poisson.dist([2.0, 9.0]). A multivariate one has them before its own axis."
        )
    return int(n_axes)


def check_shapes(initial: Shape, transition: Shape, emission: Shape, steps: Shape) -> int:
    """Name any shape that does not suit the others, and return the number of states."""
    counts = {n for n in (*initial[-1:], *transition[-2:], emission[-1]) if n is not None}
    if len(initial) != 1 or len(transition) < 2 or len(counts) != 1:
        raise InputError(
            f"initial {initial}, transition {transition} and emission {emission} must have shapes "
            "(K,), (..., K, K) and (..., K), where K is the number of states."
        )
    if len(steps) not in (1, 2):
        raise InputError("Give shape, dims or observed as (step,) or (entity, step).")
    for name, whole, own in (("transition", transition, 2), ("emission", emission, 1)):
        pairs = zip(whole[-own - 1 :: -1], steps[::-1], strict=False)
        if len(whole) - own > len(steps) or any(n not in (None, 1, m) and m for n, m in pairs):
            axes = "(entity, step)" if len(steps) == 2 else "(step,)"
            raise InputError(
                f"{name} has shape {whole}, whose leading axes must broadcast against the data's "
                f"{axes} of {steps}.{_BY_ENTITY * (len(steps) == 2 and whole[0] == steps[0])}"
            )
    return int(counts.pop())


def check_dims(name: str, observed: Tensor, dims: Sequence[str], transition: Tensor) -> None:
    """Refuse dims of other lengths than the data's, and an axis of entities in the steps' place."""
    model = pm.modelcontext(None)
    for dim, length in zip(dims, known_shape(observed), strict=False):
        if (labels := model.coords.get(dim)) is not None and length not in (None, len(labels)):
            raise InputError(f"{name!r} has {length} entries along {dim!r}, not {len(labels)}.")
    own = model.named_vars_to_dims.get(getattr(transition, "name", None), ())
    if len(own) == 3 and len(dims) > 1 and own[0] == dims[0] is not None:
        raise InputError(f"transition has dims {own}, whose first must be the step.{_BY_ENTITY}")


def refuse_partly_missing(observed: Tensor, emission: Tensor) -> None:
    """A multivariate value must be whole or absent, since its density needs all of it."""
    axes = tuple(range(observed.ndim - support_axes(emission), observed.ndim))
    if (np.isnan(observed).any(axes) != np.isnan(observed).all(axes)).any():
        raise InputError("A multivariate value is partly missing. Fill it in, or blank all of it.")


def laid_out(
    sequences: Sequences, given: Dims, n_axes: int, by_entity: bool
) -> tuple[Grid, Dims, Floats]:
    """The grid, dims and values of some sequences. The model gains any dims that it lacks."""
    model, grid, columns = pm.modelcontext(None), Grid.of(sequences), sequences.columns
    if (len(columns.value) > 1) != n_axes:
        raise InputError(
            f"The sequences have {len(columns.value)} value columns, so the emission must be "
            f"{'univariate' if n_axes else 'multivariate, such as pm.MvNormal'}."
        )
    values, dims = grid.values(), convert_dims(given)
    values = values if n_axes else values[..., 0]
    if dims is None:
        own = ", ".join(columns.entity)
        entity = "entity" if "entity" in model.coords and own not in model.coords else own
        names = entity or "entity", columns.time or "step", "column"
        dims = [_if_free(*pair) for pair in zip(names, values.shape, strict=False)]
        dims = dims if by_entity or columns.entity else dims[1:]
    one_series = len(dims) == values.ndim - 1 and grid.shape[0] == 1
    if not one_series and (labels := model.coords.get(dims[0])) is not None:
        grid = grid.in_order_of(dims[0], labels)
        values = values[np.argsort(grid.position)]
    for dim, labels in zip(dims, [*grid.coords(), columns.value][one_series:], strict=False):
        if dim is not None and dim not in model.coords:
            model.add_coord(dim, labels)
    return grid, tuple(dims), values[0] if one_series else values


def _if_free(dim: str, length: int) -> str | None:
    """The name of a dim, unless the model has taken it for something else."""
    model = pm.modelcontext(None)
    labels = model.coords.get(dim)
    return None if dim in model.named_vars or (labels and len(labels) != length) else dim


def exposed(emission: Tensor, grid: Grid, ndim: int) -> Tensor:
    """The emission, its mean multiplied by the data's exposure."""
    name, op = str(grid.sequences.columns.exposure), emission.owner.op
    if not all(emission.type.broadcastable[:-1][-1:]):
        warnings.warn(
            f"The emission already varies by step, so it is taken to allow for the exposure "
            f"{name!r}. If it does, build the sequences without exposure, and this will not show.",
            stacklevel=3,
        )
        return emission
    scaled = next((f for family, f in _EXPOSED.items() if type(op) is family.rv_type), None)
    if scaled is None:
        raise InputError(
            f"The exposure {name!r} can scale only {', '.join(f.__name__ for f in _EXPOSED)}. "
            "Write it into the emission yourself, and build the sequences without it."
        )
    size = numbers(grid.sequences.frame, name)
    valued = ~np.isnan(grid.values()[grid.index][:, 0])
    refuse(name, valued & ~(size > 0), lambda _: "it is missing or 0 beside a value. Correct it.")
    size = grid.spread(np.where(valued, size, 1), 1)
    data = as_data(f"{name}_data", size if ndim == 2 else size[0], None)
    return scaled(data[..., None], *op.dist_params(emission.owner))


def check_verdicts(sequences: Sequences, states: tuple[str, ...]) -> None:
    """Refuse a known state that is none of the model's."""
    try:
        verdict_codes(sequences, states)
    except InputError as error:
        raise InputError(f"{error} The model's coordinate 'state' names its states.") from error
