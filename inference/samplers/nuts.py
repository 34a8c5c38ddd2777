"""The No-U-Turn sampler, by nutpie, for any model that has a `pymc_model`."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from rarecast.inference.progress import log
from rarecast.inference.samplers.chains import cores
from rarecast.models.arrays import Floats


def sample(
    model: Any,
    *,
    draws: int,
    tune: int | None,
    chains: int,
    random_seed: int,
    start: dict[str, Any] | None = None,
    target_accept: float = 0.85,
) -> xr.DataTree:
    """Draw by NUTS, from `start` (values by variable name) where one is given.

    The result keeps no copy of the data. Its posterior has the attribute `compile_seconds`.
    """
    import nutpie

    log.info("Compiling the model")
    began = time.perf_counter()
    declared = model.pymc_model
    placing = {} if start is None else {"initial_points": start, "jitter_rvs": set()}
    compiled = nutpie.compile_pymc_model(declared, backend="numba", **placing)
    compile_seconds = time.perf_counter() - began

    posterior, stats = _run(
        compiled,
        draws=draws,
        tune=1000 if tune is None else tune,
        chains=chains,
        cores=cores(),
        random_seed=random_seed,
        target_accept=target_accept,
    )
    kept = [variable.name for variable in (*declared.free_RVs, *declared.deterministics)]
    posterior = posterior[kept].assign_attrs(compile_seconds=compile_seconds)
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats})


def sample_function(
    density: Callable[[Floats], tuple[float, Floats]], start: Floats, **options: Any
) -> tuple[Floats, dict[str, Any]]:
    """Draw vectors from a function that gives a log-density and its gradient.

    It returns them as (chain, draw, entry), with the sampler's statistics by name. The chains run
    in turn, so the function need not be safe for threads, which would only queue for Python.
    """
    from nutpie.compiled_pyfunc import from_pyfunc

    compiled = from_pyfunc(
        len(start),
        make_logp_fn=lambda: np.errstate(all="ignore")(density),  # a wild step is a divergence
        make_expand_fn=lambda *_: lambda vector: {"vector": vector},
        expanded_dtypes=[start.dtype],
        expanded_shapes=[start.shape],
        expanded_names=["vector"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).normal(start),
    )
    posterior, stats = _run(compiled, cores=1, **options)
    return posterior["vector"].to_numpy(), {str(name): stats[name].to_numpy() for name in stats}


def _run(
    compiled: Any, *, chains: int, random_seed: int, **options: Any
) -> tuple[xr.Dataset, xr.Dataset]:
    """The draws, and the statistics that are one number a draw."""
    import nutpie

    log.info("Sampling %d chains by NUTS", chains)
    trace = nutpie.sample(
        compiled, chains=chains, seed=random_seed, save_warmup=False, progress_bar=False, **options
    )
    stats = trace["sample_stats"].to_dataset().drop_attrs()
    scalar_stats = [name for name, stat in stats.items() if stat.ndim == 2 and stat.dtype != object]
    return trace["posterior"].to_dataset().drop_attrs(), stats[scalar_stats]
