"""Independence Metropolis: exact draws for one forward pass each.

With many rows the posterior is nearly normal, so a proposal built at its mode is accepted most of
the time. A proposal x' does not depend on the current point x. It replaces x with probability

    min(1, w(x') / w(x)),  where w = posterior / proposal.

That leaves the posterior invariant whatever the proposal: a poor one only makes the chain stick,
which the effective sample size shows. And since no proposal waits for the last, they are all
weighed at once, on every core or worker, and the chain is threaded through them afterwards.
"""

import math

import numpy as np
import xarray as xr

from rarecast.inference.diagnostics.convergence import convergence_checks
from rarecast.inference.diagnostics.diagnosis import Diagnosis
from rarecast.inference.diagnostics.mixing import mixing, scalars
from rarecast.inference.hmm.samplers.density import Posterior, posterior_of
from rarecast.inference.hmm.samplers.modes import Mode, find_modes
from rarecast.inference.hmm.samplers.proposal import Proposal
from rarecast.inference.hmm.samplers.windows import windowed
from rarecast.inference.progress import log
from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.model import HMM

_WARM_UP = 20
_BUDGET = 2e10  # units of work that tuning and thinning may spend beyond the least
_OVERHEAD = 40_000  # what a pass costs in Python, in the same units
_CHEAP_WORK, _DRAWS, _FEWEST_DRAWS, _WANTED_ESS = 500_000, 1000, 400, 900
_MOST_PILOT, _MOST_THINNING = 15_000, 32
_LEAST_EFFICIENCY = 0.1  # effective draws for each one kept
_ENOUGH_TO_JUDGE = 1200  # fewer draws may fail the convergence checks however well they mix


def sample(
    model: HMM, *, draws: int | None, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """Find the modes, tune a proposal on `tune` pilot draws a chain, and run the chains."""
    rng, posterior = np.random.default_rng(random_seed), posterior_of(model)
    modes = find_modes(model, posterior, rng)
    return run(*prepared(posterior, modes, tune, chains, rng), draws, chains, rng)


def prepared(
    posterior: Posterior, modes: list[Mode], tune: int | None, chains: int, rng: np.random.Generator
) -> tuple[Posterior, Proposal]:
    """The density to weigh proposals by, and a proposal tuned on discarded pilot draws."""
    log.info("Tuning the proposal")
    posterior = windowed(posterior, modes, rng)
    pilot = int(np.clip(_affordable(posterior) // 8, 1050, _MOST_PILOT))
    count = pilot if tune is None else tune * chains
    return posterior, Proposal.at(modes, posterior.log_density).tuned(
        posterior.log_density, count, rng
    )


def run(
    posterior: Posterior,
    proposal: Proposal,
    draws: int | None,
    chains: int,
    rng: np.random.Generator,
) -> xr.DataTree:
    """Run the chains, thinned where proposals are cheap and often refused.

    Where passes are costly, the default is only as many draws as the convergence checks need. A run
    that falls short of those is doubled. One that sticks is discarded, and serves as the pilot of
    the doubled one. That happens at most three times, or once where passes are very costly.
    """
    efficiency, affordable = np.fmax(proposal.efficiency, 0.01), _affordable(posterior)
    if draws is None and posterior.likelihood.work > _CHEAP_WORK:
        draws = int(np.clip(round(_WANTED_ESS / efficiency / chains, -2), _FEWEST_DRAWS, 500))
    draws = draws or _DRAWS
    wanted = math.ceil(0.5 / efficiency)
    thin = max(1, min(wanted, _MOST_THINNING, affordable // (draws * chains)))
    points, log_density = np.empty((0, len(posterior.prior.centre))), np.empty(0)
    for _ in range(2 if affordable < draws * chains else 4):
        more = proposal.draw(chains * (_WARM_UP + draws * thin) - len(points), rng)
        points, log_density = (
            np.vstack([points, more]),
            np.append(log_density, _weigh(posterior, more)),
        )
        log_weights = log_density - proposal.log_density(points)
        idata = _threaded(
            posterior, points, log_density, log_weights.reshape(chains, -1), thin, rng
        )
        if thin >= _MOST_THINNING or mixed(idata):
            break
        if _efficiency(idata) < (_LEAST_EFFICIENCY if affordable > 10 * len(points) else 0.05):
            proposal = proposal.matched(points, log_weights, rng)
            points, log_density = points[:0], log_density[:0]
        thin *= 2
    return idata


def mixed(idata: xr.DataTree) -> bool:
    """Whether the draws are about as good as NUTS would give."""
    few = idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"] < _ENOUGH_TO_JUDGE
    converged = few or Diagnosis(tuple(convergence_checks(idata))).ok
    return converged and not _efficiency(idata) < _LEAST_EFFICIENCY


def _efficiency(idata: xr.DataTree) -> float:
    labels, draws = scalars(idata["posterior"].to_dataset())
    return float(mixing(labels, draws)[["ess_bulk", "ess_tail"]].min(axis=None) / draws[0].size)


def _threaded(
    posterior: Posterior,
    points: Floats,
    log_density: Floats,
    log_weights: Floats,
    thin: int,
    rng: np.random.Generator,
) -> xr.DataTree:
    """Thread each chain through its own row of the weighed proposals."""
    chains, length = log_weights.shape
    draws = (length - _WARM_UP) // thin
    visited = np.array([accept_or_reject(chain, rng) for chain in log_weights])

    accepted = (visited == np.arange(length))[:, _WARM_UP:].reshape(chains, draws, thin)
    kept = (visited + length * np.arange(chains)[:, None])[:, _WARM_UP + thin - 1 :: thin]
    stats = {"logp": log_density[kept], "acceptance_rate": accepted.mean(axis=-1)}
    return posterior.prior.as_draws(points[kept], stats)


def accept_or_reject(log_weights: Floats, rng: np.random.Generator) -> Ints:
    """The position of the proposal at which the chain stands after each one is offered."""
    thresholds = log_weights - np.log(rng.random(len(log_weights)))
    weights, visited = log_weights.tolist(), [0]
    for offered, threshold in enumerate(thresholds.tolist()):
        visited.append(offered if threshold > weights[visited[-1]] else visited[-1])
    return np.array(visited[1:])


def _affordable(posterior: Posterior) -> int:
    """How many passes over the data take some tens of seconds. It goes by work, not by a clock."""
    return int(_BUDGET // (posterior.likelihood.work + _OVERHEAD))


def _weigh(posterior: Posterior, points: Floats) -> Floats:
    densities = []
    for quarter, batch in enumerate(np.array_split(points, 4)):
        log.info(
            "Sampling by independence Metropolis: %d%% of %d passes", 25 * quarter, len(points)
        )
        densities.append(posterior.log_density(batch))
    return np.concatenate(densities)
