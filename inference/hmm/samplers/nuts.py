"""NUTS for an HMM. No trajectory crosses a deep valley, so rival modes are overlaid first."""

import time
from collections.abc import Callable
from functools import partial
from typing import Unpack

import numpy as np
import xarray as xr

from rarecast.inference.hmm.samplers.density import finite, posterior_of
from rarecast.inference.hmm.samplers.mode_jumps import ModeJumps
from rarecast.inference.hmm.samplers.modes import find_modes
from rarecast.inference.hmm.samplers.prior import JointPrior
from rarecast.inference.progress import log
from rarecast.inference.samplers import nuts
from rarecast.inference.samplers.chains import RunOptions
from rarecast.models.arrays import Floats
from rarecast.models.declared import edits
from rarecast.models.hmm.model import HMM

_TUNE, _TARGET_ACCEPT = 500, 0.9


def sample(model: HMM, **options: Unpack[RunOptions]) -> xr.DataTree:
    """Find the modes, and run the chains."""
    if edits(model):  # the search for modes knows only the model as declared
        return nuts.sample(model, target_accept=_TARGET_ACCEPT, **options)
    posterior, rng = posterior_of(model), np.random.default_rng(options["random_seed"])
    return run(model, posterior.prior, ModeJumps(find_modes(model, posterior, rng)), **options)


def run(
    model: HMM, prior: JointPrior, mode_jumps: ModeJumps, **options: Unpack[RunOptions]
) -> xr.DataTree:
    """Run the chains on `pymc_model` itself, or on the overlaid modes if there are rivals."""
    options["tune"] = _TUNE if options["tune"] is None else options["tune"]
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
    **options: Unpack[RunOptions],
) -> xr.DataTree:
    """Draw standard scores by NUTS, then a mode for each. `density` returns its gradient too."""
    rng, gradients = np.random.default_rng(options["random_seed"]), partial(stacked, density)

    def log_density(points: Floats) -> Floats:
        return gradients(points)[0]

    scores, stats = nuts.sample_function(
        lambda score: mode_jumps.gradient(score, gradients),
        np.zeros(len(prior.centre)),
        _TARGET_ACCEPT,
        **options,
    )
    points = np.apply_along_axis(mode_jumps.place, -1, scores, log_density, rng)
    return prior.as_draws(points, stats | {"logp": np.array([*map(log_density, points)])})


def stacked(
    density: Callable[[Floats], tuple[float, Floats]], points: Floats
) -> tuple[Floats, Floats]:
    """The log-density and gradient of each point."""
    return finite(*map(np.array, zip(*map(density, points), strict=True)))
