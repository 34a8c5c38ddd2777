"""Which samplers suit which table model, and the fit that each one's draws make."""

from typing import Any

import numpy as np
import xarray as xr

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.progress import NOTICE, log
from rarecast.inference.samplers import nuts
from rarecast.inference.samplers.chains import Sampler
from rarecast.inference.tables import dirichlet
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.population.remainder import affordable_draws
from rarecast.inference.tables.rates.fit import LogLinearFit, NetworkFit, StackFit, mix
from rarecast.inference.tables.samplers.chains import sample, sample_until_converged
from rarecast.inference.tables.samplers.half_sample import HalfSample
from rarecast.models.errors import InputError
from rarecast.models.tables.dirichlet import Dirichlet
from rarecast.models.tables.loglinear.model import LogLinear
from rarecast.models.tables.network.model import Network
from rarecast.models.tables.stack import Stack

type TableModel = Dirichlet | LogLinear | Network | Stack

_NUTS_DRAWS = 1000
# Scales that are learned make funnels, which want short steps.
_TARGET_ACCEPT = 0.97


def samplers(model: TableModel) -> dict[str, Sampler]:
    """The samplers that support this model. The first is the quickest."""
    if isinstance(model, Dirichlet):
        return {"exact": dirichlet.sample, "nuts": nuts.sample}
    if isinstance(model, Stack):
        return {"gibbs": _sample_stack}
    return {"gibbs": sample, "nuts": _sample_by_nuts}


def fit(
    model: TableModel,
    method: str,
    *,
    draws: int | None,
    tune: int | None,
    chains: int,
    random_seed: int,
) -> TableFit:
    """Fit by `method`. Gibbs chains extend until they converge."""
    method = next(iter(samplers(model))) if method == "auto" else method
    if isinstance(model, Dirichlet):
        if draws is None:
            draws = dirichlet.default_draws(model, chains) if method == "exact" else _NUTS_DRAWS
        sampler = samplers(model)[method]
        idata = sampler(model, draws=draws, tune=tune, chains=chains, random_seed=random_seed)
        return _around(model, idata, method, random_seed)

    rng = np.random.default_rng(random_seed)
    if isinstance(model, Stack):
        idata, check = _stack(model, rng, draws=draws, tune=tune, chains=chains)
        return _around(model, idata, method, random_seed, check)

    if method == "nuts":
        draws = draws or _NUTS_DRAWS
        idata = _sample_by_nuts(
            model, draws=draws, tune=tune, chains=chains, random_seed=random_seed
        )
    else:
        log.info("Sampling %d chains by Gibbs", chains)
        (idata,), monitors = sample_until_converged(
            [model], np.ones(1), rng, draws=draws, tune=tune, chains=chains, whole=True
        )
        idata["monitors"] = monitors
    log.info("Checking the model on half of the records")
    return _around(model, idata, method, random_seed, HalfSample([model], rng).check(np.ones(1)))


def from_draws(model: TableModel, idata: xr.DataTree, method: str) -> TableFit:
    """A fit around draws that any sampler returned."""
    try:
        return _around(model, idata, method, None)
    except KeyError as error:
        raise InputError(
            f"The draws of {method!r} lack a variable ({error}). "
            "Return every free variable and deterministic of model.pymc_model."
        ) from error


def _around(
    model: TableModel, idata: xr.DataTree, method: str, random_seed: int | None, *checks: Check
) -> TableFit:
    common: dict[str, Any] = {"method": method, "random_seed": random_seed}
    if isinstance(model, Dirichlet):
        return dirichlet.DirichletFit.around(model, idata, **common).with_log_likelihood()
    common |= {"idata": idata, "model": model, "table": model.table, "data_checks": checks}
    if isinstance(model, Stack):
        members = [model.members[name] for name in sorted(idata["members"].children)]
        return StackFit.around(members, **common).with_log_likelihood()
    family = LogLinearFit if isinstance(model, LogLinear) else NetworkFit
    return family.around([model], **common).with_log_likelihood()


def _stack(
    model: Stack, rng: np.random.Generator, *, draws: int | None, tune: int | None, chains: int
) -> tuple[xr.DataTree, Check]:
    if model.note:
        log.log(NOTICE, model.note)
    log.info("Weighing %d models on half of the records", len(model.members))
    half = HalfSample(list(model.members.values()), rng)
    weights = half.stacking_weights()
    kept = {name: m for (name, m), w in zip(model.members.items(), weights, strict=True) if w}

    log.info("Sampling %d chains of %s", chains, ", ".join(kept))
    members, monitors = sample_until_converged(
        list(kept.values()), weights[weights > 0], rng, draws=draws, tune=tune, chains=chains
    )
    draws = draws or -(-affordable_draws(len(model.table.counts)) // chains)
    idata = mix(dict(zip(kept, members, strict=True)), weights[weights > 0], draws)
    idata["monitors"] = monitors
    idata["members"].attrs["note"] = model.note
    return idata, half.check(weights)


def _sample_stack(
    model: Stack, *, draws: int, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    return _stack(model, np.random.default_rng(random_seed), draws=draws, tune=tune, chains=chains)[
        0
    ]


def _sample_by_nuts(
    model: LogLinear | Network, *, draws: int, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    options: dict[str, Any] = {"draws": draws, "tune": tune, "chains": chains}
    return nuts.sample(model, **options, random_seed=random_seed, target_accept=_TARGET_ACCEPT)
