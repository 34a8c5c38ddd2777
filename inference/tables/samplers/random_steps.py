"""Small random steps that the table samplers share."""

import math

from rarecast.models.arrays import kernel
from rarecast.models.tables import variates
from rarecast.models.tables.variates import INNER, LEAN, Stream

_WANTED_ACCEPTANCE = 0.44
_ONE_BY_ONE = 64
# Past this variance a number of tables is drawn from its first three cumulants, which is off by
# about 1e-4 in total variation and takes the same time for any number of customers.
_LARGEST_EXACT_VARIANCE = 1000


@kernel(**INNER)
def adapted(step: float, moved: bool, gain: float) -> float:
    """A random walk's step, nudged towards the best acceptance rate. `gain` is 0 after tuning."""
    return step * math.exp(gain * (moved - _WANTED_ACCEPTANCE))


@kernel(**LEAN)
def count_tables(customers: int, a: float, stream: Stream) -> int:
    """The number of tables that customers fill in a Chinese restaurant of concentration a.

    With i already seated, the next opens a table with probability a / (a + i).
    """
    tables = 1
    for seated in range(1, min(customers, _ONE_BY_ONE)):
        tables += variates.uniform(stream) * (a + seated) < a
    if customers <= _ONE_BY_ONE:
        return tables
    # The cumulants of the rest, with integrals for the sums of powers of that probability.
    rest, start = customers - _ONE_BY_ONE, a + _ONE_BY_ONE - 0.5
    high, low = a / start, a / (start + rest)
    mean, square = a * math.log1p(rest / start), rest * high * low
    if mean - square > _LARGEST_EXACT_VARIANCE:
        z, third = variates.normal(stream), mean - 3 * square + square * (high + low)
        skew = third / (mean - square) * (z * z - 1) / 6
        return tables + int(mean + math.sqrt(mean - square - 1 / 12) * z + skew + 0.5)
    # Those who come before the a-th mostly open a table, and those after mostly do not. Going
    # outwards from there the exceptions grow ever rarer, so the customers between can be skipped.
    middle = int(min(max(a, _ONE_BY_ONE), customers))
    tables += middle - _ONE_BY_ONE
    for way in range(-1, 2, 2):
        seated = middle - 1 if way < 0 else middle
        while _ONE_BY_ONE <= seated < customers:
            most = (seated if way < 0 else a) / (a + seated)
            seated += way * int(min(variates.exponential(stream) / -math.log1p(-most), customers))
            if _ONE_BY_ONE <= seated < customers:
                exception = seated if way < 0 else a
                tables += way * (variates.uniform(stream) * most * (a + seated) < exception)
                seated += way
    return tables
