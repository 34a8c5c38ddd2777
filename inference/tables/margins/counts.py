"""Draws of the population count F of some patterns, and what they say."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expi, hyp1f1, pdtr

from rarecast.inference.tables.population.remainder import QUANTILES
from rarecast.models.arrays import Floats, Ints

_SIMULATED = 400
_LONGEST_SERIES = 8
_LARGE = 50


class Counts(NamedTuple):
    """Given a draw, F is `known` plus a Poisson count at `rate`. Both are (patterns, draws).

    `sampled` is the part of F that is certainly in the sample, shape (patterns,).
    """

    sampled: Floats
    known: Floats
    rate: Floats

    @property
    def mean(self) -> Floats:
        """E[F]."""
        return np.asarray((self.known + self.rate).mean(axis=1))

    def p_below(self, threshold: float) -> Floats:
        """P(F < threshold)."""
        room = math.ceil(threshold) - 1 - self.known
        chance, is_open = np.zeros(room.shape), room >= 0
        room, rate = room[is_open], self.rate[is_open]
        if threshold > _LONGEST_SERIES:
            chance[is_open] = pdtr(room, rate)
        else:  # the same, ten times as fast
            term = below = np.exp(-rate)
            for more in range(1, math.ceil(threshold)):
                term = term * (rate / more) * (room >= more)
                below = below + term
            chance[is_open] = below
        return np.asarray(chance.mean(axis=1).clip(max=1))

    def match_risk(self) -> Floats:
        """E[1/F], in which an F of 0 counts for nothing."""
        known, rate = self.known, self.rate
        mean = (known + rate).clip(_LARGE)
        inverse = 1 / (mean - rate / mean)  # right to 0.1%
        some, none = (known + rate < _LARGE) & (known > 0), (rate < _LARGE) & (known == 0)
        inverse[some] = hyp1f1(1, known[some] + 1, -rate[some]) / known[some]
        rate = rate[none].clip(1e-12)
        inverse[none] = np.exp(-rate) * (expi(rate) - np.log(rate) - np.euler_gamma)
        return np.asarray(inverse.mean(axis=1))

    def summary(
        self, threshold: float, ratio: float, size: float, rng: np.random.Generator
    ) -> dict[str, Floats]:
        """The fields of a `Remainder`. Of `size` people, `ratio` are unsampled per sampled one."""
        ordered = np.sort(self.simulate(rng)).clip(max=int(size))
        place = np.arange(ordered.shape[1])
        run = place - np.maximum.accumulate(place * (np.diff(ordered, prepend=-1) > 0), axis=1)
        low, median, high = np.quantile(ordered, QUANTILES, axis=1, method="inverted_cdf")
        given_draw = self.known + self.rate
        centred = given_draw - self.mean[:, None]
        variance = (centred**2).mean(axis=1)
        expected = (given_draw - self.sampled[:, None]) * (1 + 1 / ratio) if ratio else given_draw
        return {
            "population_mean": self.mean.clip(max=size),
            "population_sd": np.sqrt(variance + self.rate.mean(axis=1)),
            "population_mode": ordered[np.arange(len(ordered)), run.argmax(axis=1)],
            "population_q05": low,
            "population_median": median,
            "population_q95": high,
            "skewness": (centred**3).mean(axis=1) / variance.clip(1e-9) ** 1.5,
            "p_rare": self.p_below(threshold),
            "p_low_rate": (expected < threshold).mean(axis=1),
            "p_unique": self.p_below(2) - self.p_below(1),
            "match_risk": self.match_risk(),
        }

    def simulate(self, rng: np.random.Generator) -> Ints:
        """Joint draws of F, shape (patterns, draws): several for each posterior draw."""
        again = max(_SIMULATED // self.known.shape[1], 1) if self.known.shape[1] > 1 else 1
        return np.tile(self.known.astype(np.int64), again) + rng.poisson(np.tile(self.rate, again))
