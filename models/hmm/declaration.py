"""The hidden Markov model, written in PyMC.

For an entity with level u, and a row t with covariates z and w:

    state[1]              ~ Categorical(initial)
    state[t] | state[t-1] ~ Categorical(softmax(log transition[state[t-1]] + w[t] transition_slope))
    u                     ~ Normal(0, level_sd), on a grid
    link(E value[t])      = link(mean[state[t]]) + u + z[t] slope + log exposure[t]

Each term of the model adds columns to z or w. The lags of the value are such columns too.
The states and the level are summed out by `HiddenMarkov`.
"""

from collections.abc import Mapping

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from rarecast.models.errors import InputError, choose
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.graph.built_in import observe
from rarecast.models.hmm.graph.ordered import Scaled, ordered
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import Tensor
from rarecast.models.hmm.priors import Standardised
from rarecast.models.hmm.specification import Specification


def declare(likelihood: Likelihood, priors: Mapping[str, Tensor], sequences: Sequences) -> pm.Model:
    """The whole model."""
    with declare_parameters(likelihood.spec, priors) as model:
        observe(likelihood, sequences)
    return model


def declare_parameters(spec: Specification, priors: Mapping[str, Tensor]) -> pm.Model:
    """The model without its data."""
    with pm.Model(coords=spec.coords, model=None) as model:
        for name, default in spec.priors.items():
            prior, shape, scale = priors[name], spec.shape(default.dims), default.transform
            variable = change_dist_size(prior, shape[: len(shape) - prior.owner.op.ndim_supp])
            transform = pm.distributions.transforms.simplex
            if isinstance(scale, Standardised):
                transform = Scaled(scale)
                variable = ordered(prior, shape[0], scale) if scale.sign else variable
            model.register_rv(
                variable, name, dims=default.dims or None, default_transform=transform
            )
        for name, value in spec.pinned(pt, dict(model.named_vars)).items():
            pm.Deterministic(name, value, dims=spec.dims[name])
    return model


def check_prior(spec: Specification, name: str, prior: Tensor) -> None:
    """Refuse a user's prior unless it is an unnamed distribution that fits its parameter."""
    default = spec.priors[choose("prior", name, spec.priors)]
    vector, shape = default.family == "Dirichlet", spec.shape(default.dims)
    ndim_supp = getattr(getattr(getattr(prior, "owner", None), "op", None), "ndim_supp", None)
    if ndim_supp != vector or prior.name is not None:
        example = "pm.Dirichlet.dist([8, 2])" if vector else "pm.Gamma.dist(2, 1)"
        raise InputError(f"The prior for {name!r} must be a PyMC .dist(), such as {example}.")
    pairs = zip(prior.type.shape[::-1], shape[::-1], strict=False)
    if prior.ndim > len(shape) or any(n not in (None, 1, wanted) for n, wanted in pairs):
        hint = " Take it out of `shared` to give each state its own." * (name in spec.shared)
        raise InputError(f"The prior for {name!r} has shape {prior.type.shape}, not {shape}.{hint}")
