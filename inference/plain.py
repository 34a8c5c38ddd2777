"""Fitting a plain `pm.Model`, of which rarecast knows nothing but the graph."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, override

import xarray as xr

from rarecast.inference.fit import Fit, draws_in_words
from rarecast.inference.samplers import nuts
from rarecast.inference.samplers.chains import Sampler
from rarecast.models.display import Card

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PyMCFit(Fit):
    """The posterior of any PyMC model. Saved, it holds the draws and none of the data."""

    kind = "pymc"

    @override
    def card(self) -> Card:
        facts = {"variables": ", ".join(map(str, self.to_xarray())), "draws": draws_in_words(self)}
        return Card("Fit of a PyMC model", facts)


def samplers(model: "pm.Model") -> dict[str, Sampler]:
    """The samplers that support any graph."""
    return {"nuts": nuts.sample}


def fit(
    model: "pm.Model",
    method: str,
    *,
    draws: int | None,
    tune: int | None,
    chains: int,
    random_seed: int,
) -> Fit:
    """Sample, and add the groups of data that `pm.sample` would, for ArviZ."""
    from pymc.backends import arviz

    method = "nuts" if method == "auto" else method
    sampler = samplers(model)[method]
    idata = sampler(model, draws=draws or 1000, tune=tune, chains=chains, random_seed=random_seed)
    coords, dims = arviz.coords_and_dims_for_inferencedata(model)
    found = arviz.find_observations(model), arviz.find_constants(model)
    for name, data in zip(("observed_data", "constant_data"), found, strict=True):
        if data:
            idata[name] = arviz.dict_to_dataset(data, coords=coords, dims=dims, sample_dims=[])
    return replace(from_draws(model, idata, method), random_seed=random_seed)


def from_draws(model: "pm.Model", idata: xr.DataTree, method: str) -> Fit:
    """A fit around draws that any sampler returned. One with a `HiddenMarkov` can also score."""
    from rarecast.inference.hmm.own_model import has_own_hmm, hidden_markov_fit

    if has_own_hmm(model):
        return hidden_markov_fit(model, idata, method)
    return PyMCFit(idata=idata, method=method, model=model)
