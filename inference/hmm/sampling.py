"""Which sampler fits an `HMM`, and the fit that its draws make."""

from dataclasses import replace

import numpy as np
import xarray as xr

from rarecast.inference.hmm.checks import state_checks
from rarecast.inference.hmm.fit import HMMFit
from rarecast.inference.hmm.pointwise import is_cheap, with_log_likelihood
from rarecast.inference.hmm.samplers import gibbs, metropolis, nuts
from rarecast.inference.hmm.samplers.density import posterior_of
from rarecast.inference.hmm.samplers.mode_jumps import ModeJumps
from rarecast.inference.hmm.samplers.modes import find_modes
from rarecast.inference.progress import NOTICE, log
from rarecast.inference.samplers.chains import Sampler
from rarecast.models.errors import InputError
from rarecast.models.hmm.model import HMM

_DRAWS = {"gibbs": 3000, "nuts": 1000}
_NUTS_WORK = 2_000_000  # NUTS takes some fifty thousand gradients: minutes, at this cost a pass
_WORTH_TRYING = 0.05  # the proposal's efficiency
_BELIEF_WORK, _BELIEF_DRAWS = 40_000_000, (20, 200)


def samplers(model: HMM) -> dict[str, Sampler]:
    """The samplers that support this model."""
    if model.partitioned is not None:  # the others would make a round trip for every step
        return {"metropolis": metropolis.sample}
    supported: dict[str, Sampler] = {"nuts": nuts.sample, "metropolis": metropolis.sample}
    return supported | {"gibbs": gibbs.sample} if gibbs.supports(model) else supported


def fit(
    model: HMM, method: str, *, draws: int | None, tune: int | None, chains: int, random_seed: int
) -> HMMFit:
    """Fit by `method`. "auto" is Metropolis where that mixes, and otherwise NUTS."""
    for notice in model.notices():
        log.log(NOTICE, "%s", notice)
    if method == "auto" and model.partitioned is not None:
        method = "metropolis"
    if method == "auto":
        method, idata = _quickest(model, draws, tune, chains, random_seed)
    else:
        draws = draws or _DRAWS.get(method) or _metropolis_draws(model.likelihood.work)
        idata = samplers(model)[method](
            model, draws=draws, tune=tune, chains=chains, random_seed=random_seed
        )
    log.info("Checking the states")
    result = replace(from_draws(model, idata, method), random_seed=random_seed)
    checks = state_checks(model.likelihood, result.to_xarray(), np.random.default_rng(random_seed))
    if model.partitioned is not None:  # its rows are a sample, which must not pass for the data
        return replace(result, model=None, data_checks=checks)
    return replace(
        result,
        idata=with_log_likelihood(result) if is_cheap(result) else idata,
        data_checks=checks,
    )


def from_draws(model: HMM, idata: xr.DataTree, method: str) -> HMMFit:
    """A fit around draws that any sampler returned."""
    missing = [name for name in model.spec.dims if name not in idata["posterior"]]
    if missing:
        raise InputError(
            f"The draws of {method!r} lack {', '.join(missing)}. Return every variable."
        )
    count = int(np.clip(_BELIEF_WORK // model.likelihood.work, *_BELIEF_DRAWS))
    return HMMFit(idata=idata, method=method, model=model, spec=model.spec, belief_draws=count)


def _metropolis_draws(work: int) -> int:
    return 1000 if work < 5_000_000 else 500


def _quickest(
    model: HMM, draws: int | None, tune: int | None, chains: int, seed: int
) -> tuple[str, xr.DataTree]:
    rng, posterior = np.random.default_rng(seed), posterior_of(model)
    modes, work = find_modes(model, posterior, rng), posterior.likelihood.work
    proposal = metropolis.tuned_proposal(posterior, modes, tune, chains, rng)
    if work > _NUTS_WORK or proposal.efficiency > _WORTH_TRYING:
        idata = metropolis.run(posterior, proposal, draws or _metropolis_draws(work), chains, rng)
        if work > _NUTS_WORK or metropolis.mixed(idata):
            return "metropolis", idata
    log.info("The posterior is far from normal, so NUTS takes over")
    draws = draws or _DRAWS["nuts"]
    return "nuts", nuts.run(model, posterior.prior, ModeJumps(modes), draws, tune, chains, seed)
