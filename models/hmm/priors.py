"""An HMM's priors by parameter name: the defaults, and a user's in their place."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size

from rarecast.models.errors import InputError, choose
from rarecast.models.hmm.specification import Specification

_STAYING = 4.0  # prior count of staying in a state, against one for each move


def default_priors(spec: Specification, width: float = 1.0) -> dict[str, Any]:
    """Weak priors on the data's own scale. `width` multiplies their spread."""
    priors = _chain_priors(spec, width)
    for position, emission in enumerate(spec.emissions):
        own = emission.priors(pm, width)
        if spec.covariates:
            spreads = np.array([term.spread for term in spec.covariates])
            own["slope"] = pm.Normal.dist(0, width * emission.spread / spreads)
        priors |= {spec.name(name, position): prior for name, prior in own.items()}
    if spec.level_points > 1:
        priors["level_sd"] = pm.LogNormal.dist(np.log(0.7 * spec.emissions[0].spread), width)
    if spec.transition_covariates:
        spreads = np.array([[term.spread] for term in spec.transition_covariates])
        priors["transition_slope"] = pm.Normal.dist(0, 2 * width / spreads)
    return priors


def _chain_priors(spec: Specification, width: float) -> dict[str, Any]:
    def dirichlet(counts: Any) -> Any:
        return pm.Dirichlet.dist(counts / width)

    def sticky(n_states: int) -> Any:
        return dirichlet(1 + (_STAYING - 1) * np.eye(n_states))

    n_states = len(spec.states)
    if n_states == 1:
        return {}
    if spec.prevalence is None and spec.duration is None:
        return {"initial": dirichlet(np.ones(n_states)), "transition": sticky(n_states)}
    priors = {}
    if spec.prevalence is None:
        priors["initial"] = dirichlet(np.ones(n_states))
        priors["entry"] = pm.Beta.dist(1 / width, _STAYING / width)
    if spec.duration is None:
        priors["exit"] = pm.Beta.dist(1 / width, _STAYING / width)
    if n_states > 2:
        priors["common_transition"] = sticky(n_states - 1)
        priors["exit_shares"] = dirichlet(np.ones(n_states - 1))
        if spec.prevalence is not None:
            priors["common_initial"] = dirichlet(np.ones(n_states - 1))
    return priors


def prior_dims(spec: Specification) -> dict[str, tuple[str, ...]]:
    """The dims of every variable that may have a prior."""
    common = ("common_state",)
    pinned = {"entry": (), "exit": (), "exit_shares": common, "common_initial": common}
    return {**spec.dims, **pinned, "common_transition": (*common, "next_common_state")}


def prior_coords(spec: Specification) -> dict[str, list[str]]:
    """The labels along those dims. The common states are all but the last."""
    common = list(spec.states[:-1])
    return spec.coords | {"common_state": common, "next_common_state": common}


def resolve_priors(spec: Specification, given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults, with the user's checked and put in their place."""
    priors, dims, coords = default_priors(spec), prior_dims(spec), prior_coords(spec)
    for name, prior in given.items():
        default = priors[choose("prior", name, priors)]
        ndim_supp = getattr(getattr(getattr(prior, "owner", None), "op", None), "ndim_supp", None)
        if ndim_supp != default.owner.op.ndim_supp or prior.name is not None:
            example = (
                "pm.Dirichlet.dist([8, 2])" if default.owner.op.ndim_supp else "pm.Gamma.dist(2, 1)"
            )
            raise InputError(f"The prior for {name!r} must be a PyMC .dist(), such as {example}.")
        shape = tuple(len(coords[dim]) for dim in dims[name])
        pairs = zip(prior.type.shape[::-1], shape[::-1], strict=False)
        if prior.ndim > len(shape) or any(n not in (None, 1, wanted) for n, wanted in pairs):
            hint = (
                " Take it out of `shared` to give each state its own."
                if name in spec.shared
                else ""
            )
            raise InputError(
                f"The prior for {name!r} has shape {prior.type.shape}, not {shape}.{hint}"
            )
        priors[name] = prior
    return priors


def sized(prior: Any, shape: tuple[int, ...]) -> Any:
    """A fresh copy of a prior, spread over `shape`."""
    return change_dist_size(prior, shape[: len(shape) - prior.owner.op.ndim_supp])
