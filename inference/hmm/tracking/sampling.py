"""The samplers of a tracking model."""

from dataclasses import replace
from typing import Unpack

import numpy as np
import xarray as xr

from rarecast.inference.diagnostics.estimators import ess_bulk, ess_tail, r_hat
from rarecast.inference.hmm.samplers.metropolis import accept_or_reject
from rarecast.inference.hmm.samplers.proposal import Proposal
from rarecast.inference.hmm.tracking.checks import tracking_checks
from rarecast.inference.hmm.tracking.fit import TrackingFit
from rarecast.inference.progress import log
from rarecast.inference.samplers import nuts
from rarecast.inference.samplers.chains import RunOptions, Sampler, as_tree, in_threads
from rarecast.models.arrays import Floats
from rarecast.models.hmm.tracking.density import ChainDensity, constrained, derived
from rarecast.models.hmm.tracking.model import TrackingHMM
from rarecast.models.hmm.tracking.verdicts import Verdicts, weight_names

_DRAWS, _WARM_UP, _PILOT = 500, 20, 300
_ENOUGH_TO_JUDGE = 2000  # fewer draws may fail the checks of convergence however well they mix


def metropolis(
    model: TrackingHMM, *, draws: int, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """Metropolis around the mode. The chain's parameters and the layer's are independent."""
    log.info("Sampling by Metropolis")
    rng = np.random.default_rng(random_seed)
    points, logp = _independent(model.density, draws, tune, chains, rng)
    posterior = constrained(model.spec, points)
    posterior |= derived(model.spec, posterior)
    if model.verdicts is not None:
        posterior["weight"], of_weights = _hamiltonian(model.verdicts, draws, tune, chains, rng)
        logp = logp + of_weights
    coords, stats = {"feature": weight_names(model.spec)}, {"logp": logp}
    return as_tree(posterior, dims={"weight": ["feature"]}, coords=coords, sample_stats=stats)


def _independent(
    density: ChainDensity, draws: int, tune: int | None, chains: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Independence Metropolis, which needs no gradient and suits two or three parameters."""

    def weigh(points: Floats) -> Floats:
        return np.concatenate(in_threads(density, np.array_split(points, 8)))

    centre, covariance = density.laplace
    proposal = Proposal(np.ones(1), centre[None], 2 * covariance[None])
    if pilot := _PILOT if tune is None else tune * chains:
        points = proposal.draw(pilot, rng)
        proposal = proposal.matched(points, weigh(points) - proposal.log_density(points), rng)
        proposal = replace(proposal, scales=1.2 * proposal.scales)
    # If the chains stick, more proposals are weighed, and the chains run again through them all.
    points, logp = np.empty((0, len(centre))), np.empty(0)
    for thin in (1, 2, 4, 8):
        more = proposal.draw(chains * (_WARM_UP + draws * thin) - len(points), rng)
        points, logp = np.vstack([points, more]), np.append(logp, weigh(more))
        log_weights = (logp - proposal.log_density(points)).reshape(chains, -1)
        visited = np.array([accept_or_reject(chain, rng) for chain in log_weights])
        kept = (visited + log_weights.shape[1] * np.arange(chains)[:, None])[:, _WARM_UP::thin]
        if kept.size < _ENOUGH_TO_JUDGE or _mixed(np.moveaxis(points[kept], -1, 0)):
            break
    return points[kept], logp[kept]


def _mixed(draws: Floats) -> bool:
    """Whether (parameter, chain, draw) would pass the checks of convergence with room to spare."""
    fewest = min(ess_bulk(draws).min(), ess_tail(draws).min())
    return bool(fewest > 500 and not r_hat(draws).max() > 1.009)


def _hamiltonian(
    density: Verdicts, draws: int, tune: int | None, chains: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Hamiltonian Monte Carlo for all chains at once, scaled by the curvature at the mode.

    The posterior is log-concave, so a quarter of an orbit of its normal approximation is enough.
    """
    centre, covariance = density.laplace
    root, leaps = np.linalg.cholesky(covariance), 2 + int(len(centre) ** 0.25)
    point = centre + rng.normal(size=(chains, len(centre))) @ root.T / 2
    logp, slope, kept = density(point), density.slope(point) @ root, []
    for _ in range((_WARM_UP if tune is None else tune) + draws):
        step, momentum = rng.uniform(0.8, 2.2, (chains, 1)) / leaps, rng.normal(size=point.shape)
        energy, moved, pull = (momentum**2).sum(axis=1) / 2 - logp, point, slope
        for _ in range(leaps):
            momentum = momentum + step / 2 * pull
            moved = moved + step * momentum @ root.T
            pull = density.slope(moved) @ root
            momentum = momentum + step / 2 * pull
        arrived = density(moved)
        accept = energy + rng.exponential(size=chains) > (momentum**2).sum(axis=1) / 2 - arrived
        point, slope = np.where(accept[:, None], [moved, pull], [point, slope])
        kept.append((point, logp := np.where(accept, arrived, logp)))
    points, logps = zip(*kept[-draws:], strict=True)
    return np.stack(points, axis=1), np.stack(logps, axis=1)


def samplers(model: TrackingHMM) -> dict[str, Sampler]:
    """The samplers that support this model. The hand-written one knows only the default priors."""
    return {**({} if model.given_priors else {"metropolis": metropolis}), "nuts": nuts.sample}


def fit(model: TrackingHMM, method: str, **options: Unpack[RunOptions]) -> TrackingFit:
    """Fit by `method`. "auto" takes the first sampler that supports the model."""
    method = next(iter(samplers(model))) if method == "auto" else method
    options["draws"] = options["draws"] or _DRAWS
    fitted = from_draws(model, samplers(model)[method](model, **options), method)
    checks = tracking_checks(fitted, model)
    return replace(fitted, random_seed=options["random_seed"], data_checks=checks)


def from_draws(model: TrackingHMM, idata: xr.DataTree, method: str) -> TrackingFit:
    """A fit around draws that any sampler returned."""
    return TrackingFit(idata=idata, method=method, model=model, spec=model.spec)
