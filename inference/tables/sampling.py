"""Which samplers suit which table model, and the fit that each one's draws make."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.progress import NOTICE, log
from rarecast.inference.samplers import nuts
from rarecast.inference.samplers.chains import Sampler
from rarecast.inference.tables import dirichlet
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.own_model import OwnFit
from rarecast.inference.tables.population.remainder import Cells, affordable_draws
from rarecast.inference.tables.rates.fit import LogLinearFit, NetworkFit, StackFit, mix
from rarecast.inference.tables.samplers import chains as gibbs
from rarecast.inference.tables.samplers.half_sample import HalfSample
from rarecast.models.declared import edits
from rarecast.models.errors import InputError
from rarecast.models.tables.dirichlet import Dirichlet
from rarecast.models.tables.loglinear.model import LogLinear
from rarecast.models.tables.model import RateModel, TableModel, Undeclared
from rarecast.models.tables.network.model import Network
from rarecast.models.tables.recognition import in_order, model_behind
from rarecast.models.tables.stack import Stack

_DRAWS = 1000
# Scales that are learned make funnels, which want short steps.
_careful_nuts = partial(nuts.sample, target_accept=0.97)


class Family(NamedTuple):
    """How one kind of model is fitted: its samplers, quickest first, and what holds their draws."""

    samplers: dict[str, Sampler]
    fit_of: Callable[..., TableFit] = OwnFit.of


def _sample_stack(
    model: Stack, *, draws: int | None, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    if model.note:
        log.log(NOTICE, model.note)
    log.info("Weighing %d models on half of the records", len(model.members))
    rng = np.random.default_rng(random_seed)
    half = HalfSample(list(model.members.values()), rng)
    weights = half.stacking_weights()
    kept = {name: m for (name, m), w in zip(model.members.items(), weights, strict=True) if w}

    log.info("Sampling %d chains of %s", chains, ", ".join(kept))
    members, monitors = gibbs.sample_until_converged(
        list(kept.values()), weights[weights > 0], rng, draws=draws, tune=tune, chains=chains
    )
    # Totals over many cells average out, so a larger table needs fewer draws of each.
    cells = len(model.table.counts)
    draws = draws or -(-min(affordable_draws(cells), max(_DRAWS**2 // cells, 600)) // chains)
    idata = mix(dict(zip(kept, members, strict=True)), weights[weights > 0], draws)
    idata["monitors"] = monitors
    idata["members"].attrs["note"] = model.note
    idata.attrs["half_sample"] = half.check(weights)
    return idata


# By the class that declares the model. One that is not listed is fitted as a `TableModel`.
FAMILIES: dict[type, Family] = {
    TableModel: Family({"nuts": nuts.sample}),
    Dirichlet: Family({"exact": dirichlet.sample, "nuts": nuts.sample}, dirichlet.fit_of),
    LogLinear: Family({"gibbs": gibbs.sample, "nuts": _careful_nuts}, LogLinearFit.of),
    Network: Family({"gibbs": gibbs.sample, "nuts": _careful_nuts}, NetworkFit.of),
    Stack: Family({"gibbs": _sample_stack}, StackFit.of),
}
# What `fit` runs in place of a sampler, where it can choose the chains' length itself.
_PACED: dict[Sampler, Callable[..., xr.DataTree]] = {
    dirichlet.sample: dirichlet.sample,
    gibbs.sample: gibbs.sample_one_until_converged,
    _sample_stack: _sample_stack,
}


def samplers(model: TableModel) -> dict[str, Sampler]:
    """The samplers that support this model. The first is the quickest."""
    return dict(_family(model).samplers)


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
    sampler = samplers(model)[method]
    run, draws = _PACED.get(sampler, sampler), draws or (None if sampler in _PACED else _DRAWS)
    idata = run(model, draws=draws, tune=tune, chains=chains, random_seed=random_seed)
    if model.prior_values is not None and not edits(model):
        # PyMC would take data that the draws do not record to have changed since.
        idata["constant_data"] = xr.DataArray(np.array(model.prior_values)).to_dataset(name="prior")
    check = idata.attrs.pop("half_sample", None) or _half_sample(model, random_seed)
    return from_draws(model, idata, method, random_seed, (check,) if check else ())


def from_draws(
    model: TableModel,
    idata: xr.DataTree,
    method: str,
    random_seed: int | None = None,
    checks: tuple[Check, ...] = (),
) -> TableFit:
    """A fit around draws that any sampler returned."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise InputError("Expected a DataTree with a posterior group, as pm.sample returns.")
    idata = in_order(idata, model)
    if isinstance(model, Undeclared) and (ours := model_behind(idata, model.table)):
        # The model is rebuilt only to read the draws: it may have been edited before sampling.
        return replace(from_draws(ours, idata, method), model=None)
    run = {"method": method, "random_seed": random_seed, "data_checks": checks}
    try:
        fitted = _family(model).fit_of(model, idata=idata, table=model.table, model=model, **run)
        fitted.cell_probabilities(Cells.of(model.table), np.arange(1), fitted.generator())
        return fitted if fitted.model is None else fitted.with_log_likelihood()
    except KeyError as error:
        raise InputError(
            f"The draws of {method!r} lack a variable ({error}). "
            "Return every free variable and deterministic of model.pymc_model."
        ) from error


def _family(model: TableModel) -> Family:
    """A subclass that declares another model is not given its parent's hand-written samplers."""
    declaring = next(kind for kind in type(model).__mro__ if "declare" in vars(kind))
    return FAMILIES.get(type(model)) or FAMILIES.get(declaring, FAMILIES[TableModel])


def _half_sample(model: TableModel, random_seed: int) -> Check | None:
    """The check of a model that has a Gibbs sampler to refit it with."""
    if not isinstance(model, RateModel) or samplers(model).get("gibbs") is not gibbs.sample:
        return None
    if edits(model):
        return Check("half_sample", "skipped", "Its refit would miss the edits to pymc_model.")
    log.info("Checking the model on half of the records")
    return HalfSample([model], np.random.default_rng(random_seed)).check(np.ones(1))
