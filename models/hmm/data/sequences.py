"""Many entities, each observed over time."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast, override

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from rarecast.models.arrays import Floats, Ints
from rarecast.models.dates import wall_clock
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.frames import as_pandas, as_text, column, names, numbers, refuse
from rarecast.models.hmm.data.clock import Clock, rows_before
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.data.events import (
    check_grid,
    checked,
    index_entities,
    refuse_duplicates,
    reshaped,
    spans,
)
from rarecast.models.hmm.data.partitioned import PartitionedSequences
from rarecast.models.hmm.data.time_grid import DAY, SECOND, microseconds
from rarecast.models.partitions import is_dask


@dataclass(frozen=True, repr=False, eq=False)
class Sequences(Displayed):
    """Rows of many entities on a common grid of time steps. Build it with `from_frame`.

    Attributes
    ----------
    frame
        One row for each modelled row. They are the input rows in their order, unless `aggregate`
        or `absent="zero"` reshaped them: then they run by entity and time.
    columns
        The part that each column plays.
    entities
        One row an entity, in sorted order.
    entity_index, step
        For each row, its entity's position in `entities` and its time step.
    """

    frame: pd.DataFrame
    columns: Columns
    entities: pd.DataFrame
    entity_index: Ints
    step: Ints
    clock: Clock
    events: pd.DataFrame  # the input, and the row of `frame` that each of its rows went to
    event_row: Ints
    verdicts: tuple[pd.Series, Ints] | None = None  # each row's, and the step at which it came
    verdict_times: Floats | None = None  # where they were dated: the instants, or NaN

    @classmethod
    def from_frame(
        cls,
        frame: object,
        *,
        entity: str | Iterable[str] | None = None,
        time: str | None = None,
        value: str | Iterable[str] | None = None,
        every: str | float | None = None,
        aggregate: str | None = None,
        absent: str = "missing",
        trials: str | None = None,
        exposure: str | None = None,
        known_state: str | None = None,
        known_at: str | None = None,
    ) -> "Sequences":
        """Read sequences from a pandas, Polars or Arrow frame, whose rows may be in any order.

        A Dask DataFrame gives sequences in partitions, which `HMM` and `HMMFit.filter` take.

        Parameters
        ----------
        entity
            The column or columns that say whose row it is. None makes one sequence.
        time
            Dates, timestamps or numbers. A gap is time passing. None takes the rows' order.
        value
            The observed column or columns, with missing values allowed. None counts the rows of
            each step into a column "count", or "row_count" if the frame has that one.
        every
            The length of a step: "15min", "1h", "1D", "1W" (from Monday), "1M", or a number. By
            default whole numbers step by 1, and dates by the rhythm that they keep. With "row",
            each of an entity's rows is a step, in order of time and then of the input.
        aggregate
            "sum", "count" or "mean" merges the rows of one entity and step. Without it, two such
            rows are an error.
        absent
            A step with no row is "missing", or "zero" from the entity's first row to the last
            step of the frame.
        trials
            The column that a binomial value is counted out of.
        exposure
            A column to which the value's mean is proportional.
        known_state, known_at
            The state's name on rows where it is known, and the time at which that verdict came.
            A belief uses only the verdicts that had come by its own time.

        Examples
        --------
        >>> frame = pd.DataFrame({"day": [1, 2, 5], "minutes": [3.0, None, 40.0]})
        >>> len(Sequences.from_frame(frame, time="day", value="minutes"))
        3
        """
        columns = Columns(
            entity=names(entity),
            time=time,
            value=names(value),
            every=every,
            aggregate=aggregate,
            absent=absent,
            trials=trials,
            exposure=exposure,
            known_state=known_state,
            known_at=known_at,
        )
        return _sequences(frame, columns) if names(value) else sequences_of(frame, columns)

    def with_known(self, states: ArrayLike, known_at: ArrayLike | None = None) -> "Sequences":
        """A copy with these verdicts: a state's name or None for each row.

        `known_at` says when each came, as a date or else as the number of a `step`. It may be
        missing where there is no verdict. Without it, a verdict is known on its own row.
        """
        verdicts = pd.Series(np.asarray(states, object))
        came = pd.Series(self.step if known_at is None else known_at).reset_index(drop=True)
        if len(verdicts) != len(self) or len(came) != len(self):
            raise InputError(f"Give one verdict, and one time, for each of the {len(self):,} rows.")
        came = came.infer_objects().rename("known_at")
        return _told(self, verdicts, came, as_steps=came.dtype.kind in "iuf")

    def to_frame(self) -> pd.DataFrame:
        """A copy of `frame`."""
        return self.frame.copy()

    def to_xarray(self) -> xr.Dataset:
        """The same, along the dimension `row`."""
        return xr.Dataset.from_dataframe(self.frame.rename_axis("row"))

    def __len__(self) -> int:
        return len(self.frame)

    def covariate(self, name: str) -> pd.Series:
        """A column by row: its mean over merged events, and missing on rows added as zeros."""
        derived = name == "weekend" and name not in self.frame and self.clock.kind != "month"
        if derived and self.times.dtype.kind == "M":
            return (wall_clock(self.times).dt.day_of_week >= 5).astype(float)
        raw = column(self.events, name)
        refuse(name, raw.isna().to_numpy(), lambda _: "a covariate is missing. Fill it in.")
        numeric = raw.dtype.kind in "biuf"
        if numeric:
            raw = pd.Series(numbers(self.events, name))
        if not self.columns.reshapes:
            return raw
        grouped = raw.groupby(self.event_row)
        return (grouped.mean() if numeric else grouped.last()).reindex(range(len(self)))

    def numbers(self, name: str | None) -> Floats | None:
        """A column as floats, if one is named."""
        return None if name is None else numbers(self.frame, name)

    @cached_property
    def names(self) -> pd.DataFrame:
        """`entities` as text, which is how a checkpoint holds them."""
        return self.entities.apply(as_text) if self.columns.entity else self.entities

    @cached_property
    def times(self) -> pd.Series:
        """Each row's time as a timestamp or a number. Without a time column it is the step."""
        time = self.columns.time
        return pd.Series(self.step) if time is None else self.clock.read(self.frame, time)

    @cached_property
    def instants(self) -> Floats:
        """`times` as seconds since 1970, or as the numbers themselves."""
        return _instants(self.times)

    @property
    def verdict_instants(self) -> Floats:
        """The instant at which each row's verdict came, or its own where none is dated."""
        if self.verdict_times is None:
            return self.instants
        return np.fmax(self.verdict_times, self.instants)

    @property
    def period(self) -> Ints:
        """What a capacity is shared within: the step or, where rows are steps, the day."""
        if not self.columns.by_row:
            return self.step
        if self.times.dtype.kind == "M":
            return microseconds(self.times) // DAY
        return np.floor(self.instants).astype(np.int64)

    def shifted(self, steps: Ints) -> "Sequences":
        """With each row, and its verdict, so many steps later."""
        verdicts = self.verdicts and (self.verdicts[0], self.verdicts[1] + steps)
        return replace(self, step=self.step + steps, verdicts=verdicts)

    def entity_name(self, index: int) -> str:
        """An entity as a message names it."""
        parts = self.entities.iloc[index].items()
        return ", ".join(f"{name} {str(label)!r}" for name, label in parts) or "the series"

    @override
    def card(self) -> Card:
        facts = {"entities": f"{len(self.entities):,}", "time step": self.clock}
        return Card(f"Sequences of {len(self):,} rows", facts, self.frame)


def _instants(times: pd.Series) -> Floats:
    dated = times.dtype.kind == "M"
    return microseconds(times, utc=True) / SECOND if dated else np.asarray(times, float)


def sequences_of(frame: object, columns: Columns, fitted: Clock | None = None) -> Sequences:
    """The sequences of any kind of frame. New rows are read on the clock that was `fitted`."""
    events: pd.DataFrame = frame if is_dask(frame) else as_pandas(frame)
    return _sequences(events, columns.among(events.columns, fitted=fitted is not None), fitted)


def _sequences(frame: object, columns: Columns, clock: Clock | None = None) -> Sequences:
    if is_dask(frame):
        return cast("Sequences", PartitionedSequences.of(frame, columns, read_sequences))
    return read_sequences(as_pandas(frame), columns, clock)


def read_sequences(
    events: pd.DataFrame,
    columns: Columns,
    clock: Clock | None = None,
    seen: tuple[pd.DataFrame, Ints] | None = None,
    latest: pd.Series | None = None,
) -> Sequences:
    """Put rows on the grid of `clock`, or of the clock that they keep.

    `seen` lists entities and their last steps in earlier data, after which zeros are due.
    Where these are the rows of one partition, zeros run on to the `latest` times of the others.
    """
    if not len(events) and (seen is None or latest is None):
        raise InputError("There are no rows. Give at least one.")
    events = checked(events, columns)
    entities, entity_index, seen_index = index_entities(events, columns.entity, seen)
    is_new, time = clock is None, columns.time
    if time is None:
        times = pd.Series(entity_index).groupby(entity_index).cumcount()
        clock = clock or Clock("number", 1)
    else:
        clock = clock or Clock.of(column(events, time), entity_index, columns.every)
        latest = None if latest is None else clock.read(latest.to_frame(time), time)
        times = clock.read(events, time) if len(events) or latest is None else latest[:0]
    step = clock.steps(times, entity_index)

    first, last = spans(entity_index, step, len(entities))
    if seen is not None:
        first[seen_index] = np.minimum(first[seen_index], seen[1] + 1)
    end = (step if latest is None else clock.steps(latest)).max()
    lengths = np.maximum((end if columns.absent == "zero" else last) - first + 1, 0)
    check_grid(lengths, step, times, clock)
    cell = (lengths.cumsum() - lengths - first)[entity_index] + step
    as_given = Sequences(
        events, columns, entities, entity_index, step, clock, events, np.arange(len(events))
    )
    if columns.aggregate is None:
        refuse_duplicates(as_given, cell)
    sequences = reshaped(as_given, times, cell, first, lengths) if columns.reshapes else as_given
    filled = len(sequences) if columns.absent == "missing" else len(pd.unique(cell))
    chosen_zeros = columns.absent == "zero" and columns.every is not None
    if is_new and not chosen_zeros and 2 * filled < lengths.sum():
        warnings.warn(
            f"In steps of {clock}, {1 - filled / lengths.sum():.0%} of the steps have no row. If "
            "that step is wrong, set `every` (--every): to a longer one with `aggregate`, or to "
            "'row' for transactions. If no row means that nothing happened, set absent='zero'.",
            stacklevel=4,
        )
    return _with_verdicts(sequences)


def _with_verdicts(sequences: Sequences) -> Sequences:
    frame, columns = sequences.frame, sequences.columns
    if columns.known_state is None:
        return sequences
    states = column(frame, columns.known_state)
    states = states.mask(states.astype(str).str.strip() == "")
    states = states.where(states.notna(), None).astype(object)
    if columns.known_at is None or states.isna().all():
        return sequences.with_known(states)
    if columns.known_at not in frame:
        raise InputError(
            f"There are verdicts in {columns.known_state!r}, but no column {columns.known_at!r} "
            "to say when they came. Add that column, or leave both out."
        )
    return _told(sequences, states, column(frame, columns.known_at), as_steps=False)


def _told(sequences: Sequences, states: pd.Series, came: pd.Series, *, as_steps: bool) -> Sequences:
    """The sequences with verdicts, which `came` at these times or steps."""
    arrival, known, name = sequences.step.copy(), states.notna().to_numpy(), str(came.name)
    undated = known & came.isna().to_numpy()
    refuse(name, undated, lambda _: "a verdict has no time. Say when it came.")
    instants = None
    if known.any():
        # Rows with no verdict borrow a time, so that an error counts rows as the user does.
        steps = filled = came.where(known, came[known].iloc[0])
        if not as_steps:
            times = sequences.clock.read(filled.to_frame(), name)
            by_row = sequences.columns.by_row
            own = sequences.times, sequences.entity_index
            steps = rows_before(*own, times) if by_row else sequences.clock.steps(times)
            instants = np.where(known, _instants(times), np.nan)
        arrival[known] = np.asarray(steps, np.int64)[known]
    verdicts = states, np.maximum(arrival, sequences.step)
    return replace(sequences, verdicts=verdicts, verdict_times=instants)
