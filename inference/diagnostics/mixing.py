"""R-hat and effective sample sizes for a posterior of any number of parameters."""

from collections.abc import Iterable
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.inference.diagnostics.estimators import ess_bulk, ess_tail, r_hat
from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.errors import choose
from rarecast.models.frames import names

LEAST_DRAWS = 4
# Ranking takes a millisecond a parameter, so a large posterior is screened first.
_MOST_MEASURED = 200
_AT_ONCE = 16
_BATCHES = 10
_HUGE = 1e150


def variables(posterior: xr.Dataset, var_names: str | Iterable[str] | None) -> list[str]:
    """The variables that were asked for, or else all."""
    every = [str(name) for name in posterior]
    return [choose("variable", name, every) for name in names(var_names)] or every


def scalars(
    posterior: xr.Dataset, var_names: str | Iterable[str] | None = None
) -> tuple[list[str], Floats]:
    """Each scalar parameter's label, such as `mean[fraud]`, and draws (parameter, chain, draw)."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    labels, blocks = [], [np.empty((0, *shape))]
    for name in variables(posterior, var_names):
        variable = posterior[name]
        if variable.dtype.kind not in "biuf" or not {"chain", "draw"} <= set(variable.dims):
            continue
        variable = variable.transpose(..., "chain", "draw")
        for place in product(*(map(str, variable[dim].values) for dim in variable.dims[:-2])):
            labels.append(f"{name}[{', '.join(place)}]" if place else name)
        blocks.append(variable.values.reshape(-1, *shape))
    draws = np.concatenate(blocks)
    return labels, draws.clip(-_HUGE, _HUGE, out=draws)


def varies(draws: Floats) -> Bools:
    """Which parameters move by more than rounding."""
    low, high = draws.min(axis=(1, 2)), draws.max(axis=(1, 2))
    return np.asarray(high - low > 1e-13 * np.maximum(-low, high))


def mixing(labels: list[str], draws: Floats) -> pd.DataFrame:
    """`r_hat`, `ess_bulk` and `ess_tail` of the parameters that vary.

    Of many parameters, those that look worst are measured, and beside them an even spread that
    is marked `typical`.
    """
    typical = worst = np.flatnonzero(varies(draws))
    if len(typical) > _MOST_MEASURED:
        share = _MOST_MEASURED // 2
        worst = _slowest(draws, typical, share)
        typical = typical[np.linspace(0, len(typical) - 1, share).astype(int)]
    chosen = np.union1d(typical, worst)
    columns = ["r_hat", "ess_bulk", "ess_tail"]
    table = pd.DataFrame(np.nan, [labels[i] for i in chosen], columns)
    if len(chosen) and draws.shape[2] >= LEAST_DRAWS:
        blocks = np.array_split(chosen, -(-len(chosen) // _AT_ONCE))
        table[columns] = np.concatenate([_measure(draws[block]) for block in blocks])
    return table.assign(typical=np.isin(chosen, typical))


def _measure(draws: Floats) -> Floats:
    agreement = r_hat(draws) if draws.shape[1] > 1 else np.full(len(draws), np.nan)
    return np.column_stack([agreement, ess_bulk(draws), ess_tail(draws)])


def _slowest(draws: Floats, among: Ints, count: int) -> Ints:
    """The parameters whose location or spread differs most between chains or batches of draws."""
    batches = min(_BATCHES, draws.shape[2])
    length = draws.shape[2] // batches
    scores = []
    for block in np.array_split(among, -(-len(among) // _MOST_MEASURED)):
        values = draws[block, :, : batches * length].reshape(len(block), -1, batches, length)
        values = values - values.mean(axis=(1, 2, 3), keepdims=True)
        shares = []
        for statistic in values, np.abs(values):
            total = statistic.var(axis=(1, 2, 3)) + np.finfo(float).tiny
            means = statistic.mean(axis=3)
            shares.append((means.var(axis=(1, 2)) + batches * means.mean(2).var(1)) / total)
        scores.append(np.maximum(*shares))
    return among[np.argsort(np.concatenate(scores))[-count:]]
