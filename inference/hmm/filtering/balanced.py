"""A few posterior draws that stand for many, where each draw makes a checkpoint much larger."""

import numpy as np

from rarecast.models.arrays import Ints
from rarecast.models.hmm.maths import Parameters

BALANCED_DRAWS = 16
_MOST_CANDIDATES, _SWEEPS = 2000, 4


def balanced_draws(batch: Parameters, count: int = BALANCED_DRAWS) -> Ints:
    """The positions of `count` draws whose means and variances are nearest those of them all.

    A belief is a smooth function of the parameters. Matching their first two moments removes the
    leading terms of its Monte Carlo error, so these few do as well as many more taken in turn.
    """
    total = len(batch["initial"])
    draws = np.column_stack([values.reshape(total, -1) for values in batch.values()])
    draws = draws[:, draws.std(axis=0) > 1e-12 * np.abs(draws).max(axis=0)]
    scores = (draws - draws.mean(axis=0)) / draws.std(axis=0)
    stride = -(-total // _MOST_CANDIDATES)
    moments = np.column_stack([scores, (scores**2 - 1) / 3])[::stride]
    chosen = np.linspace(0, len(moments) - 1, min(count, len(moments))).astype(np.int64)
    for i in [*range(len(chosen))] * _SWEEPS:  # exchange each in turn for the best of the rest
        others = np.delete(chosen, i)
        error = ((moments + moments[others].sum(axis=0)) ** 2).sum(axis=1)
        error[others] = np.inf
        chosen[i] = error.argmin()
    return np.sort(chosen) * stride
