"""Log scores by which to compare HMMs: of each entity, or of each step of a rolling forecast."""

from functools import cached_property
from itertools import pairwise

import numpy as np
import xarray as xr
from scipy.special import logsumexp
from xarray.core import indexing

from rarecast.inference.diagnostics.estimators import ess_bulk
from rarecast.inference.hmm.filtering.paths import forecasts
from rarecast.inference.hmm.parameters import parameter_batch, parameter_draws
from rarecast.inference.hmm.samplers.density import in_batches
from rarecast.inference.samplers.chains import RunOptions
from rarecast.inference.sampling import at_least, job_of, sampler_for, whole_seed
from rarecast.models.arrays import Bools, Floats, Seed
from rarecast.models.errors import InputError
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import NUMPY, Parameters
from rarecast.models.hmm.model import HMM

_MOST_VALUES = 100_000_000  # draws x entities, beyond which the draws are thinned
_CHEAP_VALUES, _CHEAP_WORK = 2_000_000, 1_000_000_000
_ENOUGH_TO_SCORE = 50  # effective draws, which leave a total log score within about one unit


def is_cheap(likelihood: Likelihood, idata: xr.DataTree) -> bool:
    """Whether the log-likelihood of every draw is small and quick enough to attach unasked."""
    draws = idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"]
    return draws * _unit(likelihood)[1] <= _CHEAP_VALUES and draws * likelihood.work <= _CHEAP_WORK


def with_log_likelihood(likelihood: Likelihood, idata: xr.DataTree) -> xr.DataTree:
    """The draws, with a `log_likelihood` group that is computed when it is first read."""
    sizes, (unit, count) = idata["posterior"].sizes, _unit(likelihood)
    step = -(-sizes["chain"] * sizes["draw"] * count // _MOST_VALUES)
    idata = idata.isel(draw=slice(None, None, step)).copy()
    posterior = idata["posterior"].to_dataset()
    array = ("chain", "draw", unit), indexing.LazilyIndexedArray(_Scores(likelihood, posterior))
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], unit: np.arange(count)}
    idata["log_likelihood"] = xr.Dataset({likelihood.spec.observed_name: array}, coords)
    return idata


class _Scores(xr.backends.BackendArray):
    """(chain, draw, unit), in the form in which xarray takes an array that it loads on demand."""

    def __init__(self, likelihood: Likelihood, posterior: xr.Dataset) -> None:
        self._likelihood, self._batch = likelihood, parameter_batch(posterior, likelihood.spec)
        self._unit, count = _unit(likelihood)
        self.shape = posterior.sizes["chain"], posterior.sizes["draw"], count
        self.dtype = np.dtype(float)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Floats:
        support, take = indexing.IndexingSupport.BASIC, self._loaded.__getitem__
        return np.asarray(indexing.explicit_indexing_adapter(key, self.shape, support, take))

    @cached_property
    def _loaded(self) -> Floats:
        scores = in_batches(self._of_batch, self._batch, self._likelihood.work)[self._unit]
        return np.asarray(scores.reshape(self.shape))

    def _of_batch(self, batch: Parameters) -> Parameters:
        if self._unit == "row":
            return {"row": _given_other_rows(self._likelihood, batch)}
        return {"entity": np.array([*map(calls.log_likelihood, self._likelihood.each(batch))])}


def _unit(likelihood: Likelihood) -> tuple[str, int]:
    if len(likelihood.lengths) > 1 or likelihood.spec.level_points > 1:
        return "entity", len(likelihood.lengths)
    return "row", int(_modelled(likelihood).sum())


def _modelled(likelihood: Likelihood) -> Bools:
    columns = range(len(likelihood.spec.emissions))
    return np.asarray(np.any([likelihood.rows.filled(likelihood.spec, c)[1] for c in columns], 0))


def _given_other_rows(likelihood: Likelihood, batch: Parameters) -> Floats:
    """Each row's log-density given the others, which is -log E[1 / p(row | state) | all rows]."""
    spec, rows, layout = likelihood.spec, likelihood.rows, likelihood.layout
    smoothed = np.array([layout.unpack(calls.smoothed(one)) for one in likelihood.each(batch)])
    with np.errstate(all="ignore"):
        density = sum(rows.log_density(NUMPY, spec, batch, c) for c in range(len(spec.emissions)))
        terms = np.where(smoothed > 0, np.log(smoothed) - np.squeeze(density, -2), -np.inf)
    return np.asarray(-logsumexp(terms[:, _modelled(likelihood)], axis=-1))


def rolling_forecast(model: HMM, refits: int, random_seed: Seed) -> xr.DataArray:
    """Leave-future-out log scores (Bürkner, Gabry and Vehtari, 2020).

    The model is refitted to the rows before each of `refits` origins. Between origins its draws
    take in each step as it passes, through their importance weights.
    """
    seed = whole_seed(random_seed)
    likelihood, step = model.likelihood, model.rows.step
    times = np.unique(step[(~np.isnan(model.rows.values)).any(axis=1)])
    if len(times) < 8:
        raise InputError(
            f"A rolling forecast needs values at 8 time steps or more, not {len(times)}."
        )
    count = at_least(1, "refits", refits)
    origins, scores = np.unique(np.linspace(len(times) / 4, len(times), count + 1).astype(int)), []
    for origin, end in pairwise(origins):
        past = model.rows.of_entities(likelihood.first < times[origin])
        draws = _refit(model.on_rows(past.take(past.step < times[origin])), seed)
        by_row = np.array([forecasts(likelihood, draw)[1] for draw in draws])
        by_time = np.column_stack([by_row[:, step == t].sum(axis=1) for t in times[origin:end]])
        joint = logsumexp(by_time.cumsum(axis=1), axis=0) - np.log(len(by_time))
        scores.append(np.diff(joint, prepend=0))
    return xr.DataArray(np.concatenate(scores), {"step": times[origins[0] :]}, "step", "log_score")


def _refit(model: HMM, seed: int) -> list[Parameters]:
    """Draws to score by. Few need be independent, so NUTS and its compiling are a last resort."""
    options = RunOptions(draws=250, tune=None, chains=4, random_seed=seed)
    idata = sampler_for(model, "metropolis")(model, **options)
    if ess_bulk(idata["sample_stats"]["logp"].to_numpy()) < _ENOUGH_TO_SCORE:
        idata = job_of(model).fit(model, "auto", **options).idata
    return parameter_draws(idata["posterior"].to_dataset(), model.spec)
