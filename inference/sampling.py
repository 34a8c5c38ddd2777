"""`fit`: from any model to its posterior."""

import sys
from importlib import import_module
from numbers import Integral
from typing import TYPE_CHECKING, Protocol, TypedDict, Unpack, cast, overload

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from rarecast.inference.fit import Fit
from rarecast.inference.progress import NOTICE, log, showing_progress
from rarecast.inference.samplers.chains import Sampler
from rarecast.models.arrays import Seed
from rarecast.models.declared import Model, edits, refuse_edited
from rarecast.models.errors import InputError, unknown

if TYPE_CHECKING:
    from rarecast.inference.hmm.fit import HMMFit
    from rarecast.inference.hmm.tracking.fit import TrackingFit
    from rarecast.inference.tables.fit import TableFit
    from rarecast.models.hmm.model import HMM
    from rarecast.models.hmm.tracking.model import TrackingHMM
    from rarecast.models.tables.model import TableModel


class FitOptions(TypedDict, total=False):
    """The keywords of `fit`."""

    method: str
    draws: int | None
    tune: int | None
    chains: int
    random_seed: Seed
    progressbar: bool


class Job(Protocol):
    """What `inference/<job>/sampling.py` provides for the models whose `job` names it."""

    def samplers(self, model: Model) -> dict[str, Sampler]:
        """The registry: the samplers that support this model, by name.

        "nuts" must read `pymc_model`, and any other that does is marked `@reads_graph`. The rest
        are never given an edited model.
        """

    def fit(
        self,
        model: Model,
        method: str,
        *,
        draws: int | None,
        tune: int | None,
        chains: int,
        random_seed: int,
    ) -> Fit:
        """Fit by `method`, which is "auto" or a name to look up in `samplers(model)`."""

    def from_draws(self, model: Model, idata: xr.DataTree, method: str) -> Fit:
        """A fit around draws that any sampler returned."""


def job_of(model: object) -> Job:
    """The module that samples this model."""
    if "pymc" in sys.modules and isinstance(model, sys.modules["pymc"].Model):
        return cast("Job", import_module("rarecast.inference.plain"))
    if not hasattr(model, "job"):
        raise InputError(
            "Expected a rarecast model, such as HMM(sequences) or Stack(table), or a pm.Model, "
            f"not {type(model).__name__}."
        )
    return cast("Job", import_module(f"rarecast.inference.{model.job}.sampling"))


def samplers_for(model: object) -> dict[str, Sampler]:
    """The samplers that target this model's density, with any edits that were made to it."""
    edited = bool(edits(model))
    return {
        name: sampler
        for name, sampler in job_of(model).samplers(model).items()
        if not edited or name == "nuts" or getattr(sampler, "reads_graph", False)
    }


def sampler_for(model: object, method: str) -> Sampler:
    """The sampler called `method`, or an error that says why it cannot be used."""
    samplers = samplers_for(model)
    if method in samplers:
        return samplers[method]
    if method in job_of(model).samplers(model):
        advice = "It is written by hand for the model as declared. Use method='auto' or 'nuts'."
        refuse_edited(model, f"The sampler {method!r}", advice)
    raise unknown(f"method for this {type(model).__name__}:", method, ["auto", *samplers])


def whole_seed(random_seed: Seed) -> int:
    """A seed as one integer that can be saved. None draws a fresh one."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**31))
    return at_least(0, "random_seed", random_seed)


@overload
def fit(model: "HMM", **options: Unpack[FitOptions]) -> "HMMFit": ...
@overload
def fit(model: "TrackingHMM", **options: Unpack[FitOptions]) -> "TrackingFit": ...
@overload
def fit(model: "TableModel", **options: Unpack[FitOptions]) -> "TableFit": ...
@overload
def fit(model: Model, **options: Unpack[FitOptions]) -> Fit: ...
def fit(
    model: Model,
    *,
    method: str = "auto",
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Fit:
    """Draw from a model's posterior.

    Parameters
    ----------
    model
        Any of rarecast's models, such as an `HMM` or a `Stack`, or a plain `pm.Model`.
    method
        "nuts", "gibbs", "metropolis" or "exact". "auto" picks the quickest that supports the
        model, and never an approximation. If the model's `pymc_model` was edited, "auto" picks
        NUTS, which reads it, and a sampler that would miss the edit refuses.
    draws, tune
        Iterations kept and discarded in each chain. By default the model chooses.
    chains
        The number of chains.
    random_seed
        Repeats the run. Where none is given, the fit records the one that was drawn.
    progressbar
        False prints nothing.

    Returns
    -------
    Fit
        Of the model's own kind, such as an `HMMFit` or a `TableFit`.
    """
    if method != "auto":
        sampler_for(model, method)
    elif edits(model):
        method = next(iter(samplers_for(model)), "nuts")
    # Chains take the cores, so BLAS is kept from starting threads of its own.
    with showing_progress(progressbar), threadpool_limits(1, user_api="blas"):
        if changed := edits(model):
            log.log(NOTICE, "Sampling pymc_model as edited (%s).", ", ".join(changed[:5]))
        return job_of(model).fit(
            model,
            method,
            draws=None if draws is None else at_least(1, "draws", draws),
            tune=None if tune is None else at_least(0, "tune", tune),
            chains=at_least(1, "chains", chains),
            random_seed=whole_seed(random_seed),
        )


def at_least(least: int, name: str, value: object) -> int:
    """An option that must be a whole number, and no less than `least`."""
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
