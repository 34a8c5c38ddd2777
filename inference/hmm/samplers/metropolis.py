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
from rarecast.inference.progress import log
from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.model import HMM

_WARM_UP = 20
_BUDGET = 2e10  # units of work that tuning and thinning may spend beyond the least
_OVERHEAD = 250_000  # what a pass costs in Python, in the same units
_MOST_THINNING = 12
_LEAST_EFFICIENCY = 0.15  # effective draws for each one kept
_ENOUGH_TO_JUDGE = 2000  # fewer draws fail the convergence checks however well they mix


def sample(
    model: HMM, *, draws: int, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """Find the modes, tune a proposal on `tune` pilot draws a chain, and run the chains."""
    rng, posterior = np.random.default_rng(random_seed), posterior_of(model)
    proposal = tuned_proposal(posterior, find_modes(model, posterior, rng), tune, chains, rng)
    return run(posterior, proposal, draws, chains, rng)


def run(
    posterior: Posterior, proposal: Proposal, draws: int, chains: int, rng: np.random.Generator
) -> xr.DataTree:
    """Run the chains, thinned where proposals are cheap and often refused.

    A run that sticks is discarded, and serves as the pilot of one twice as long. That
    happens at most twice, or once where passes are costly.
    """
    wanted = math.ceil(0.7 / np.fmax(proposal.efficiency, 0.01))
    thin = max(1, min(wanted, _MOST_THINNING, affordable_passes(posterior) // (draws * chains)))
    for _ in range(2 if affordable_passes(posterior) < draws * chains else 3):
        points = proposal.draw(chains * (_WARM_UP + draws * thin), rng)
        log_density = _weigh(posterior, points)
        log_weights = log_density - proposal.log_density(points)
        idata = _threaded(
            posterior, points, log_density, log_weights.reshape(chains, -1), thin, rng
        )
        if thin >= _MOST_THINNING or mixed(idata):
            break
        proposal, thin = proposal.matched(points, log_weights), 2 * thin
    return idata


def mixed(idata: xr.DataTree) -> bool:
    """Whether the draws are about as good as NUTS would give."""
    sizes = idata["posterior"].sizes
    total, table = sizes["chain"] * sizes["draw"], mixing(*scalars(idata["posterior"].to_dataset()))
    if table[["ess_bulk", "ess_tail"]].min(axis=None) < _LEAST_EFFICIENCY * total:
        return False
    return total < _ENOUGH_TO_JUDGE or Diagnosis(tuple(convergence_checks(idata))).ok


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


def tuned_proposal(
    posterior: Posterior, modes: list[Mode], tune: int | None, chains: int, rng: np.random.Generator
) -> Proposal:
    """A proposal at the modes, matched to pilot draws that are then discarded."""
    log.info("Tuning the proposal")
    pilot = (
        int(np.clip(affordable_passes(posterior) // 3, 900, 12_000))
        if tune is None
        else tune * chains
    )
    return Proposal.at(modes).tuned(posterior.log_density, pilot, rng)


def affordable_passes(posterior: Posterior) -> int:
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
