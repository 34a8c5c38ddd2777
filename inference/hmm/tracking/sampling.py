"""The samplers of a tracking model."""

from dataclasses import replace

import numpy as np
import xarray as xr

from rarecast.inference.hmm.samplers.metropolis import accept_or_reject
from rarecast.inference.hmm.samplers.proposal import Proposal
from rarecast.inference.hmm.tracking.checks import tracking_checks
from rarecast.inference.hmm.tracking.fit import TrackingFit
from rarecast.inference.progress import log
from rarecast.inference.samplers import nuts
from rarecast.inference.samplers.chains import Sampler, as_tree, in_threads
from rarecast.models.arrays import Floats
from rarecast.models.hmm.tracking.density import ChainDensity, constrained, derived
from rarecast.models.hmm.tracking.model import TrackingHMM
from rarecast.models.hmm.tracking.verdicts import Verdicts, weight_names

_DRAWS, _WARM_UP, _BATCH = 500, 20, 100


def metropolis(
    model: TrackingHMM, *, draws: int, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """Independence Metropolis. The chain's parameters and the layer's are independent blocks."""
    log.info("Sampling by independence Metropolis")
    rng = np.random.default_rng(random_seed)
    points, logp = _block(model.density, draws, tune, chains, rng)
    posterior = constrained(model.spec, points)
    posterior |= derived(model.spec, posterior)
    if model.verdicts is not None:
        posterior["weight"], of_weights = _block(model.verdicts, draws, tune, chains, rng)
        logp = logp + of_weights
    coords = {"feature": weight_names(model.spec)}
    return as_tree(
        posterior, dims={"weight": ["feature"]}, coords=coords, sample_stats={"logp": logp}
    )


def _block(
    density: ChainDensity | Verdicts,
    draws: int,
    tune: int | None,
    chains: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    def weigh(points: Floats) -> Floats:
        return np.concatenate(
            in_threads(density, np.array_split(points, len(points) // _BATCH + 2))
        )

    centre, covariance = density.laplace
    proposal = Proposal(np.ones(1), centre[None], covariance[None])
    proposal = proposal.tuned(weigh, 200 * len(centre) if tune is None else tune * chains, rng)
    thin = int(np.clip(np.round(0.5 / np.fmax(proposal.efficiency, 0.01) ** 2), 1, 10))
    points = proposal.draw(chains * (_WARM_UP + draws * thin), rng)
    logp = weigh(points)
    log_weights = (logp - proposal.log_density(points)).reshape(chains, -1)
    visited = np.array([accept_or_reject(chain, rng) for chain in log_weights])
    kept = (visited + log_weights.shape[1] * np.arange(chains)[:, None])[:, _WARM_UP::thin]
    return points[kept], logp[kept]


def samplers(model: TrackingHMM) -> dict[str, Sampler]:
    """The samplers that support this model. The hand-written one knows only the default priors."""
    return {**({} if model.given_priors else {"metropolis": metropolis}), "nuts": nuts.sample}


def fit(
    model: TrackingHMM,
    method: str,
    *,
    draws: int | None,
    tune: int | None,
    chains: int,
    random_seed: int,
) -> TrackingFit:
    """Fit by `method`. "auto" takes the first sampler that supports the model."""
    method = next(iter(samplers(model))) if method == "auto" else method
    sampler = samplers(model)[method]
    idata = sampler(model, draws=draws or _DRAWS, tune=tune, chains=chains, random_seed=random_seed)
    fitted = from_draws(model, idata, method)
    return replace(fitted, random_seed=random_seed, data_checks=tracking_checks(fitted, model))


def from_draws(model: TrackingHMM, idata: xr.DataTree, method: str) -> TrackingFit:
    """A fit around draws that any sampler returned."""
    return TrackingFit(idata=idata, method=method, model=model, spec=model.spec)
