"""Forward draws of states and values, as arrays or as a PyTensor graph."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.hmm.data.observations import Observations, value_names
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import NUMPY, Namespace, Parameters, Tensor
from rarecast.models.hmm.specification import Specification


@kernel()
def walk(initial: Floats, transition: Floats, matrix: Ints, uniform: Floats) -> Ints:
    """A path of states through consecutive steps, by inverting one uniform at each.

    `matrix` says which of the transition matrices leads into each step, and is -1 where a new
    entity begins.
    """
    path = np.zeros(len(uniform), np.int64)
    for t in range(len(uniform)):
        law = initial if matrix[t] < 0 else transition[matrix[t], path[t - 1]]
        mass = law[0]
        while mass < uniform[t] and path[t] < len(initial) - 1:
            path[t] += 1
            mass += law[path[t]]
    return path


def draw_values(
    xp: Namespace,
    random: Any,
    spec: Specification,
    rows: Observations,
    parameters: Parameters,
    state: Tensor,
) -> Tensor:
    """(rows, columns): a value for each row in its state, each entity at a level drawn anew."""
    n_entities = rows.entity_index.max() + 1
    thresholds = np.exp(spec.level_grid[1]).cumsum()[:-1]
    level = (random.uniform(np.zeros((n_entities, 1)), 1) > thresholds).sum(axis=-1)
    columns = []
    for position, emission in enumerate(spec.emissions):
        eta = spec.linked_means(xp, parameters, position)[level[rows.entity_index], state]
        offset = rows.offset(xp, spec, parameters, position)
        own = {
            name: value if spec.name(name, position) in spec.shared else value[state]
            for name, value in spec.own(parameters, position).items()
        }
        columns.append(
            emission.draw(xp, random, rows.trials, eta if offset is None else eta + offset, own)
        )
    return xp.stack(columns, axis=-1).astype("float64")


def draw_rows(
    likelihood: Likelihood, parameters: Parameters, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """A state for each row, and (rows, columns) values."""
    matrix, row_step = likelihood.steps
    with np.errstate(divide="ignore"):
        transitions = likelihood.spec.transitions(NUMPY, parameters, likelihood.moves)
    state = walk(parameters["initial"], transitions, matrix, rng.random(len(matrix)))[row_step]
    return state, draw_values(NUMPY, rng, likelihood.spec, likelihood.rows, parameters, state)


def simulate(
    sequences: Sequences, spec: Specification, parameters: Parameters, rng: np.random.Generator
) -> pd.DataFrame:
    """The sequences' frame with new values, and their `state`. The old values are not read."""
    names = sequences.columns.value
    blank = replace(sequences, frame=sequences.frame.assign(**dict.fromkeys(names, np.nan)))
    state, values = draw_rows(Likelihood(spec, Observations.of(blank, spec)), parameters, rng)
    frame = sequences.to_frame()
    for name, emission, x in zip(
        value_names(sequences, spec), spec.emissions, values.T, strict=True
    ):
        drawn = x.astype(np.int64) if emission.discrete else x
        frame[name] = np.array(emission.categories)[drawn] if emission.categories else drawn
    return frame.assign(state=np.array(spec.states)[state])
