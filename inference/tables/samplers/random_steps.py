"""Small random steps that the table samplers share."""

import math

import numpy as np

from rarecast.models.arrays import kernel

_WANTED_ACCEPTANCE = 0.44
_ONE_BY_ONE = 64
# Past this variance a number of tables is drawn from its first three cumulants, which is off by
# about 1e-4 in total variation and takes the same time for any number of customers.
_LARGEST_EXACT_VARIANCE = 1000


@kernel()
def accepts(log_ratio: float, rng: np.random.Generator) -> bool:
    """The Metropolis rule. It rejects NaN."""
    return log_ratio > -rng.standard_exponential()


@kernel()
def adapted(step: float, moved: bool, gain: float) -> float:
    """A random walk's step, nudged towards the best acceptance rate. `gain` is 0 after tuning."""
    return step * math.exp(gain * (moved - _WANTED_ACCEPTANCE))


@kernel()
def count_tables(customers: int, concentration: float, rng: np.random.Generator) -> int:
    """The number of tables that customers fill in a Chinese restaurant.

    With i already seated, the next opens a table with probability a / (a + i).
    """
    a, tables = concentration, min(customers, 1)
    for seated in range(1, min(customers, _ONE_BY_ONE)):
        tables += rng.random() * (a + seated) < a
    if customers > 4 * _LARGEST_EXACT_VARIANCE:
        mean, variance, third = _cumulants_of_the_rest(customers, a)
        if variance > _LARGEST_EXACT_VARIANCE:
            z = rng.standard_normal()
            skew = third / variance * (z * z - 1) / 6
            return tables + round(mean + math.sqrt(variance - 1 / 12) * z + skew)
    # The rest go in blocks, over which that probability falls only from `high` to `low`. Just the
    # few customers whose uniform lies between the two need to be met one by one.
    first = _ONE_BY_ONE
    while first < customers:
        length = min(customers - first, int((a + first) / math.sqrt(a + 1)) + 1)
        high, low = a / (a + first), a / (a + first + length)
        gap = max(high - low, 1e-300)
        met, place = 0, np.floor(rng.standard_exponential() / -math.log1p(-gap))
        while place < length:
            met += 1
            tables += low + gap * rng.random() < a / (a + first + place)
            place += 1 + np.floor(rng.standard_exponential() / -math.log1p(-gap))
        tables += rng.binomial(length - met, min(low / (1 - gap), 1.0))
        first += length
    return tables


@kernel()
def _cumulants_of_the_rest(customers: int, a: float) -> tuple[float, float, float]:
    """Of the tables opened after the first few customers, with integrals for the sums of p^k."""
    rest, start = customers - _ONE_BY_ONE, a + _ONE_BY_ONE - 0.5
    high, low = a / start, a / (start + rest)
    first, second = a * math.log1p(rest / start), rest * high * low
    third = second * (high + low) / 2
    return first, first - second, first - 3 * second + 2 * third
