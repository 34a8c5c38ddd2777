"""Checks on the times of a whole input, made before they can enter a checkpoint."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from rarecast.inference.hmm.filtering.resuming import BaseCheckpoint
from rarecast.inference.progress import log
from rarecast.models.arrays import Floats
from rarecast.models.display import counted
from rarecast.models.errors import InputError
from rarecast.models.frames import as_times
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.time_grid import DAY, microseconds
from rarecast.models.partitions import Origins
from rarecast.workflows.sequences import Rows

_SECONDS_A_DAY = 86_400
_MISTYPED_DAYS = 300  # a mistyped year moves a row by a year, less the span of its file
_MISTYPED_STEPS = 10, 100  # the least jump among dates, and among numbered steps

# By day, or by number: the first `time`, its `origin`, and the `rows`. Then the checkpoint's end.
type _Census = tuple[pd.DataFrame, float]


def check_times(rows: Rows, clock: Clock | None = None) -> int:
    """Refuse a stray time, and warn of the steps that were missed since a checkpoint.

    Returns how many were missed. A stray time would make every later row of its entity look old.
    The `clock` is that of the fit which scores the rows, if there is one yet.
    """
    sequences, columns = rows.sequences, rows.sequences.columns
    if columns.time is None:
        return 0
    census = partial(_census, sequences.origins, columns.time, clock)
    days, end = sequences.events.map(census, rows.divided).fold(_merged)
    check_stray = partial(_check_stray, days, columns.time, sequences.origins)
    if days.empty or clock is None or np.isinf(end):
        check_stray([])
        return 0
    if columns.by_row:
        if days["time"].dtype.kind == "M":
            check_stray([end / _SECONDS_A_DAY - 1, end / _SECONDS_A_DAY])
        return 0
    around = clock.starts(int(end) + np.arange(-1, 2), days["time"])
    check_stray(list(_days(around)[:2]))
    missed = max(int(clock.steps(days["time"][:1])[0] - end) - 1, 0)
    if missed:
        log.warning(
            "Warning: there are no rows for %s of %s after the checkpoint, from %s on. They count "
            "as %s. If a file was missed, score it first, from the checkpoint before this run.",
            *(counted(missed, "step"), clock, _written(around.iloc[2])),
            "zeros" if columns.absent == "zero" else "a gap",
        )
    return missed


def _check_stray(days: pd.DataFrame, name: str, origins: Origins, ended: list[float]) -> None:
    """Look for a jump to the future, or one that few rows make and that outlasts all before it."""
    dated = days["time"].dtype.kind == "M"
    at = np.array([*ended, *days.index[days.index > max(ended, default=-np.inf)]])
    if len(at) < 3:
        return
    gaps, today = np.diff(at), pd.Timestamp.now("UTC").timestamp() / _SECONDS_A_DAY + 1
    beyond = days["rows"][::-1].cumsum()[::-1].reindex(at[1:], fill_value=0).to_numpy()
    jumps = gaps > max(_MISTYPED_STEPS[not dated] * gaps.min(), dated * _MISTYPED_DAYS)
    future = dated & (at[:-1] <= today) & (at[1:] > today)
    lone = (gaps > at[:-1] - at[0]) & (2 * beyond <= days["rows"].sum())
    for place in np.flatnonzero(jumps & (future | lone))[:1]:
        first = days.loc[at[place + 1]]
        found = (
            f"Column {name!r}, row {origins.name(first['origin'])}: {_written(first['time'])} lies "
            f"{gaps[place]:,.0f}{' days' if dated else ''} after all the times before it, and its "
            "entity could not be scored again until then. Correct or drop it"
        )
        if future[place]:
            raise InputError(f"{found}.")
        if ended:
            raise InputError(f"{found} or, if it is right, score it in a file of its own.")
        log.warning("Warning: %s if it is a mistake.", found)


def _census(
    origins: Origins,
    name: str,
    clock: Clock | None,
    events: pd.DataFrame,
    saved: BaseCheckpoint | None,
) -> _Census:
    end = -np.inf
    if saved is not None:
        end = float((saved.last_step if saved.last_time is None else saved.last_time).max())
    if not len(events):
        return pd.DataFrame(columns=["time", "origin", "rows"]), end
    with origins.naming(events.index):
        written = events[name].reset_index(drop=True)
        order = "number" if written.dtype.kind in "iuf" else None  # as the reader left them
        times = clock.read(written.to_frame(), name) if clock else as_times(written, order)[0]
    at = np.floor(_days(times)) if times.dtype.kind == "M" else _days(times)
    each = pd.DataFrame({"time": times, "origin": events.index, "rows": 1}).set_axis(at)
    return _merged([(each, end)])


def _merged(parts: Sequence[_Census]) -> _Census:
    days = pd.concat([days for days, _ in parts if len(days)] or [parts[0][0]])
    merged = days.groupby(level=0).agg({"time": "min", "origin": "min", "rows": "sum"})
    return merged, max(end for _, end in parts)


def _days(times: pd.Series) -> Floats:
    """Days since 1970, or the numbers themselves."""
    if times.dtype.kind != "M":
        return np.asarray(times, float)
    return microseconds(times, utc=True) / DAY


def _written(time: object) -> str:
    return str(time).removesuffix(" 00:00:00")
