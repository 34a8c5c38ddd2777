"""`HiddenMarkov`: a PyMC distribution over sequences, with the states summed out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast  # noqa: TID251 (keywords that are passed on to PyMC)

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.distributions.shape_utils import (
    _change_dist_size,
    change_dist_size,
    convert_dims,
    to_tuple,
)
from pymc.logprob.abstract import _logprob
from pymc.util import check_dist_not_registered

from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.graph import arguments
from rarecast.models.hmm.graph.emitters import AnyEmission, OwnEmission, Random, known_shape
from rarecast.models.hmm.kernel.op import step_log_likelihood
from rarecast.models.hmm.maths import Tensor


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


class HiddenMarkov(pm.Distribution):  # type: ignore[misc]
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

    def __new__(
        cls, name: str, *args: Tensor, observed: Sequences | Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        """Register the variable, keeping its missing values from PyMC's imputation."""
        model, grid = pm.modelcontext(None), None
        kwargs |= dict(zip(("initial", "transition", "emission"), args, strict=False))
        transition, emission, dims = map(kwargs.get, ("transition", "emission", "dims"))
        if isinstance(observed, Sequences):
            n_axes, n_given = arguments.support_axes(emission), len(to_tuple(kwargs.get("shape")))
            leading = (
                kwargs["emission"].ndim - n_axes - 1,
                pt.as_tensor(transition).ndim - 2,
                n_given,
            )
            grid, dims, observed = arguments.laid_out(observed, dims, n_axes, max(leading) > 1)
            if grid.sequences.columns.exposure is not None:
                kwargs["emission"] = arguments.exposed(emission, grid, observed.ndim - n_axes)
        if isinstance(observed, pt.TensorVariable):
            kwargs.setdefault("dtype", observed.dtype if "float" in observed.dtype else None)
        elif observed is not None:
            observed = np.ma.asarray(observed, float).filled(np.nan)
            if np.isnan(observed).any():
                arguments.refuse_partly_missing(observed, emission)
                observed, kwargs["dtype"] = pt.constant(observed), "float64"
        if observed is not None:
            data = pt.as_tensor(observed)
            arguments.check_dims(name, data, convert_dims(dims) or (), transition)
            static = None not in data.type.shape
            kwargs.setdefault("shape", data.type.shape if static else tuple(data.shape))
        variable = super().__new__(cls, name, observed=observed, **kwargs | {"dims": dims})
        if isinstance(emitter := variable.owner.op.emitter, AnyEmission):
            labels = tuple(map(str, model.coords.get("state") or ()))
            states = labels if len(labels) == len(emitter.states) else emitter.states
            variable.owner.op.emitter = replace(emitter, states=states, grid=grid)
            if grid is not None:
                arguments.check_verdicts(grid.sequences, states)
        return variable

    @classmethod
    def dist(
        cls,
        initial: Tensor,
        transition: Tensor,
        emission: Tensor,
        *,
        shape: Sequence[int | Tensor] | None = None,
        dtype: str | None = None,
    ) -> Tensor:
        """The distribution, outside a model. `shape` is (step,) or (entity, step)."""
        initial, transition = (pt.as_tensor(x).astype("float64") for x in (initial, transition))
        if isinstance(emission, tuple) and isinstance(emission[0], OwnEmission):
            return HiddenMarkovRV.build(emission[0], [initial, transition, *emission[1:]])
        n_axes = arguments.support_axes(emission)
        check_dist_not_registered(emission)
        size = known_shape(emission)[: emission.ndim - n_axes]
        given = tuple(emission.shape)[: len(size) - 1] if shape is None else to_tuple(shape)
        given = given if shape is None else given[: len(given) - n_axes]
        steps = known_shape(pt.empty(given)) if given else ()
        chain = known_shape(initial), known_shape(transition)
        n_states = arguments.check_shapes(*chain, size, steps)
        resized = change_dist_size(emission, (*given, n_states))
        emitter = AnyEmission(cast("tuple[int, ...]", steps), tuple(map(str, range(n_states))))
        return HiddenMarkovRV.build(emitter, [initial, transition, resized], dtype)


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
def _resize(
    op: HiddenMarkovRV, variable: Tensor, new_size: Sequence[Tensor], expand: bool = False
) -> Tensor:
    if not isinstance(op.emitter, AnyEmission):
        raise NotImplementedError("An HMM's variable has the shape of its sequences.")
    kept = tuple(variable.shape)[0 if expand else op.emitter.batched :]
    return HiddenMarkov.dist(
        *variable.owner.inputs[:3], shape=(*new_size, *kept), dtype=variable.dtype
    )
