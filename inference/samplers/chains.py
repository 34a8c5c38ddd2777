"""What a sampler is, and the helpers that hand-written ones share."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, Unpack  # noqa: TID251 (see Sampler)

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from rarecast.models.partitions import on_a_worker

if TYPE_CHECKING:
    import pymc as pm


class RunOptions(TypedDict):
    """What every sampler is told. `tune` iterations are discarded; None is the sampler's choice."""

    draws: int
    tune: int | None
    chains: int
    random_seed: int


class Sampler(Protocol):
    """Draws from the density of `model.pymc_model`.

    The result has a `posterior` group with that model's free variables and deterministics,
    under the same names and dims. Each sampler takes its own kind of model.
    """

    def __call__(self, model: Any, **options: Unpack[RunOptions]) -> xr.DataTree:
        """Run the chains."""


def reads_graph[S: Callable[..., xr.DataTree]](sampler: S) -> S:
    """Mark a sampler that takes its density from `pymc_model` itself, and so follows edits."""
    vars(sampler)["reads_graph"] = True
    return sampler


def graph_of(model: object) -> "pm.Model":
    """A model's `pymc_model`, or a plain PyMC model itself."""
    return getattr(model, "pymc_model", model)


def cores() -> int:
    """The number of cores that this process may use, or 1 in a task of a Dask cluster."""
    if on_a_worker():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads[T, R](work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over every core, in order. It pays where `work` spends its time in kernels."""
    pool = ThreadPoolExecutor(cores())
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def run_chains[R](
    chain: Callable[[np.random.Generator], R], chains: int, random_seed: int
) -> list[R]:
    """Run chains side by side, each on a stream of its own."""
    return in_threads(chain, np.random.default_rng(random_seed).spawn(chains))


def as_tree(
    posterior: Mapping[str, ArrayLike],
    *,
    dims: Mapping[str, Iterable[str]],
    coords: Mapping[str, Collection[object]],
    sample_stats: Mapping[str, ArrayLike] | None = None,
) -> xr.DataTree:
    """Label arrays of shape (chain, draw, ...) as ArviZ expects."""

    def group(arrays: Mapping[str, ArrayLike]) -> xr.Dataset:
        variables = {}
        for name, values in arrays.items():
            unnamed = (f"{name}_dim_{axis}" for axis in range(np.ndim(values) - 2))
            variables[name] = (("chain", "draw", *dims.get(name, unnamed)), np.asarray(values))
        data = xr.Dataset(variables)
        return data.assign_coords(
            {dim: np.asarray(coords.get(str(dim), range(n))) for dim, n in data.sizes.items()}
        )

    groups = {"posterior": posterior, "sample_stats": sample_stats}
    return xr.DataTree.from_dict({name: group(arrays) for name, arrays in groups.items() if arrays})
