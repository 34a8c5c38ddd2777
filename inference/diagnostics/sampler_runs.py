"""Running a built-in sampler or a user's own on a model, against the clock."""

import inspect
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from rarecast.inference.progress import log
from rarecast.inference.samplers.chains import as_tree, graph_of
from rarecast.inference.sampling import sampler_for, samplers_for
from rarecast.models.declared import Model, edits
from rarecast.models.errors import InputError, choose

type AnySampler = str | Callable[..., object]

_OWN_TUNE = 1000
_PROTOCOL = "Return a DataTree, or a dict of (chain, draw, ...) arrays by variable name."


@dataclass(frozen=True)
class Run:
    """A sampler's draws, and the wall-clock seconds that compiling and then sampling took."""

    idata: xr.DataTree
    compile_seconds: float
    sample_seconds: float


def named_samplers(
    model: Model, samplers: Iterable[AnySampler] | Mapping[str, AnySampler] | None
) -> dict[str, AnySampler]:
    """At least two samplers, each under a name of its own. None is all that suit the model."""
    built_in = samplers_for(model)
    if samplers is None:
        samplers = sorted(built_in, key=lambda name: (name != "exact", name != "nuts"))
    elif isinstance(samplers, str) or callable(samplers):
        samplers = [samplers]
    if isinstance(samplers, Mapping):
        named = {str(name): sampler for name, sampler in samplers.items()}
    else:
        named, seen = {}, Counter[str]()
        for sampler in samplers:
            name = sampler if isinstance(sampler, str) else getattr(sampler, "__name__", "own")
            seen[name] += 1
            named[name if seen[name] == 1 else f"{name} {seen[name]}"] = sampler
    for sampler in named.values():
        if not callable(sampler):
            if edits(model):
                sampler_for(model, sampler)
            choose(f"sampler for this {type(model).__name__}:", sampler, built_in)
    if len(named) < 2:
        raise InputError(
            f"A comparison needs two samplers. Give functions of your own, or any of {[*built_in]}."
        )
    return named


def run_all(
    model: Model,
    samplers: Mapping[str, AnySampler],
    draws: int,
    tune: int | None,
    chains: int,
    seed: int,
) -> dict[str, Run]:
    """Run each on a stream of its own, and label a user's draws as the model labels them."""
    runs, seeds = {}, np.random.default_rng(seed).integers(2**31, size=len(samplers)).tolist()
    for (name, given), own_seed in zip(samplers.items(), seeds, strict=True):
        log.info("Sampling by %s", name)
        sampler = (
            sampler_for(model, given) if isinstance(given, str) else partial(_own, name, given)
        )
        runs[name] = _timed(
            partial(sampler, model, draws=draws, tune=tune, chains=chains, random_seed=own_seed)
        )
    built_in = [runs[name] for name, sampler in samplers.items() if isinstance(sampler, str)]
    layout = built_in[0].idata["posterior"].to_dataset() if built_in else _declared_layout(model)
    return {
        name: run if isinstance(samplers[name], str) else _labelled(name, run, layout)
        for name, run in runs.items()
    }


def _timed(sample: Callable[[], xr.DataTree]) -> Run:
    from numba.core.event import install_timer

    in_numba, began = [0.0], time.perf_counter()
    with install_timer("numba:compiler_lock", in_numba.append), threadpool_limits(1, "blas"):
        idata = sample()
    seconds = time.perf_counter() - began
    compiling = max(*in_numba, float(idata["posterior"].attrs.get("compile_seconds", 0)))
    return Run(idata, compiling, max(seconds - compiling, 1e-6))


def _own(
    name: str, sampler: Callable[..., object], model: Model, **options: int | None
) -> xr.DataTree:
    """Call a user's sampler with the keywords that it accepts."""
    parameters = inspect.signature(sampler).parameters
    if options["tune"] is None:
        own = parameters["tune"].default if "tune" in parameters else None
        options["tune"] = own if isinstance(own, int) else _OWN_TUNE
    seed = options["random_seed"]
    offered = options | {"seed": seed, "rng": np.random.default_rng(seed)}
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    named = {word: value for word, value in offered.items() if word in parameters}
    result = sampler(model, **(options if takes_all else {}) | named)
    result = getattr(result, "idata", result)
    if isinstance(result, xr.Dataset):
        result = xr.DataTree.from_dict({"posterior": result})
    elif isinstance(result, Mapping) and not isinstance(result, xr.DataTree):
        shapes = {np.shape(values)[:2] for values in result.values()}
        if len(shapes) != 1 or len(next(iter(shapes))) != 2:
            raise InputError(f"Sampler {name!r} returned shapes that begin {shapes}. {_PROTOCOL}")
        result = as_tree(result, dims={}, coords={})
    if not isinstance(result, xr.DataTree) or "posterior" not in result:
        raise InputError(f"Sampler {name!r} returned no posterior. {_PROTOCOL}")
    if not {"chain", "draw"} <= set(result["posterior"].dims):
        raise InputError(f"Sampler {name!r} returned no 'chain' and 'draw'. {_PROTOCOL}")
    return result


def _declared_layout(model: Model) -> xr.Dataset:
    """One draw of zeros, for the names, dims and coordinates of the model's variables."""
    declared, zeros = graph_of(model), {}
    dims, coords = declared.named_vars_to_dims, declared.coords
    for variable in (*declared.free_RVs, *declared.deterministics):
        shape = [len(coords[dim]) for dim in dims.get(variable.name, ())] or variable.type.shape
        zeros[variable.name] = np.zeros((1, 1, *shape))
    return as_tree(zeros, dims=dims, coords=coords)["posterior"].to_dataset()


def _labelled(name: str, run: Run, layout: xr.Dataset) -> Run:
    """Keep the model's variables. Axes are matched by label where they have one, else in order."""
    given, variables = run.idata["posterior"].to_dataset(), {}
    for key in [key for key in layout if key in given]:
        wanted = layout[key].isel(chain=0, draw=0, drop=True)
        values = given[key].transpose("chain", "draw", ...)
        if set(values.dims[2:]) == set(wanted.dims):
            values = values.transpose("chain", "draw", *wanted.dims)
            for dim, labels in wanted.indexes.items():
                if set(values[dim].values) == set(labels):
                    values = values.sel({dim: labels})
                elif set(values[dim].values) == set(range(len(labels))):  # labelled by position
                    values = values.sortby(dim)
        if values.shape[2:] != wanted.shape:
            raise InputError(
                f"Sampler {name!r} returned {key!r} with shape {values.shape}. "
                f"Give it the shape {('chain', 'draw', *wanted.shape)}."
            )
        variables[key] = xr.DataArray(values.values, wanted.coords, ("chain", "draw", *wanted.dims))
    if not variables:
        raise InputError(
            f"Sampler {name!r} returned {[*given]}, none of them a variable of the model. "
            f"Use the names {[*layout]}."
        )
    idata = run.idata.copy()
    idata["posterior"] = xr.Dataset(variables, {dim: given[dim] for dim in ("chain", "draw")})
    return replace(run, idata=idata)
