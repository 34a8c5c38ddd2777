"""Whether a sampler converged, asked of its draws alone and answered in plain words."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtri

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.diagnostics.estimators import ess_bulk, ess_tail
from rarecast.inference.diagnostics.mixing import LEAST_DRAWS, mixing, scalars, varies
from rarecast.models.arrays import Floats

# The first two are those of Vehtari et al. (2021), "Rank-normalization, folding, and localization".
_MOST_R_HAT = 1.01
_ENOUGH_ESS = 400
_LEAST_ESS = 100
_MOST_SHORT_OF_ESS = 0.1
_FALSE_ALARMS = 0.002
_LEAST_BFMI = 0.3
_MOST_AT_FULL_DEPTH = 0.05
_DEFAULT_DEPTH = 10
_LEAST_DRAWS_FOR_SHAPE = 30

_OF_DRAWS = ("r_hat", "ess_bulk", "ess_tail", "modes")
_LONGER = "Fit again with more draws and more tune."


def convergence_checks(
    idata: xr.DataTree, var_names: str | Iterable[str] | None = None
) -> list[Check]:
    """Check R-hat, bulk and tail ESS, modes, divergences, energy and tree depth.

    Parameters
    ----------
    idata
        A `posterior` group from any sampler, and `sample_stats` where it keeps them.
    var_names
        The variables to check. By default, all.
    """
    labels, draws = scalars(idata["posterior"].to_dataset(), var_names)
    stats = idata["sample_stats"].to_dataset() if "sample_stats" in idata else xr.Dataset()
    return [
        *_draw_checks(labels, draws, _statistic(stats, "logp", "lp")),
        _divergences(stats),
        _energy(stats),
        _tree_depth(stats),
    ]


def _draw_checks(labels: list[str], draws: Floats, logp: Floats | None) -> list[Check]:
    _, chains, length = draws.shape

    def skipped(reason: str) -> list[Check]:
        return [Check(name, "skipped", reason) for name in _OF_DRAWS]

    broken = np.isnan(draws).any(axis=(1, 2))
    if broken.any():
        finding = f"Some draws of {labels[broken.argmax()]} are NaN."
        advice = "Try another method, and look for extreme values in the data or the priors."
        return [Check("draws", "failed", finding, advice), *skipped(finding)]
    moving = int(varies(draws).sum())
    if not moving:
        return skipped("No parameter varies from draw to draw.")
    if length < LEAST_DRAWS:
        return skipped(f"It needs at least {LEAST_DRAWS} draws a chain.")

    table, by_label = mixing(labels, draws), dict(zip(labels, draws, strict=True))
    measured = {label: by_label[label] for label in table.index}
    # The ESS within the chains can only excuse a parameter, so it is found for the doubtful alone.
    starved = table[["ess_bulk", "ess_tail"]].min(axis=1) < _LEAST_ESS
    doubtful = starved | ~(table["r_hat"] <= _MOST_R_HAT)
    pairs = zip(measured.values(), doubtful, strict=True)
    table["ess_within"] = [_ess_within(x) if wanted else np.inf for x, wanted in pairs]
    sizes = [
        _ess(table, "ess_bulk", "means and medians"),
        _ess(table, "ess_tail", "the ends of intervals"),
    ]
    if chains == 1:
        r_hat, _, _, modes = skipped("It needs at least two chains.")
        return [r_hat, *sizes, modes]
    return [_r_hat(table, chains, moving), *sizes, _modes(measured, logp)]


def _ess_within(draws: Floats) -> float:
    """The smaller ESS, once every half of a chain is moved to the same median."""
    halves = np.array_split(draws, 2, axis=1)
    centred = np.hstack([half - np.median(half, axis=1, keepdims=True) for half in halves])
    return float(min(ess_bulk(centred), ess_tail(centred)))


def _r_hat(table: pd.DataFrame, chains: int, parameters: int) -> Check:
    # In a healthy fit, R-hat^2 - 1 is about chi-square(h - 1) / (h - 1) * h / ESS, for h half
    # chains. The limit rises above 1.01 to what the worst of this many reaches by chance.
    halves = 2 * chains
    chance = chdtri(halves - 1, _FALSE_ALARMS / (2 * parameters)) * halves / (halves - 1)
    limit = np.sqrt(1 + chance / table["ess_within"].clip(lower=_ENOUGH_ESS))
    r_hat = table["r_hat"].fillna(np.inf)
    over = r_hat[r_hat > limit.clip(lower=_MOST_R_HAT)]
    if over.empty:
        finding = f"The chains agree: the largest R-hat is {r_hat.max():.3f}"
        ending = "." if r_hat.max() <= _MOST_R_HAT else ", which chance explains."
        return Check("r_hat", "passed", finding + ending)
    return Check(
        "r_hat",
        "failed",
        f"The chains disagree about {over.idxmax()}: its R-hat is {over.max():.3f}, "
        f"and should be near {_MOST_R_HAT} or below.",
        f"{_LONGER} If it stays high, try a simpler model or tighter priors.",
    )


def _ess(table: pd.DataFrame, name: str, purpose: str) -> Check:
    ess = table[name]
    # One estimate among thousands may be low by chance, but then it recovers within the chains.
    starved = (ess < _LEAST_ESS) & (table["ess_within"] < _ENOUGH_ESS)
    short = (ess[table["typical"]] < _ENOUGH_ESS).mean() > _MOST_SHORT_OF_ESS
    ok = not (starved.any() or short)
    finding = (
        f"For {purpose}, the draws of {ess.idxmin()} are worth {ess.min():,.0f} independent ones"
    )
    ending = ", the fewest of any parameter." if ok else f", and {_ENOUGH_ESS} are wanted."
    return Check.judge(name, ok=ok, finding=finding + ending, advice=_LONGER)


def _modes(measured: dict[str, Floats], logp: Floats | None) -> Check:
    if next(iter(measured.values())).shape[1] < _LEAST_DRAWS_FOR_SHAPE:
        return _too_short("modes")
    advice = (
        "The model has several explanations of the data, or its chains barely move. "
        "Try fewer states or terms, or priors that rule out the explanations you do not mean."
    )
    if logp is not None and (pair := _apart(logp, tail=0.2)):
        low, high = pair
        gap = np.median(logp[high]) - np.median(logp[low])
        finding = (
            f"Chain {low} is stuck in a different mode: its log density is {gap:,.1f} "
            f"below that of chain {high}."
        )
        return Check("modes", "failed", finding, advice)
    for label, draws in measured.items():
        if pair := _apart(draws, tail=0.1):
            low, high = pair
            finding = (
                f"The chains are stuck in different modes: {label} stays near "
                f"{np.median(draws[low]):.4g} in chain {low}, "
                f"and near {np.median(draws[high]):.4g} in chain {high}."
            )
            return Check("modes", "failed", finding, advice)
    return Check("modes", "passed", "Every chain explores the same region.")


def _apart(draws: Floats, tail: float) -> tuple[int, int] | None:
    """A lower and a higher chain that do not overlap but for their tails, if there are such."""
    bottom, top = np.quantile(draws, [tail, 1 - tail], axis=1, method="nearest")
    return (int(top.argmin()), int(bottom.argmax())) if top.min() < bottom.max() else None


def _divergences(stats: xr.Dataset) -> Check:
    diverging = _statistic(stats, "diverging")
    if diverging is None:
        return _not_recorded("divergences")
    count = int(diverging.sum())
    harm = ", so the sampler may have missed part of the posterior" if count else ""
    return Check.judge(
        "divergences",
        ok=count == 0,
        finding=f"{count:,} of {diverging.size:,} trajectories diverged{harm}.",
        advice="Try more tune, tighter priors, a simpler model or another method.",
    )


def _energy(stats: xr.Dataset) -> Check:
    energy = _statistic(stats, "energy")
    if energy is None or not np.ptp(energy, axis=1).all():
        return _not_recorded("energy")
    if energy.shape[1] < _LEAST_DRAWS_FOR_SHAPE:
        return _too_short("energy")
    bfmi = float(np.min((np.diff(energy) ** 2).mean(axis=1) / energy.var(axis=1, ddof=1)))
    ok = bfmi >= _LEAST_BFMI
    return Check.judge(
        "energy",
        ok=ok,
        finding=f"The sampler moves {'freely' if ok else 'slowly'} between the centre and the "
        f"tails: the lowest BFMI is {bfmi:.2f}, and {_LEAST_BFMI} is wanted.",
        advice="Try priors with lighter tails, or another method.",
    )


def _tree_depth(stats: xr.Dataset) -> Check:
    cut = _statistic(stats, "maxdepth_reached", "reached_max_treedepth")
    depth = _statistic(stats, "depth", "tree_depth")
    if cut is not None:
        share = cut.mean()
    elif depth is not None:
        share = (depth >= _DEFAULT_DEPTH).mean()
    else:
        return _not_recorded("tree_depth")
    return Check.judge(
        "tree_depth",
        ok=bool(share <= _MOST_AT_FULL_DEPTH),
        finding=f"{share:.1%} of the trajectories were cut short at the greatest tree depth.",
        advice="Some parameters are hard to tell apart. Try tighter priors or a simpler model.",
    )


def _statistic(stats: xr.Dataset, *names: str) -> Floats | None:
    """The first that the sampler recorded, as (chain, draw). nutpie and PyMC name them apart."""
    for name in names:
        if name in stats:
            return stats[name].transpose("chain", "draw", ...).values.astype(float)
    return None


def _not_recorded(name: str) -> Check:
    return Check(name, "skipped", "This sampler records no such statistic.")


def _too_short(name: str) -> Check:
    return Check(name, "skipped", f"It needs at least {_LEAST_DRAWS_FOR_SHAPE} draws a chain.")
