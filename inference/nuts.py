"""The No-U-Turn sampler, by nutpie, for any model that has a `pymc_model`."""

import time
from typing import Any

import xarray as xr

from rarecast.inference.progress import log
from rarecast.inference.sampler import cores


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

    log.info("Sampling %d chains by NUTS", chains)
    trace = nutpie.sample(
        compiled,
        draws=draws,
        tune=1000 if tune is None else tune,
        chains=chains,
        cores=cores(),
        seed=random_seed,
        target_accept=target_accept,
        save_warmup=False,
        progress_bar=False,
    )
    kept = [variable.name for variable in (*declared.free_RVs, *declared.deterministics)]
    posterior = trace["posterior"].to_dataset()[kept].drop_attrs()
    stats = trace["sample_stats"].to_dataset().drop_attrs()
    scalar_stats = [name for name, stat in stats.items() if stat.ndim == 2 and stat.dtype != object]
    return xr.DataTree.from_dict(
        {
            "posterior": posterior.assign_attrs(compile_seconds=compile_seconds),
            "sample_stats": stats[scalar_stats],
        }
    )
