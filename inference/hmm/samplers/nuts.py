"""NUTS for an HMM. No trajectory crosses a deep valley, so rival modes are overlaid first."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rarecast.inference.hmm.samplers.density import finite, posterior_of
from rarecast.inference.hmm.samplers.mode_jumps import ModeJumps
from rarecast.inference.hmm.samplers.modes import find_modes
from rarecast.inference.hmm.samplers.prior import JointPrior
from rarecast.inference.progress import log
from rarecast.inference.samplers import nuts
from rarecast.models.arrays import Floats
from rarecast.models.declared import edits
from rarecast.models.hmm.model import HMM

_TUNE, _TARGET_ACCEPT = 500, 0.9


def sample(
    model: HMM, *, draws: int, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """Find the modes, and run the chains."""
    if edits(model):  # the search for modes knows only the model as declared
        on_graph = partial(nuts.sample, model, target_accept=_TARGET_ACCEPT)
        return on_graph(draws=draws, tune=tune, chains=chains, random_seed=random_seed)
    posterior = posterior_of(model)
    mode_jumps = ModeJumps(find_modes(model, posterior, np.random.default_rng(random_seed)))
    return run(model, posterior.prior, mode_jumps, draws, tune, chains, random_seed)


def run(
    model: HMM,
    prior: JointPrior,
    mode_jumps: ModeJumps,
    draws: int,
    tune: int | None,
    chains: int,
    seed: int,
) -> xr.DataTree:
    """Run the chains on `pymc_model` itself, or on the overlaid modes if there are rivals."""
    tune = _TUNE if tune is None else tune
    options: dict[str, Any] = {"draws": draws, "tune": tune, "chains": chains, "random_seed": seed}
    if not mode_jumps.has_rivals:
        _, values = prior.at(mode_jumps.modes[0].point[None])
        start = {name: values[name][0] for name in model.priors}
        return nuts.sample(model, **options, start=start, target_accept=_TARGET_ACCEPT)

    log.info("Compiling the model, which has %d modes", len(mode_jumps.modes))
    began = time.perf_counter()
    density = model.pymc_model.logp_dlogp_function(ravel_inputs=True)
    density.set_extra_values({})
    density(mode_jumps.modes[0].point)  # Numba compiles at the first call
    compile_seconds = time.perf_counter() - began
    idata = overlaid(density, prior, mode_jumps, **options)
    idata["posterior"].attrs["compile_seconds"] = compile_seconds
    return idata


def overlaid(
    density: Callable[[Floats], tuple[float, Floats]],
    prior: JointPrior,
    mode_jumps: ModeJumps,
    *,
    random_seed: int,
    **options: int,
) -> xr.DataTree:
    """Draw standard scores by NUTS, then a mode for each. `density` returns its gradient too."""
    rng, gradients = np.random.default_rng(random_seed), partial(stacked, density)

    def log_density(points: Floats) -> Floats:
        return gradients(points)[0]

    scores, stats = nuts.sample_function(
        lambda score: mode_jumps.gradient(score, gradients),
        np.zeros(len(prior.centre)),
        **options,
        random_seed=random_seed,
        target_accept=_TARGET_ACCEPT,
    )
    points = np.apply_along_axis(mode_jumps.place, -1, scores, log_density, rng)
    return prior.as_draws(points, stats | {"logp": np.array([*map(log_density, points)])})


def stacked(
    density: Callable[[Floats], tuple[float, Floats]], points: Floats
) -> tuple[Floats, Floats]:
    """The log-density and gradient of each point."""
    return finite(*map(np.array, zip(*map(density, points), strict=True)))
