"""The likeliest path of states, and each row's forecast from the rows before it."""

import numpy as np
from scipy.special import logsumexp

from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import NUMPY, Parameters

_CHUNK = 5_000_000  # steps x levels x states held at once


def step_densities(likelihood: Likelihood, parameters: Parameters, verdicts: bool = True) -> Floats:
    """(steps, levels, states): the log-density at each of `likelihood.steps`, 0 where no row is."""
    spec, rows, (matrix, row_step) = likelihood.spec, likelihood.rows, likelihood.steps
    density = np.zeros((len(matrix), spec.level_points, len(spec.hidden)))
    with np.errstate(divide="ignore"):
        columns = range(len(spec.emissions))
        density[row_step] = sum(rows.log_density(NUMPY, spec, parameters, c) for c in columns)
    if verdicts and (rows.known >= 0).any():
        ruled_out = (rows.known[:, None] >= 0) & (rows.known[:, None] != spec.hidden)
        density[row_step] += np.where(ruled_out, -np.inf, 0)[:, None]
    return density


def _log_chain(likelihood: Likelihood, parameters: Parameters) -> tuple[Floats, Floats, Ints]:
    with np.errstate(divide="ignore"):
        start = (
            np.log(likelihood.spec.initial(NUMPY, parameters))
            + likelihood.spec.level_grid[1][:, None]
        )
        transitions = np.log(likelihood.spec.transitions(NUMPY, parameters, likelihood.moves))
    return start, transitions, likelihood.steps[0]


def viterbi(likelihood: Likelihood, parameters: Parameters) -> Ints:
    """Each row's state on its entity's likeliest path, taken jointly with the likeliest level."""
    spec, rows = likelihood.spec, likelihood.rows
    chunk = likelihood.lengths.cumsum() * spec.level_points * len(spec.hidden) // _CHUNK
    states = np.empty(len(rows), np.int64)
    for chosen in (chunk == number for number in np.unique(chunk)):
        part = Likelihood(spec, rows.of_entities(chosen))
        path = _best_path(*_log_chain(part, parameters), step_densities(part, parameters))
        states[chosen[rows.entity_index]] = spec.hidden[path[part.steps[1]]]
    return states


@kernel()
def _best_path(start: Floats, transitions: Floats, matrix: Ints, density: Floats) -> Ints:
    n_steps, _, n_states = density.shape
    best = density  # overwritten with the log probability of the best path that ends at each entry
    came_from = np.zeros(density.shape, np.int16)
    for t, level, j in np.ndindex(density.shape):
        top = start[level, j] if matrix[t] < 0 else -np.inf
        for i in range(n_states if matrix[t] >= 0 else 0):
            through = best[t - 1, level, i] + transitions[matrix[t], i, j]
            if through > top:
                top, came_from[t, level, j] = through, i
        best[t, level, j] += top
    path, level = np.zeros(n_steps, np.int64), 0
    for t in range(n_steps - 1, -1, -1):
        if t == n_steps - 1 or matrix[t + 1] < 0:
            level, path[t] = divmod(best[t].argmax(), n_states)
        else:
            path[t] = came_from[t + 1, level, path[t + 1]]
    return path


def forecasts(likelihood: Likelihood, parameters: Parameters) -> tuple[Floats, Floats]:
    """For each row, given its entity's earlier values alone: P(level, state), and its log score."""
    chain, layout, rows = likelihood.arrays(parameters), likelihood.layout, likelihood.rows
    joint = np.empty((*chain.start.shape[1:], layout.size))
    unaided = chain._replace(form=chain.form._replace(has_verdicts=False))
    calls.run(("joint",), unaided, joint.reshape(*joint.shape[:2], -1, layout.width))
    begins = likelihood.elapsed == 0
    now, before = (
        np.moveaxis(joint.take(layout.slots(rows.entity_index, step, likelihood.first), -1), -1, 0)
        for step in (rows.step, rows.step - ~begins)
    )
    so_far = np.where(begins, 0, logsumexp(before, axis=(1, 2)))
    matrix, row_step = likelihood.steps
    before[begins] = chain.start[0]
    predicted = np.exp(before - so_far[:, None, None])
    moves = chain.transition[matrix[row_step]] if chain.form.moves_vary else chain.transition[0]
    predicted = np.where(begins[:, None, None], predicted, predicted @ moves)
    return predicted, logsumexp(now, axis=(1, 2)) - so_far
