"""R-hat, effective sample size and Monte Carlo error, for many parameters at once.

These are the estimators of Vehtari et al. (2021), "Rank-normalization, folding, and localization",
and they equal ArviZ's, which takes longer to import than most fits take to run. Each function takes
draws of shape (..., chain, draw), at least four a chain, and returns an array of shape (...).
"""

import numpy as np
from scipy.special import ndtri

from rarecast.models.arrays import Floats

TAILS = (0.05, 0.95)
_DRAWS = (-2, -1)


def r_hat(draws: Floats) -> Floats:
    """The larger split R-hat of the ranks, and of the ranks of the distances from the median."""
    halves = _split(draws)
    folded = np.abs(halves - np.median(halves, axis=_DRAWS, keepdims=True))
    scores, length = _normal_scores(np.stack([halves, folded])), halves.shape[-1]
    with np.errstate(all="ignore"):
        ratio = scores.mean(-1).var(-1, ddof=1) / scores.var(-1, ddof=1).mean(-1)
    return np.asarray(np.sqrt(np.fmax(*ratio) + (length - 1) / length))


def ess_bulk(draws: Floats) -> Floats:
    """The effective sample size of the ranks."""
    return _ess(_normal_scores(_split(draws)))


def ess_mean(draws: Floats) -> Floats:
    """The effective sample size for the mean."""
    return _ess(_split(draws))


def ess_quantile(draws: Floats, share: float) -> Floats:
    """The effective sample size for one quantile."""
    return ess_mean((draws <= np.quantile(draws, share, axis=_DRAWS, keepdims=True)).astype(float))


def ess_tail(draws: Floats) -> Floats:
    """The smaller effective sample size of the 5% and 95% quantiles."""
    return np.asarray(np.minimum(*(ess_quantile(draws, share) for share in TAILS)))


def mcse_mean(draws: Floats) -> Floats:
    """The Monte Carlo standard error of the mean."""
    return np.asarray(draws.std(axis=_DRAWS, ddof=1) / np.sqrt(ess_mean(draws)))


def _split(draws: Floats) -> Floats:
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=-2, dtype=float)


def _normal_scores(draws: Floats) -> Floats:
    """Blom's scores of the ranks among all of a parameter's draws. Ties share their mean rank."""
    count = draws.shape[-2] * draws.shape[-1]
    flat, place = draws.reshape(-1, count), np.arange(count)
    order = flat.argsort(axis=1)
    rising = np.take_along_axis(flat, order, axis=1)
    new = np.ones((len(flat), count + 1), bool)
    new[:, 1:-1] = rising[:, 1:] != rising[:, :-1]
    first = np.maximum.accumulate(np.where(new[:, :-1], place, 0), axis=1)
    last = np.minimum.accumulate(np.where(new[:, 1:], place, count)[:, ::-1], axis=1)[:, ::-1]
    by_half_rank = ndtri((np.arange(2 * count) / 2 + 1 - 3 / 8) / (count + 1 / 4))
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, by_half_rank[first + last], axis=1)
    return scores.reshape(draws.shape)


def _ess(draws: Floats) -> Floats:
    """Sum the autocorrelations in pairs, while the pairs are positive and falling (Geyer, 1992)."""
    chains, length = draws.shape[-2:]
    width = np.ptp(draws, axis=_DRAWS, keepdims=True)
    draws = (draws - draws[..., :1, :1]) / np.where(width == 0, 1, width)
    means, padded = draws.mean(axis=-1, keepdims=True), 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(draws - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=-2)
    covariance = np.fft.irfft(power)[..., :length] / length
    within = covariance[..., :1]
    with np.errstate(all="ignore"):
        rho = 1 - (within * length / (length - 1) - covariance) / (within + means.var(-2, ddof=1))
    rho[..., 0] = 1
    n_pairs = max((length - 1) // 2, 1)
    even = rho[..., : 2 * n_pairs : 2]
    pairs = even + rho[..., 1 : 2 * n_pairs : 2]
    summed = np.logical_and.accumulate(pairs > 0, axis=-1) & (np.arange(n_pairs) < n_pairs - 1)
    stop = summed.sum(axis=-1, keepdims=True)
    rest = np.take_along_axis(np.where(pairs >= 0, even, even.clip(0)), stop, axis=-1)[..., 0]
    time = 2 * np.minimum.accumulate(pairs, axis=-1).sum(axis=-1, where=summed) - 1 + rest
    total = chains * length
    ess = total / np.maximum(time, 1 / np.log10(total))
    return np.asarray(np.where(width[..., 0, 0] == 0, total, ess))
