"""The hidden Markov model, written in PyMC.

For an entity with level u, and a row t with covariates z and w:

    state[1]              ~ Categorical(initial)
    state[t] | state[t-1] ~ Categorical(softmax(log transition[state[t-1]] + w[t] transition_slope))
    u                     ~ Normal(0, level_sd), on a grid
    link(E value[t])      = link(mean[state[t]]) + u + z[t] slope + log exposure[t]

The states and the level are summed out by `HiddenMarkov`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from rarecast.models.hmm.graph.distribution import HiddenMarkov, check_padding
from rarecast.models.hmm.graph.emitters import OwnEmission
from rarecast.models.hmm.graph.ordered import Standardised, ordered
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import IDENTITY, LOG, LOGIT, Tensor
from rarecast.models.hmm.priors import prior_coords, prior_dims, sized
from rarecast.models.hmm.specification import Specification


def declare(likelihood: Likelihood, priors: Mapping[str, Any]) -> pm.Model:
    """The whole model."""
    spec = likelihood.spec
    check_padding(likelihood.lengths, len(likelihood.rows))
    emission = OwnEmission(likelihood, tuple(spec.dims))
    observed = emission.observed()
    with declare_parameters(spec, priors) as model:
        dims = ("entity", "step", "column")[: observed.ndim]
        model.add_coords({dim: range(n) for dim, n in zip(dims, observed.shape, strict=True)})
        initial, transition, *others = (model[name] for name in spec.dims)
        HiddenMarkov(
            spec.observed_name,
            initial,
            transition,
            (emission, *others),
            observed=observed,
            dims=dims,
        )
    return model


def declare_parameters(spec: Specification, priors: Mapping[str, Any]) -> pm.Model:
    """The model without its data."""
    dims, coords = prior_dims(spec), prior_coords(spec)
    used = {dim for name in (*priors, *spec.dims) for dim in dims[name]}
    with pm.Model(coords={dim: coords[dim] for dim in coords if dim in used}, model=None) as model:
        scales = _scales(spec)
        for name, prior in priors.items():
            shape, scale = tuple(len(coords[dim]) for dim in dims[name]), scales.get(name)
            variable = (
                ordered(prior, shape[0], scale) if scale and scale.sign else sized(prior, shape)
            )
            transform = {} if scale is None else {"default_transform": scale}
            model.register_rv(variable, name, dims=dims[name] or None, **transform)
        if "transition" not in priors:
            initial, transition = _pinned_chain(spec, model)
            if "initial" not in priors:
                pm.Deterministic("initial", initial, dims="state")
            pm.Deterministic("transition", transition, dims=("state", "next_state"))
    return model


def _scales(spec: Specification) -> dict[str, Standardised]:
    """Where each parameter lives, whatever its prior, in units that suit a sampler."""
    sign = 0 if len(spec.states) == 1 else 1 if spec.order == "increasing" else -1
    probability, spreads = Standardised(LOGIT, 0, 1), [term.spread for term in spec.covariates]
    move_spreads = np.array([[term.spread] for term in spec.transition_covariates])
    scales = {
        "entry": probability,
        "exit": probability,
        "level_sd": Standardised(LOG, np.log(spec.emissions[0].spread), 1),
        "transition_slope": Standardised(IDENTITY, 0, 1 / move_spreads),
    }
    for position, emission in enumerate(spec.emissions):
        own = {
            "mean": Standardised(
                emission.link, emission.centre, emission.spread, 0 if position else sign
            ),
            "sd": Standardised(LOG, np.log(emission.spread), 1),
            "shape": Standardised(LOG, 0, 1),
            "idle": probability,
            "slope": Standardised(IDENTITY, 0, emission.spread / np.array(spreads)),
        }
        scales |= {spec.name(name, position): scale for name, scale in own.items()}
    return scales


def _pinned_chain(spec: Specification, model: pm.Model) -> tuple[Tensor, Tensor]:
    """`initial` and `transition` where the last state's prevalence or duration is given.

    Every common state enters the rare one with the same probability, so in the long run
    prevalence / (1 - prevalence) = entry / exit, and duration = 1 / exit.
    """
    if len(spec.states) == 1:
        return pt.ones(1), pt.ones((1, 1))
    learned, one = model.named_vars, pt.ones(1)
    prevalence = spec.prevalence or 0.0
    leaving = learned["exit"] if spec.duration is None else np.float64(1 / spec.duration)
    entry = learned.get("entry", leaving * prevalence / (1 - prevalence))
    common = learned.get("common_transition", one[None])
    entering = pt.concatenate([common * (1 - entry), pt.ones_like(common[:, :1]) * entry], axis=1)
    rare = pt.concatenate([learned.get("exit_shares", one) * leaving, one - leaving])
    initial = pt.concatenate(
        [learned.get("common_initial", one) * (1 - prevalence), one * prevalence]
    )
    return initial, pt.concatenate([entering, rare[None]])
