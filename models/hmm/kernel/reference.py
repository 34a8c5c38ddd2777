"""The forward recursion in logs, one step at a time, as a textbook has it.

It shares nothing with the lanes, which is what makes a sampler that stands on it a check on them.
"""

import numpy as np

from rarecast.models.arrays import Floats, Ints, kernel


@kernel()
def forward(
    start: Floats, transitions: Floats, matrix: Ints, density: Floats
) -> tuple[Floats, Floats]:
    """In logs, P(level, state | earlier rows) at each step, and its density given those rows.

    `start` (levels, states), `transitions` (matrices, from, to) and `density` (steps, levels,
    states) are in logs. `matrix` says which matrix leads into each step, and is -1 where an entity
    begins.
    """
    n_steps, n_levels, n_states = density.shape
    predicted, score = np.empty(density.shape), np.empty(n_steps)
    for t in range(n_steps):
        score[t] = -np.inf
        for level in range(n_levels):
            for j in range(n_states):
                total = start[level, j] if matrix[t] < 0 else -np.inf
                for i in range(n_states if matrix[t] >= 0 else 0):
                    filtered = predicted[t - 1, level, i] + density[t - 1, level, i] - score[t - 1]
                    total = np.logaddexp(total, filtered + transitions[matrix[t], i, j])
                predicted[t, level, j] = total
                score[t] = np.logaddexp(score[t], total + density[t, level, j])
    return predicted, score
