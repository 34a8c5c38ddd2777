"""`HiddenMarkov`: a PyMC distribution over sequences, with the states summed out."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import (
    Distribution,
    SymbolicRandomVariable,
    _support_point,
    support_point,
)
from pymc.distributions.shape_utils import (
    _change_dist_size,
    change_dist_size,
    convert_dims,
    to_tuple,
)
from pymc.logprob.abstract import _logprob
from pymc.util import check_dist_not_registered

from rarecast.models.errors import InputError
from rarecast.models.frames import numbers, refuse
from rarecast.models.hmm.data.observations import verdict_codes
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.graph.emitters import AnyEmission, OwnEmission, Random, known_shape
from rarecast.models.hmm.graph.observed import Grid, as_data
from rarecast.models.hmm.graph.observed import check_padding as check_padding
from rarecast.models.hmm.kernel.op import step_log_likelihood
from rarecast.models.hmm.maths import Tensor

# For each family whose mean an exposure can scale: the exposure and its parameters, to the result.
_EXPOSED = {
    pm.Poisson: lambda size, mean: pm.Poisson.dist(mean * size),
    pm.NegativeBinomial: lambda size, n, p: pm.NegativeBinomial.dist(n * (1 - p) / p * size, n),
    pm.Exponential: lambda size, scale: pm.Exponential.dist(scale=scale * size),
    pm.Gamma: lambda size, shape, scale: pm.Gamma.dist(shape, 1 / (scale * size)),
    pm.Weibull: lambda size, shape, scale: pm.Weibull.dist(shape, scale * size),
    pm.LogNormal: lambda size, mu, sigma: pm.LogNormal.dist(mu + pt.log(size), sigma),
}


class HiddenMarkovRV(SymbolicRandomVariable):  # type: ignore[misc]
    """The random variable behind `HiddenMarkov`."""

    _print_name = ("HiddenMarkov", "\\operatorname{HiddenMarkov}")
    emitter: OwnEmission | AnyEmission

    @classmethod
    def build(
        cls, emitter: OwnEmission | AnyEmission, inputs: Sequence[Tensor], dtype: str | None = None
    ) -> Tensor:
        """A variable whose inner graph is the forward draw."""
        rng = pt.random.shared_rng(seed=None)
        inner = [variable.type() for variable in (*inputs, rng)]
        random = Random(inner[-1])
        draw = emitter.draw(random, inner[:-1])
        draw = draw.astype(dtype or draw.dtype)

        def core(name: str, ndim: int) -> str:
            return f"({','.join(f'{name}_{axis}' for axis in range(ndim))})"

        cores = ",".join(core(f"p{i}", variable.ndim) for i, variable in enumerate(inputs))
        signature = f"{cores},[rng]->[rng],{core('t', draw.ndim - emitter.batched)}"
        op = cls(inputs=inner, outputs=[random.rng, draw], extended_signature=signature)
        op.emitter = emitter
        return op(*inputs, rng)


class HiddenMarkov(Distribution):  # type: ignore[misc]
    """Sequences that a hidden Markov chain emits.

    The axes are (entity, step), or (step,) for one series, and then those of a multivariate value.
    NaN marks a missing value, and pads a short sequence: nothing is imputed. The log-density has a
    term for each step, which is that of its value given the entity's earlier values.

    Parameters
    ----------
    initial : (state,)
        The probability of each state at the first step.
    transition : (state, state)
        Rows are "from" and sum to one. With leading axes (step,) or (entity, step), each matrix
        leads into its own step.
    emission
        Any `.dist()` whose last batch axis is the state, and which broadcasts against
        (entity, step, state).
    observed : array, pm.Data or Sequences
        `Sequences` are laid out as (entity, step), each entity from its own first row, and in the
        order of the model's coordinate if it has one. Their known states are named by the
        coordinate "state", and their exposure scales the emission's mean.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     rate = pm.Exponential("rate", 0.1, shape=2)
    ...     transition = pm.Dirichlet("transition", [[9, 1], [1, 9]])
    ...     emission = pm.Poisson.dist(rate)
    ...     counts = HiddenMarkov("counts", [0.5, 0.5], transition, emission, observed=[3, 2, 19])
    """

    rv_type = HiddenMarkovRV

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Any:
        """Register the variable, keeping its missing values from PyMC's imputation."""
        model, grid = pm.modelcontext(None), None
        kwargs |= dict(zip(("initial", "transition", "emission"), args, strict=False))
        if isinstance(observed, Sequences):
            n_axes = _support_axes(kwargs.get("emission"))
            grid, kwargs["dims"], observed = _laid_out(observed, kwargs.get("dims"), n_axes)
            if grid.sequences.columns.exposure is not None:
                kwargs["emission"] = _exposed(kwargs["emission"], grid, observed.ndim - n_axes)
        if isinstance(observed, pt.TensorVariable):
            kwargs.setdefault("dtype", observed.dtype if "float" in observed.dtype else None)
        elif observed is not None:
            observed = np.ma.asarray(observed, float).filled(np.nan)
            if np.isnan(observed).any():
                _refuse_partly_missing(observed, kwargs.get("emission"))
                observed, kwargs["dtype"] = pt.constant(observed), "float64"
        if observed is not None:
            _check_dims(name, observed, convert_dims(kwargs.get("dims")) or (), kwargs)
            static = not isinstance(observed, pt.TensorVariable) or None not in observed.type.shape
            kwargs.setdefault(
                "shape", known_shape(pt.as_tensor(observed)) if static else tuple(observed.shape)
            )
        variable = super().__new__(cls, name, observed=observed, **kwargs)
        if isinstance(emitter := variable.owner.op.emitter, AnyEmission):
            labels = model.coords.get("state") or ()
            states = (
                tuple(map(str, labels)) if len(labels) == len(emitter.states) else emitter.states
            )
            variable.owner.op.emitter = replace(emitter, states=states, grid=grid)
            if grid is not None:
                _check_verdicts(grid.sequences, states)
        return variable

    @classmethod
    def dist(
        cls,
        initial: Any,
        transition: Any,
        emission: Any,
        *,
        shape: Any = None,
        dtype: str | None = None,
    ) -> Tensor:
        """The distribution, outside a model. `shape` is (step,) or (entity, step)."""
        initial, transition = (pt.as_tensor(x).astype("float64") for x in (initial, transition))
        if isinstance(emission, tuple) and isinstance(emission[0], OwnEmission):
            return HiddenMarkovRV.build(emission[0], [initial, transition, *emission[1:]])
        n_axes = _support_axes(emission)
        check_dist_not_registered(emission)
        size = known_shape(emission)[: emission.ndim - n_axes]
        given = tuple(emission.shape)[: len(size) - 1] if shape is None else to_tuple(shape)
        given = given if shape is None else given[: len(given) - n_axes]
        steps = known_shape(pt.empty(given)) if given else ()
        n_states = _check_shapes(known_shape(initial), known_shape(transition), size, steps)
        resized = change_dist_size(emission, (*given, n_states))
        emitter = AnyEmission(steps, tuple(map(str, range(n_states))))
        return HiddenMarkovRV.build(emitter, [initial, transition, resized], dtype)


def _support_axes(emission: Any) -> int:
    n_axes = getattr(getattr(getattr(emission, "owner", None), "op", None), "ndim_supp", None)
    if n_axes is None or emission.ndim <= n_axes:
        raise InputError(
            "emission must be a .dist() with the states on its last axis, such as "
            "pm.Poisson.dist([2.0, 9.0]). A multivariate one has them before its own axis."
        )
    return int(n_axes)


def _check_shapes(*shapes: tuple[Any, ...]) -> int:
    """Name any shape that does not suit the others, and return the number of states."""
    initial, transition, emission, steps = shapes
    counts = {*initial[-1:], *transition[-2:], emission[-1]} - {None}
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


_BY_ENTITY = " For one for each entity, add an axis for the steps, as in x[:, None]."


def _check_dims(name: str, observed: Tensor, dims: Sequence[str], given: dict[str, Any]) -> None:
    """Refuse dims of other lengths than the data's, and an axis of entities in the steps' place."""
    model = pm.modelcontext(None)
    for dim, length in zip(dims, known_shape(pt.as_tensor(observed)), strict=False):
        if (labels := model.coords.get(dim)) is not None and length not in (None, len(labels)):
            raise InputError(f"{name!r} has {length} entries along {dim!r}, not {len(labels)}.")
    own = model.named_vars_to_dims.get(getattr(given.get("transition"), "name", None), ())
    if len(own) == 3 and len(dims) > 1 and own[0] == dims[0] is not None:
        raise InputError(f"transition has dims {own}, whose first must be the step.{_BY_ENTITY}")


def _refuse_partly_missing(observed: Tensor, emission: Any) -> None:
    axes = tuple(range(observed.ndim - _support_axes(emission), observed.ndim))
    if (np.isnan(observed).any(axes) != np.isnan(observed).all(axes)).any():
        raise InputError("A multivariate value is partly missing. Fill it in, or blank all of it.")


def _laid_out(sequences: Sequences, dims: Any, n_axes: int) -> tuple[Grid, Any, Tensor]:
    """The grid, dims and values of some sequences. Dims that the model lacks are added, labelled."""
    model, grid, columns = pm.modelcontext(None), Grid.of(sequences), sequences.columns
    if (len(columns.value) > 1) != n_axes:
        raise InputError(
            f"The sequences have {len(columns.value)} value columns, so the emission must be "
            f"{'univariate' if n_axes else 'multivariate, such as pm.MvNormal'}."
        )
    values, dims = grid.values(), convert_dims(dims)
    values = values if n_axes else values[..., 0]
    if dims is None:
        own = ", ".join(columns.entity)
        entity = "entity" if "entity" in model.coords and own not in model.coords else own
        dims = [entity or "entity", columns.time or "step", "column"][: values.ndim]
        for axis, length in enumerate(values.shape):  # a name that is taken for something else
            labels = model.coords.get(dims[axis])
            if dims[axis] in model.named_vars or (axis and labels and len(labels) != length):
                dims[axis] = None
    one_series = len(dims) == values.ndim - 1 and grid.shape[0] == 1
    if not one_series and (labels := model.coords.get(dims[0])) is not None:
        grid = grid.in_order_of(dims[0], labels)
        values = values[np.argsort(grid.position)]
    for dim, labels in zip(dims, [*grid.coords(), columns.value][one_series:], strict=False):
        if dim is not None and dim not in model.coords:
            model.add_coord(dim, labels)
    return grid, tuple(dims), values[0] if one_series else values


def _exposed(emission: Tensor, grid: Grid, ndim: int) -> Tensor:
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


def _check_verdicts(sequences: Sequences, states: tuple[str, ...]) -> None:
    try:
        verdict_codes(sequences, states)
    except InputError as error:
        raise InputError(f"{error} The model's coordinate 'state' names its states.") from error


@_logprob.register(HiddenMarkovRV)  # type: ignore[untyped-decorator]
def _hidden_markov_logp(
    op: HiddenMarkovRV, values: Sequence[Tensor], *inputs: Tensor, **_: object
) -> Tensor:
    chain = op.emitter.chain(values[0], inputs[:-1])
    start = check_parameters(
        chain.inputs.start,
        *(pt.all(p >= 0) & pt.all(abs(p.sum(axis=-1) - 1) < 1e-5) for p in inputs[:2]),
        *chain.conditions,
        msg="initial and each row of transition sum to 1, and the emission's parameters are valid",
    )
    return step_log_likelihood(chain.inputs._replace(start=start), chain.shape)


@_support_point.register(HiddenMarkovRV)  # type: ignore[untyped-decorator]
def _hidden_markov_support_point(op: HiddenMarkovRV, variable: Tensor, *inputs: Tensor) -> Tensor:
    return support_point(inputs[2]).take(0, axis=1 + op.emitter.batched)


@_change_dist_size.register(HiddenMarkovRV)  # type: ignore[untyped-decorator]
def _resize(op: HiddenMarkovRV, variable: Tensor, new_size: Any, expand: bool = False) -> Tensor:
    if not isinstance(op.emitter, AnyEmission):
        raise NotImplementedError("An HMM's variable has the shape of its sequences.")
    kept = tuple(variable.shape)[0 if expand else op.emitter.batched :]
    initial, transition, emission = variable.owner.inputs[:3]
    return HiddenMarkov.dist(
        initial, transition, emission, shape=(*new_size, *kept), dtype=variable.dtype
    )
