"""Whether several sets of draws come from one posterior, in Monte Carlo standard errors."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtr

from rarecast.inference.diagnostics.estimators import TAILS, ess_mean, ess_quantile
from rarecast.inference.diagnostics.mixing import LEAST_DRAWS, scalars, variables, varies
from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError

FALSE_ALARMS = 0.01
# An ESS is itself an estimate, about as noisy as a variance from a fifth as many draws.
_DEGREES_OF_FREEDOM_PER_ESS = 0.2


def differences(
    posteriors: Mapping[str, xr.Dataset], var_names: str | Iterable[str] | None = None
) -> pd.DataFrame:
    """Set each posterior against the first: one row a sampler, parameter and statistic.

    `z` is the difference in Monte Carlo standard errors. `p_value` is adjusted for the number of
    rows by Bonferroni's rule, so that right samplers show any row that `differs` once in 100 runs.
    """
    (first, reference), *others = posteriors.items()
    wanted = variables(reference, var_names)
    tables = []
    for sampler, posterior in others:
        shared = [name for name in wanted if name in posterior]
        if not shared:
            raise InputError(f"Sampler {sampler!r} returned none of {wanted}. Return at least one.")
        labels, ours = _checked(first, reference, shared)
        _, theirs = _checked(sampler, posterior, shared)
        constant = ~varies(ours) & ~varies(theirs) & np.isclose(ours[:, 0, 0], theirs[:, 0, 0])
        ours, theirs = ours[~constant], theirs[~constant]
        with np.errstate(all="ignore"):
            estimates = {
                "mean": _mean(ours, theirs),
                **{f"q{100 * tail:02.0f}": _quantile(ours, theirs, tail) for tail in TAILS},
            }
        keys = {"sampler": sampler, "parameter": np.array(labels)[~constant]}
        tables += [
            pd.DataFrame(keys | {"statistic": statistic} | estimate)
            for statistic, estimate in estimates.items()
        ]
    table = pd.concat(tables, ignore_index=True)
    freedom = np.maximum(_DEGREES_OF_FREEDOM_PER_ESS * table.pop("ess"), 3)
    p_value = np.minimum(2 * stdtr(freedom, -table["z"].abs()) * len(table), 1)
    return table.assign(p_value=p_value, differs=p_value < FALSE_ALARMS)


def _checked(sampler: str, posterior: xr.Dataset, shared: list[str]) -> tuple[list[str], Floats]:
    labels, draws = scalars(posterior, shared)
    if draws.shape[2] < LEAST_DRAWS:
        raise InputError(
            f"Sampler {sampler!r} returned {draws.shape[1]} chains of {draws.shape[2]} draws. "
            f"Give at least {LEAST_DRAWS} draws, on the axes (chain, draw, ...)."
        )
    broken = np.isnan(draws).any(axis=(1, 2))
    if broken.any():
        raise InputError(
            f"Sampler {sampler!r} returned NaN for {labels[broken.argmax()]}. Mend it."
        )
    return labels, draws


def _mean(ours: Floats, theirs: Floats) -> dict[str, Floats]:
    pair = ours, theirs
    # The variance of a tiny parameter would underflow, so each is scaled first.
    scale = np.maximum(*(np.ptp(draws, axis=(1, 2)) for draws in pair)).clip(1e-300)[:, None, None]
    ess = np.array([ess_mean(draws) for draws in pair])
    variance = np.array([(draws / scale).var(axis=(1, 2), ddof=1) for draws in pair])
    reference, value = (draws.mean(axis=(1, 2)) for draws in pair)
    z = (value - reference) / scale.ravel() / np.sqrt((variance / ess).sum(axis=0))
    return {"reference": reference, "value": value, "z": z, "ess": ess.min(axis=0)}


def _quantile(ours: Floats, theirs: Floats, tail: float) -> dict[str, Floats]:
    """Compare the shares of draws below the pooled quantile.

    That is the difference of the quantiles to first order, and stays near normal where a
    parameter is discrete or spans many orders of magnitude.
    """
    pair = ours, theirs
    flat = [draws.reshape(len(draws), draws.shape[1] * draws.shape[2]) for draws in pair]
    pooled = np.hstack(flat)
    cut = np.quantile(pooled, tail, axis=1, keepdims=True)
    share = (pooled <= cut).mean(axis=1)
    ess = np.array([ess_quantile(draws, tail) for draws in pair])
    gap = (flat[0] <= cut).mean(axis=1) - (flat[1] <= cut).mean(axis=1)
    z = np.where(gap, gap / np.sqrt(share * (1 - share) * (1 / ess).sum(axis=0)), 0)
    reference, value = (np.quantile(draws, tail, axis=1) for draws in flat)
    return {"reference": reference, "value": value, "z": z, "ess": ess.min(axis=0)}
