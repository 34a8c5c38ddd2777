"""Forward draws of states and values, as arrays or as a PyTensor graph."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rarecast.models.arrays import Bools, Floats, Ints, kernel
from rarecast.models.hmm.data.observations import Observations, value_names
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import NUMPY, Namespace, Parameters, Random, Tensor
from rarecast.models.hmm.specification import Specification


@kernel()
def walk(initial: Floats, transition: Floats, matrix: Ints, uniform: Floats) -> Ints:
    """A path of states through consecutive steps, by inverting one uniform at each.

    `matrix` says which of the transition matrices leads into each step, and is -1 where a new
    entity begins.
    """
    path = np.zeros(len(uniform), np.int64)
    for t in range(len(uniform)):
        shares = initial if matrix[t] < 0 else transition[matrix[t], path[t - 1]]
        mass = shares[0]
        while mass < uniform[t] and path[t] < len(initial) - 1:
            path[t] += 1
            mass += shares[path[t]]
    return path


def draw_values(
    xp: Namespace,
    random: Random,
    spec: Specification,
    rows: Observations,
    parameters: Parameters,
    state: Tensor,
    level: Tensor | None = None,
) -> Tensor:
    """(rows, columns): a value for each row in its hidden state, given the lags that it has.

    `level` is each entity's place on the grid. By default it is drawn anew.
    """
    level = _levels(random, spec, rows) if level is None else level
    columns, each = [], np.arange(len(rows))
    for position, emission in enumerate(spec.emissions):
        eta = spec.linked_means(xp, parameters, position)[level[rows.entity_index], state]
        if (shift := rows.shift(xp, spec, parameters, position)) is not None:
            eta = eta + (shift[each, state] if spec.switching else shift[:, 0])
        own = {
            name: value[0, 0] if spec.name(name, position) in spec.shared else value[0][state]
            for name, value in spec.own(parameters, position).items()
        }
        columns.append(emission.draw(xp, random, eta, own | {"trials": rows.trials}))
    return xp.stack(columns, axis=-1).astype("float64")


def draw_in_turn(
    rng: np.random.Generator,
    spec: Specification,
    rows: Observations,
    parameters: Parameters,
    state: Ints,
    wanted: Bools,
    level: Ints | None = None,
) -> Floats:
    """The rows' values with the `wanted` ones drawn anew, each drawn value a lag of later ones."""
    level = _levels(rng, spec, rows) if level is None else level
    values, earlier = rows.values.copy(), rows.earlier(spec.lags)
    lagged = np.append(rows.as_lags(spec), np.nan)
    order = np.flatnonzero(wanted)[np.argsort(rows.step[wanted], kind="stable")]
    steps = np.flatnonzero(np.diff(rows.step[order])) + 1
    for now in np.split(order, steps if spec.lags else []):
        part = rows.take(now)
        part.design[:, part.design.shape[1] - spec.lags :] = lagged[earlier[now]]
        values[now] = draw_values(NUMPY, rng, spec, part, parameters, state[now], level)
        lagged[now] = replace(part, values=values[now]).as_lags(spec)
    return values


def draw_rows(
    likelihood: Likelihood, parameters: Parameters, rng: np.random.Generator, wanted: Bools
) -> tuple[Ints, Floats]:
    """A named state for each row, and (rows, columns) values that are new where `wanted`."""
    spec, (matrix, row_step) = likelihood.spec, likelihood.steps
    with np.errstate(divide="ignore"):
        transitions = np.ascontiguousarray(spec.transitions(NUMPY, parameters, likelihood.moves))
    path = walk(spec.initial(NUMPY, parameters), transitions, matrix, rng.random(len(matrix)))
    values = draw_in_turn(rng, spec, likelihood.rows, parameters, path[row_step], wanted)
    return spec.hidden[path[row_step]], values


def simulate(
    sequences: Sequences, spec: Specification, parameters: Parameters, rng: np.random.Generator
) -> pd.DataFrame:
    """The sequences' frame with new values, and their `state`. The old values are not read.

    Where a column that the model reads is called "state", the states go in "hidden_state".
    """
    columns = sequences.columns
    blank = replace(sequences, frame=sequences.frame.assign(**dict.fromkeys(columns.value, np.nan)))
    likelihood = Likelihood(spec, Observations.of(blank, spec))
    state, values = draw_rows(likelihood, parameters, rng, np.ones(len(blank), bool))
    frame, names = sequences.to_frame(), value_names(sequences, spec)
    for name, emission, x in zip(names, spec.emissions, values.T, strict=True):
        drawn = x.astype(np.int64) if emission.discrete else x
        frame[name] = np.array(emission.categories)[drawn] if emission.categories else drawn
    sizes = columns.time, columns.trials, columns.exposure
    read, name = {*columns.entity, *columns.value, *sizes, *spec.inputs}, "state"
    while name in read:
        name = f"hidden_{name}"
    return frame.assign(**{name: np.array(spec.states)[state]})


def _levels(random: Random, spec: Specification, rows: Observations) -> Tensor:
    thresholds = np.exp(spec.level_grid[1]).cumsum()[:-1]
    uniform = random.uniform(np.zeros((rows.entity_index.max() + 1, 1)), 1)
    return (uniform > thresholds).sum(axis=-1)
