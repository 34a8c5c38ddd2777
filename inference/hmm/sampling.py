"""Which sampler fits an `HMM`, and the fit that its draws make."""

from dataclasses import replace
from typing import cast

import numpy as np
import xarray as xr

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.hmm.checks import state_checks
from rarecast.inference.hmm.filtering.balanced import balanced_draws
from rarecast.inference.hmm.fit import HMMFit
from rarecast.inference.hmm.parameters import BALANCED, parameter_batch
from rarecast.inference.hmm.pointwise import is_cheap, with_log_likelihood
from rarecast.inference.hmm.samplers import gibbs, metropolis, nuts
from rarecast.inference.hmm.samplers.density import posterior_of
from rarecast.inference.hmm.samplers.mode_jumps import ModeJumps
from rarecast.inference.hmm.samplers.modes import find_modes
from rarecast.inference.progress import NOTICE, log
from rarecast.inference.samplers.chains import RunOptions, Sampler
from rarecast.models.declared import edits
from rarecast.models.errors import InputError
from rarecast.models.hmm.model import HMM

_DRAWS = {"gibbs": 3000, "metropolis": None}  # any other sampler draws 1,000
_NUTS_WORK = 2_000_000  # NUTS takes some fifty thousand gradients: minutes, at this cost a pass
_WORTH_TRYING = 0.02  # the proposal's efficiency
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
    quickest = method == "auto" and model.partitioned is None
    method = "metropolis" if method == "auto" else method
    count = cast("int", draws or _DRAWS.get(method, 1000))
    options = RunOptions(draws=count, tune=tune, chains=chains, random_seed=random_seed)
    if quickest:
        method, idata = _quickest(model, options)
    else:
        idata = samplers(model)[method](model, **options)
    result = replace(from_draws(model, idata, method, random_seed), random_seed=random_seed)
    if model.partitioned is not None:  # its rows are a sample, which must not pass for the data
        return replace(result, model=None)
    if edits(model) or not is_cheap(model.likelihood, result.idata):
        return result
    return replace(result, idata=with_log_likelihood(model.likelihood, result.idata))


def from_draws(model: HMM, idata: xr.DataTree, method: str, seed: int = 0) -> HMMFit:
    """A fit around draws that any sampler returned, with its states checked."""
    spec, posterior = model.spec, idata["posterior"].to_dataset()
    if missing := [name for name in spec.dims if name not in posterior]:
        raise InputError(
            f"The draws of {method!r} lack {', '.join(missing)}. Return every variable."
        )
    for name, dims in spec.dims.items():
        if posterior[name].dims != ("chain", "draw", *dims) or not all(
            list(posterior[dim].values) == spec.coords[dim] for dim in dims
        ):
            raise InputError(
                f"The draws of {name!r} must have the dims {('chain', 'draw', *dims)}, labelled as "
                "in the model's pymc_model. Give the model that was sampled."
            )
    log.info("Checking the states")
    checks = state_checks(model.likelihood, posterior, np.random.default_rng(seed))
    if spec.observed_name in edits(model):
        checks = (Check("states", "skipped", "The observed variable of pymc_model was edited."),)
    count = int(np.clip(_BELIEF_WORK // model.likelihood.work, *_BELIEF_DRAWS))
    if model.entity_level:  # each draw adds a whole grid of levels to every entity's checkpoint
        chosen = balanced_draws(parameter_batch(posterior, spec))
        idata["posterior"].attrs[BALANCED], count = chosen, len(chosen)
    return HMMFit(
        idata=idata, method=method, model=model, spec=spec, belief_draws=count, data_checks=checks
    )


def _quickest(model: HMM, options: RunOptions) -> tuple[str, xr.DataTree]:
    rng, posterior = np.random.default_rng(options["random_seed"]), posterior_of(model)
    draws, tune, chains = options["draws"], options["tune"], options["chains"]
    modes, costly = find_modes(model, posterior, rng), posterior.likelihood.work > _NUTS_WORK
    density, proposal = metropolis.prepared(posterior, modes, tune, chains, rng)
    if costly or proposal.efficiency > _WORTH_TRYING:
        idata = metropolis.run(density, proposal, draws, chains, rng)
        if costly or metropolis.mixed(idata):
            return "metropolis", idata
    log.info("The posterior is far from normal, so NUTS takes over")
    options["draws"] = draws or 1000
    return "nuts", nuts.run(model, posterior.prior, ModeJumps(modes), **options)
