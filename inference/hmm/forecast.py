"""The states and values of the steps after each entity's last row."""

from dataclasses import dataclass, replace
from typing import Self, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from rarecast.inference.hmm.filtering.belief import Belief, labelled
from rarecast.inference.hmm.filtering.filter import refuse_impossible
from rarecast.models.arrays import Floats, Ints
from rarecast.models.display import Card
from rarecast.models.errors import InputError
from rarecast.models.frames import as_pandas, as_text
from rarecast.models.hmm.data.events import spans
from rarecast.models.hmm.data.observations import Observations, value_names
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import NUMPY, Parameters
from rarecast.models.hmm.simulation import draw_in_turn, draw_values
from rarecast.models.hmm.specification import Specification

_PATHS, _MOST_VALUES = 2000, 10_000_000
_MOST_ROWS = 5_000_000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Forecast(Belief):
    """A belief about rows that are yet to come, which `decide` takes like any other.

    Its frame has `horizon`, the steps ahead, and each value column holds its forecast mean. For the
    first column, `expected_low` and `expected_high` are the ends of a 90% interval, and
    `expected_in_<state>` is the mean given that state, which is what a cost in that state needs.

    Attributes
    ----------
    values
        (draw, row, column): simulated futures. A category is given by its position.
    """

    values: xr.DataArray

    @property
    def belief(self) -> Self:
        """The forecast itself, which is a belief."""
        return self

    @override
    def to_frame(self) -> pd.DataFrame:
        """The belief's frame, with `horizon` and the expected values."""
        own = self.sequences.frame.filter(regex="^(horizon$|expected_(in_|low$|high$))")
        return super().to_frame().assign(**dict(own.items()))

    @override
    def to_xarray(self) -> xr.Dataset:
        """`probabilities` and the simulated `values`."""
        return super().to_xarray().assign(values=self.values)

    @override
    def card(self) -> Card:
        return replace(super().card(), title=f"Forecast of {len(self.sequences):,} rows")


def forecast(
    history: Sequences,
    spec: Specification,
    draws: list[Parameters],
    steps: int,
    future: object,
    rng: np.random.Generator,
) -> Forecast:
    """The states' probabilities are exact under each draw, and the values are simulated."""
    coming = _coming(history, spec, steps, future)
    past, ahead = Likelihood(spec, Observations.of(history, spec)), Observations.of(coming, spec)
    n, last = len(past.lengths), past.first + past.lengths - 1
    copies = max(min(_PATHS, _MOST_VALUES // len(ahead)) // len(draws), 1)
    # Each copy of an entity is its last rows, which give the lags, and then the rows to come.
    tail = past.rows.take(past.rows.step > last[past.rows.entity_index] - spec.lags)
    one = tail.followed_by(ahead)
    copy, row = np.divmod(np.arange(copies * len(one)), len(one))
    rows = replace(one.take(row), entity_index=copy * n + one.entity_index[row])
    wanted, naming = row >= len(tail), np.eye(len(spec.states))[spec.hidden]

    beliefs, values, sums = [], [], np.zeros((2, len(ahead), len(spec.hidden)))
    for parameters in draws:
        joint = softmax(calls.filtered(past.arrays(parameters), keep=past.lengths - 1)[1], (1, 2))
        refuse_impossible(joint.sum(axis=1)[history.entity_index], history)
        with np.errstate(divide="ignore"):
            matrices = spec.transitions(NUMPY, parameters, ahead.moves)
        shape = len(ahead), *matrices.shape[1:]
        matrices = np.broadcast_to(matrices, shape).reshape(n, steps, *shape[1:])
        level, state = np.divmod(_pick(joint.reshape(1, n, -1), copies, rng), len(spec.hidden))
        belief, path, chances = [joint.sum(axis=1)], [state], []
        for step in range(steps):
            belief.append(np.einsum("ei,eij->ej", belief[-1], matrices[:, step]))
            chances.append(matrices[np.arange(n), step, path[-1]])
            path.append(_pick(chances[-1], copies, rng))
        beliefs.append(np.stack(belief[1:], axis=1).reshape(len(ahead), -1) @ naming)
        hidden = np.zeros(len(rows), np.int64)
        hidden[wanted] = np.stack(path[1:], axis=-1).ravel()
        drawn = draw_in_turn(rng, spec, rows, parameters, hidden, wanted, level.ravel())
        values.append(drawn[wanted].reshape(copies, len(ahead), -1))
        # Every state that a path might have entered adds to that state's mean, by its chance.
        lagged = replace(rows, values=drawn).with_lags(spec).take(wanted)
        weights = np.stack(chances, axis=2).reshape(copies, len(ahead), -1)
        for each in range(len(spec.hidden)):
            forced = np.full(len(lagged), each)
            x = draw_values(NUMPY, rng, spec, lagged, parameters, forced, level.ravel())[:, 0]
            sums[0, :, each] += (weights[..., each] * x.reshape(copies, -1)).sum(axis=0)
        sums[1] += weights.sum(axis=0)

    simulated, names = np.concatenate(values), value_names(history, spec)
    frame = _with_values(coming.frame, spec, names, simulated, sums @ naming)
    return Forecast(
        probabilities=labelled(np.mean(beliefs, axis=0), coming, spec.states),
        sequences=replace(coming, frame=frame, events=frame),
        each_draw=beliefs.__iter__,
        values=xr.DataArray(simulated, {"column": list(names)}, ("draw", "row", "column")),
    )


def _pick(chances: Floats, copies: int, rng: np.random.Generator) -> Ints:
    """(copies, entities): one draw from each vector along the last axis."""
    uniform = rng.random((copies, chances.shape[1], 1))
    return np.asarray((chances.cumsum(axis=-1)[..., :-1] < uniform).sum(axis=-1))


def _with_values(
    frame: pd.DataFrame, spec: Specification, names: tuple[str, ...], values: Floats, sums: Floats
) -> pd.DataFrame:
    added: dict[str, object] = {}
    for name, emission, x in zip(names, spec.emissions, values.transpose(2, 0, 1), strict=True):
        added[name] = x.mean(axis=0)
        if emission.categories:  # the likeliest
            counts = [(x == code).sum(axis=0) for code in range(len(emission.categories))]
            added[name] = np.array(emission.categories)[np.argmax(counts, axis=0)]
    if not spec.emissions[0].categories:
        added["expected_low"], added["expected_high"] = np.quantile(values[..., 0], [0.05, 0.95], 0)
        means = sums[0] / np.maximum(sums[1], 1e-300)
        added |= {f"expected_in_{state}": x for state, x in zip(spec.states, means.T, strict=True)}
    return frame.assign(**added)


def _coming(history: Sequences, spec: Specification, steps: int, future: object) -> Sequences:
    """The rows to come, by entity and step, with missing values."""
    columns, clock, n = history.columns, history.clock, len(history.entities)
    if n * steps > _MOST_ROWS:
        raise InputError(f"That is {n * steps:,} rows; the limit is {_MOST_ROWS:,}. Lower `steps`.")
    last = spans(history.entity_index, history.step, n)[1]
    entity_index, horizon = np.repeat(np.arange(n), steps), np.tile(np.arange(1, steps + 1), n)
    step, latest = last[entity_index] + horizon, np.empty(n, np.int64)
    ends = np.flatnonzero(history.step == last[history.entity_index])
    latest[history.entity_index[ends]] = ends
    sizes = [name for name in (columns.trials, columns.exposure) if name is not None]
    frame = history.frame[[*columns.entity, *sizes]].iloc[latest[entity_index]]
    frame = frame.reset_index(drop=True).assign(**dict.fromkeys(columns.value, np.nan))
    time = None if clock.kind == "row" else columns.time
    if time is not None:
        frame[time] = clock.starts(step, clock.read(history.frame.iloc[latest], time))
    frame["horizon"] = horizon
    if future is not None:
        given = as_pandas(future)
        keys = [name for name in columns.entity if name in given]
        ours, theirs = ([as_text(rows[name]) for name in keys] for rows in (frame, given))
        if time in given:
            ours.append(pd.Series(step))
            theirs.append(pd.Series(clock.steps(clock.read(given, str(time)))))
        else:
            ours.append(pd.Series(horizon - 1))
            theirs.append(given.groupby(keys).cumcount() if keys else given.index.to_series())
        index, wanted = pd.MultiIndex.from_arrays(theirs), pd.MultiIndex.from_arrays(ours)
        if not index.is_unique or (at := index.get_indexer(wanted)).min() < 0:
            raise InputError(
                f"`future` needs exactly one row for each of the {steps} steps to come."
            )
        extra = given.drop(columns=[*keys, time, *columns.value], errors="ignore").iloc[at]
        frame = frame.assign(**dict(extra.reset_index(drop=True).items()))
    for name in spec.inputs:
        if name not in frame and name in history.events:
            raise InputError(f"The model reads {name!r}. Give its values to come in `future`.")
    plain = replace(columns, time=time, every=None, aggregate=None, absent="missing")
    return replace(
        history,
        frame=frame,
        columns=replace(plain, known_state=None, known_at=None),
        entity_index=entity_index,
        step=step,
        events=frame,
        event_row=np.arange(len(frame)),
        verdicts=None,
    )
