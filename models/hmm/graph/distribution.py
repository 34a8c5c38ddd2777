"""`HiddenMarkov`: a PyMC distribution over sequences, with the states summed out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import (
    Distribution,
    SymbolicRandomVariable,
    _support_point,
    support_point,
)
from pymc.distributions.shape_utils import _change_dist_size, change_dist_size, to_tuple
from pymc.logprob.abstract import _logprob
from pymc.util import check_dist_not_registered

from rarecast.models.errors import InputError
from rarecast.models.frames import numbers
from rarecast.models.hmm.data.events import check_total, spans
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.graph.emitters import AnyEmission, Emitter, OwnEmission, Random
from rarecast.models.hmm.kernel.op import log_likelihood
from rarecast.models.hmm.maths import Tensor


class HiddenMarkovRV(SymbolicRandomVariable):  # type: ignore[misc]
    """The random variable behind `HiddenMarkov`."""

    _print_name = ("HiddenMarkov", "\\operatorname{HiddenMarkov}")
    emitter: Emitter
    sequences: Sequences | None = None

    @classmethod
    def build(cls, emitter: Emitter, inputs: Sequence[Tensor], dtype: str | None = None) -> Tensor:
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

    The last axis is time, and a first axis runs over independent entities, each of which has one
    log-density. NaN marks a missing value, and pads a short sequence: nothing is imputed.

    Parameters
    ----------
    initial : (state,)
        The probability of each state at the first step.
    transition : (state, state)
        Rows are "from" and sum to one. With leading axes (step,) or (entity, step), each matrix
        leads into its own step.
    emission
        Any univariate `.dist()` whose last axis is the state, and which broadcasts against
        (entity, step, state).
    observed : array or Sequences
        `Sequences` are laid out as (entity, step), each entity from its own first row.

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
        sequences = observed if isinstance(observed, Sequences) else None
        if observed is not None and not isinstance(observed, pt.TensorVariable):
            values = (
                _padded(observed) if sequences else np.ma.asarray(observed, float).filled(np.nan)
            )
            observed = pt.constant(values)
            if np.isnan(values).any():
                kwargs["dtype"] = "float64"
            else:
                observed = values
            if kwargs.get("dims") is None:
                kwargs.setdefault("shape", values.shape)
        variable = super().__new__(cls, name, *args, observed=observed, **kwargs)
        variable.owner.op.sequences = sequences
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
        op = getattr(getattr(emission, "owner", None), "op", None)
        if getattr(op, "ndim_supp", None) != 0 or emission.ndim == 0:
            raise InputError(
                "emission must be a univariate .dist() with the states on its last axis, "
                "such as pm.Poisson.dist([2.0, 9.0])."
            )
        check_dist_not_registered(emission)
        n_states = emission.type.shape[-1] or emission.shape[-1]
        counts = {*initial.type.shape, *transition.type.shape[-2:], emission.type.shape[-1]} - {
            None
        }
        if initial.ndim != 1 or transition.ndim < 2 or len(counts) > 1:
            raise InputError(
                f"initial {initial.type.shape}, transition {transition.type.shape} and emission "
                f"{emission.type.shape} must have shapes (K,), (..., K, K) and (..., K)."
            )
        if shape is not None:
            emission = change_dist_size(emission, (*to_tuple(shape), n_states))
        if emission.ndim not in (2, 3):
            raise InputError("Give shape, dims or observed as (step,) or (entity, step).")
        emitter = AnyEmission(batched=emission.ndim == 3)
        return HiddenMarkovRV.build(emitter, [initial, transition, emission], dtype)


def _padded(sequences: Sequences) -> Any:
    if len(sequences.columns.value) > 1:
        raise InputError("HiddenMarkov observes one value column. For several, use HMM.")
    first, last = spans(sequences.entity_index, sequences.step, len(sequences.entities))
    check_padding(last - first + 1, len(sequences))
    values = np.full((len(first), (last - first).max() + 1), np.nan)
    elapsed = sequences.step - first[sequences.entity_index]
    values[sequences.entity_index, elapsed] = numbers(sequences.frame, sequences.columns.value[0])
    return values


def check_padding(lengths: Any, n_rows: int) -> None:
    """Refuse an (entity, step) array that one long sequence would blow up."""
    check_total(
        np.full(len(lengths), lengths.max()), n_rows, "Padded to its longest entity, the data"
    )


@_logprob.register(HiddenMarkovRV)  # type: ignore[untyped-decorator]
def _hidden_markov_logp(
    op: HiddenMarkovRV, values: Sequence[Tensor], *inputs: Tensor, **_: Any
) -> Tensor:
    initial, transition = inputs[:2]
    logp = log_likelihood(*op.emitter.chain(values[0], inputs[:-1]))
    return check_parameters(
        logp if op.emitter.batched else logp[0],
        *(
            pt.all(law >= 0) & pt.all(abs(law.sum(axis=-1) - 1) < 1e-5)
            for law in (initial, transition)
        ),
        msg="initial and each row of transition are probabilities that sum to 1",
    )


@_support_point.register(HiddenMarkovRV)  # type: ignore[untyped-decorator]
def _hidden_markov_support_point(op: HiddenMarkovRV, variable: Tensor, *inputs: Tensor) -> Tensor:
    return support_point(inputs[2])[..., 0]


@_change_dist_size.register(HiddenMarkovRV)  # type: ignore[untyped-decorator]
def _resize(op: HiddenMarkovRV, variable: Tensor, new_size: Any, expand: bool = False) -> Tensor:
    if not isinstance(op.emitter, AnyEmission):
        raise NotImplementedError("An HMM's variable has the shape of its sequences.")
    kept = tuple(variable.shape) if expand else (variable.shape[-1],)
    return HiddenMarkov.dist(
        *variable.owner.inputs[:3], shape=(*new_size, *kept), dtype=variable.dtype
    )
