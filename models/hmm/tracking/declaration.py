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
from rarecast.models.hmm.tracking.density import default_priors, derived, with_pinned
from rarecast.models.hmm.tracking.kernel.chain import FAR, PARAMETERS, SLOPE
from rarecast.models.hmm.tracking.kernel.records import EVENT_SIZES, EVENTS, Records
from rarecast.models.hmm.tracking.specification import TrackingSpecification
from rarecast.models.hmm.tracking.verdicts import Verdicts, weight_names

# The kinds of event are the rises and then the falls. The first state is outside any spell.
_SIZE, _SIGN = np.tile(EVENT_SIZES, 2), np.repeat([1, -1], len(EVENT_SIZES))
_CALM, _OWN_KIND = np.eye(1 + EVENTS)[0], np.eye(1 + EVENTS)[:, 1:]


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
        each = spec.prevalence / (EVENTS if spec.direction == "both" else len(EVENT_SIZES))
        clustered = spec.pinned.clustered if spec.by_row else 1.0
        odds, lone = each * clustered / event_share, each * (1 - clustered)
        long_run = (_CALM + (1 - _CALM) * odds) / (1 + EVENTS * odds)
        begins = np.isinf(row["elapsed"])
        keep = (~begins * (1 - 1 / duration) ** pt.where(begins, 1, row["elapsed"]))[:, None, None]
        transition = keep * np.eye(1 + EVENTS) + (1 - keep) * long_run

        # (state, kind): the chance that a row shows an event of that kind.
        chances = _CALM[:, None] * lone / (1 + EVENTS * lone) + _OWN_KIND * event_share
        striking = chances * (1 - spec.pinned.quiet)
        columns = (column[:, None] for column in (row["centre"], sd, row["zero_share"]))
        emission = pm.CustomDist.dist(
            *columns, striking, logp=_log_density, dist=_draw, signature="(),(),(),(kind)->()"
        )
        HiddenMarkov("value", long_run, transition, emission, observed=row["value"], dims="row")

        if verdicts is not None:
            model.add_coords({"feature": weight_names(spec), "judged": range(len(verdicts.offset))})
            prior = change_dist_size(priors["weight"], verdicts.prior_sd.shape)
            weights = model.register_rv(prior, "weight", dims=("feature",))
            log_odds = verdicts.offset + pt.dot(verdicts.design, weights)
            pm.Bernoulli("verdict", logit_p=log_odds, observed=verdicts.is_event, dims="judged")
    return model


def _log_density(
    value: Tensor, centre: Tensor, sd: Tensor, zero_share: Tensor, striking: Tensor
) -> Tensor:
    """(row, state): a mixture of a log-logistic z for each kind of event, and a logistic one."""
    value, centre, sd, zero_share = (x[..., :1] for x in (value, centre, sd, zero_share))
    striking = striking[(0,) * (striking.ndim - 2)]

    def mixed(events: Tensor, usual: Tensor) -> Tensor:
        return pt.log(pt.dot(events, striking.T) + usual * (1 - striking.sum(axis=1)))

    # Where zeros are tracked apart, they are all z below a threshold, and the rest lie above it.
    apart = zero_share > 0
    logit = pt.special.logit(pt.where(apart, zero_share, 0.5))
    odds = (pt.maximum(_SIGN * logit / SLOPE, 0) / _SIZE) ** 3
    of_zero = mixed(pt.where(_SIGN > 0, odds, 1) / (1 + odds), pt.sigmoid(logit))

    z = (value - centre) / sd
    floored = pt.maximum(z, -FAR)
    log_derivative = pt.where(apart, -pt.softplus(logit - pt.softplus(logit) - SLOPE * floored), 0)
    z = pt.where(apart, floored + (pt.softplus(logit) - log_derivative) / SLOPE, z)
    ratio, tail = pt.maximum(_SIGN * z, 0) / _SIZE, pt.exp(-SLOPE * pt.minimum(abs(z), FAR))
    of_z = mixed(3 * ratio**2 / (_SIZE * (1 + ratio**3) ** 2), SLOPE * tail / (1 + tail) ** 2)
    return pt.where(apart & pt.eq(value, 0), of_zero, of_z + log_derivative - pt.log(sd))


def _draw(centre: Tensor, sd: Tensor, zero_share: Tensor, striking: Tensor, size: Tensor) -> Tensor:
    """The same distribution, forwards."""
    shape = pt.broadcast_shape(centre, striking[..., 0])
    noise = pm.Logistic.dist(0, 1, size=shape)
    kind = (pm.Uniform.dist(size=shape)[..., None] > striking.cumsum(axis=-1)).sum(axis=-1)
    median = pt.as_tensor(np.append(_SIGN * _SIZE, 0))[kind]
    z = pt.where(kind < EVENTS, median * pt.exp(noise / 3), noise / SLOPE)
    above = 1 - zero_share - zero_share * pt.exp(-SLOPE * pt.maximum(z, -FAR))
    return pt.where(above > 0, centre + sd * (z + pt.log(above) / SLOPE), 0)
