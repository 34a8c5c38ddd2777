"""The No-U-Turn sampler, by nutpie, on a PyMC graph or on a function of a vector."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Unpack

import numpy as np
import xarray as xr

from rarecast.inference.progress import log
from rarecast.inference.samplers.chains import RunOptions, cores, graph_of, reads_graph
from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError

if TYPE_CHECKING:
    from nutpie.sample import CompiledModel


@reads_graph
def sample(
    model: object,
    *,
    start: Mapping[str, Floats] | None = None,
    target_accept: float = 0.85,
    **options: Unpack[RunOptions],
) -> xr.DataTree:
    """Draw from a `pm.Model` or a model's `pymc_model`, from `start` (values by name) if given.

    NUTS cannot move a discrete variable, so where there is one, PyMC gives it a step of its own.
    The result keeps no copy of the data. Its posterior has the attribute `compile_seconds`.
    """
    import nutpie
    import pymc as pm

    log.info("Compiling the model")
    began, graph = time.perf_counter(), graph_of(model)
    if not graph.free_RVs:
        raise InputError("The model has no free variable, so there is nothing to sample.")
    options["tune"] = 1000 if options["tune"] is None else options["tune"]
    if graph.discrete_value_vars:
        steps = {"nuts": {"target_accept": target_accept}} if graph.continuous_value_vars else {}
        trace = pm.sample(
            **options,
            **steps,
            model=graph,
            initvals=start,
            cores=1,
            nuts_sampler="pymc",
            quiet=True,
            compute_convergence_checks=False,
        )
        posterior, stats = _groups(trace)
        if (posterior.sizes["chain"], posterior.sizes["draw"]) != (
            options["chains"],
            options["draws"],
        ):
            raise KeyboardInterrupt  # PyMC caught it, and returned the draws that it had
        seconds = time.perf_counter() - began - trace["posterior"].attrs["sampling_time"]
    else:
        placing = {} if start is None else {"initial_points": start, "jitter_rvs": set()}
        compiled = nutpie.compile_pymc_model(graph, backend="numba", **placing)
        seconds = time.perf_counter() - began
        posterior, stats = _run(compiled, options, cores(), target_accept)
    kept = [variable.name for variable in (*graph.free_RVs, *graph.deterministics)]
    posterior = posterior[kept].assign_attrs(compile_seconds=seconds)
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats})


def sample_function(
    density: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    target_accept: float = 0.85,
    **options: Unpack[RunOptions],
) -> tuple[Floats, dict[str, Floats]]:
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
    posterior, stats = _run(compiled, options, 1, target_accept)
    return posterior["vector"].to_numpy(), {str(name): stats[name].to_numpy() for name in stats}


def _run(
    compiled: "CompiledModel", options: RunOptions, cores: int, target_accept: float
) -> tuple[xr.Dataset, xr.Dataset]:
    import nutpie

    log.info("Sampling %d chains by NUTS", options["chains"])
    if (random_seed := options["random_seed"]) >= 2**64:  # nutpie takes 64 bits
        random_seed = int(np.random.SeedSequence(random_seed).generate_state(1, np.uint64)[0])
    # Left to block, nutpie would catch Ctrl-C and return the draws that it had.
    running = nutpie.sample(
        compiled,
        draws=options["draws"],
        tune=options["tune"] or 1,  # it panics without one step in which to find its step size
        chains=options["chains"],
        cores=cores,
        target_accept=target_accept,
        seed=random_seed,
        save_warmup=False,
        progress_bar=False,
        blocking=False,
    )
    try:
        return _groups(running.wait())
    except KeyboardInterrupt:
        running.cancel()
        raise


def _groups(trace: xr.DataTree) -> tuple[xr.Dataset, xr.Dataset]:
    """The draws, and the statistics that are one number a draw."""
    stats = trace["sample_stats"].to_dataset().drop_attrs()
    scalar_stats = [name for name, stat in stats.items() if stat.ndim == 2 and stat.dtype != object]
    return trace["posterior"].to_dataset().drop_attrs(), stats[scalar_stats]
