"""The tracking model in PyMC. `chain` describes it in words."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import logodds

from rarecast.models.errors import InputError, choose
from rarecast.models.hmm.graph.distribution import HiddenMarkov
from rarecast.models.hmm.maths import Tensor
from rarecast.models.hmm.tracking.chain import FAR, PARAMETERS, SLOPE
from rarecast.models.hmm.tracking.density import default_priors, derived, with_pinned
from rarecast.models.hmm.tracking.records import EVENT_SIZES, EVENTS, Records
from rarecast.models.hmm.tracking.specification import TrackingSpecification
from rarecast.models.hmm.tracking.verdicts import Verdicts, weight_names

# For the usual state, then the rises, then the falls.
_SIZE = np.array([1.0, *EVENT_SIZES, *EVENT_SIZES])
_SIGN = np.repeat([0, 1, -1], [1, len(EVENT_SIZES), len(EVENT_SIZES)])


def resolve_priors(
    spec: TrackingSpecification,
    verdicts: Verdicts | None,
    given: Mapping[str, Tensor],
    width: float = 1.0,
) -> dict[str, Tensor]:
    """The default priors, `width` times as wide, with the user's checked and put in their place."""
    priors = {
        name: pm.LogitNormal.dist(centre, width * sd)
        for name, (centre, sd) in default_priors(spec).items()
    }
    if verdicts is not None:
        priors["weight"] = pm.Normal.dist(0, width * verdicts.prior_sd)
    for name, prior in given.items():
        choose("prior", name, priors)
        op = getattr(getattr(prior, "owner", None), "op", None)
        fits = (), priors[name].type.shape
        if getattr(op, "ndim_supp", None) != 0 or prior.name or prior.type.shape not in fits:
            raise InputError(
                f"The prior for {name!r} must be a PyMC .dist() of shape {fits[1]}, such as "
                "pm.Gamma.dist(2, 1)."
            )
    return priors | dict(given)


def declare(
    spec: TrackingSpecification,
    forecasts: Records,
    verdicts: Verdicts | None,
    priors: Mapping[str, Tensor],
) -> pm.Model:
    """The entities lie end to end in one sequence, and the chain starts afresh at each."""
    row = {name: forecasts[name].copy() for name in forecasts.dtype.names or ()}
    with pm.Model(coords={"row": range(len(forecasts))}) as model:
        learned = {
            name: model.register_rv(
                change_dist_size(priors[name], ()), name, default_transform=logodds
            )
            for name in default_priors(spec)
        }
        for name, value in derived(spec, learned).items():
            pm.Deterministic(name, value)
        named = with_pinned(spec, learned)
        weight, duration, event_share = (named[name] for name in PARAMETERS[:3])

        # Each entity's own variance is shrunk towards the pooled one.
        own, pooled = row["own_variance"], row["pooled_variance"]
        shrunk = (row["own_weight"] * own + weight * pooled) / (row["own_weight"] + weight)
        floored = pt.maximum(shrunk, row["least_variance"])
        sd = pt.sqrt(floored * row["inflation"] + row["added_variance"])

        # The state is kept, or else drawn afresh from the long-run shares.
        odds = spec.prevalence / event_share / (2 if spec.direction == "both" else 1)
        long_run = ((_SIGN == 0) + (_SIGN != 0) * 2 * odds / EVENTS) / (1 + 2 * odds)
        begins = np.isinf(row["elapsed"])
        keep = (~begins * (1 - 1 / duration) ** pt.where(begins, 1, row["elapsed"]))[:, None, None]
        transition = keep * np.eye(1 + EVENTS) + (1 - keep) * long_run

        striking = (_SIGN != 0) * event_share * (1 - spec.pinned.quiet)
        emission = pm.CustomDist.dist(
            row["centre"][:, None],
            sd[:, None],
            row["zero_share"][:, None],
            pt.as_tensor(striking),
            logp=_log_density,
            dist=_draw,
        )
        initial = pt.specify_shape(long_run, 1 + EVENTS)
        HiddenMarkov("value", initial, transition, emission, observed=row["value"], dims="row")

        if verdicts is not None:
            model.add_coords({"feature": weight_names(spec), "judged": range(len(verdicts.offset))})
            prior = change_dist_size(priors["weight"], verdicts.prior_sd.shape)
            weights = model.register_rv(prior, "weight", dims="feature")
            log_odds = verdicts.offset + pt.dot(verdicts.design, weights)
            pm.Bernoulli("verdict", logit_p=log_odds, observed=verdicts.is_event, dims="judged")
    return model


def _log_density(
    value: Tensor, centre: Tensor, sd: Tensor, zero_share: Tensor, striking: Tensor
) -> Tensor:
    """(row, state). A share `striking` of a state's rows are log-logistic, and the rest usual."""
    apart = zero_share > 0
    logit = pt.special.logit(pt.where(apart, zero_share, 0.5))

    # Values other than zero are mapped to the z's above the zeros' threshold.
    z = (value - centre) / sd
    floored = pt.maximum(z, -FAR)
    log_derivative = pt.where(apart, -pt.softplus(logit - pt.softplus(logit) - SLOPE * floored), 0)
    z = pt.where(apart, floored + (pt.softplus(logit) - log_derivative) / SLOPE, z)
    tail = pt.exp(-SLOPE * pt.minimum(abs(z), FAR))
    ratio = pt.maximum(_SIGN * z, 0) / _SIZE
    event, usual = 3 * ratio**2 / (_SIZE * (1 + ratio**3) ** 2), SLOPE * tail / (1 + tail) ** 2
    of_value = pt.log(striking * event + (1 - striking) * usual) + log_derivative - pt.log(sd)

    odds = (pt.maximum(_SIGN * logit / SLOPE, 0) / _SIZE) ** 3
    below = pt.where(_SIGN > 0, odds, 1) / (1 + odds)
    of_zero = pt.log(striking * below + (1 - striking) * pt.sigmoid(logit))
    return pt.where(apart & pt.eq(value, 0), of_zero, of_value)


def _draw(centre: Tensor, sd: Tensor, zero_share: Tensor, striking: Tensor, size: Tensor) -> Tensor:
    """The same distribution, forwards."""
    shape = pt.broadcast_shape(centre, striking)
    noise = pm.Logistic.dist(0, 1, size=shape)
    is_event = pm.Uniform.dist(size=shape) < striking
    z = pt.where(is_event, _SIGN * _SIZE * pt.exp(noise / 3), noise / SLOPE)
    above = 1 - zero_share - zero_share * pt.exp(-SLOPE * pt.maximum(z, -FAR))
    return pt.where(above > 0, centre + sd * (z + pt.log(above) / SLOPE), 0)
