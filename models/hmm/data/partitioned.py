"""Sequences in partitions, each of which holds every row of its entities."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Self, cast, override

import numpy as np
import pandas as pd

from rarecast.models.arrays import Ints
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.frames import column
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.data.slots import ORIGIN, SLOT, SLOTS, slot_ranges, slots_of
from rarecast.models.partitions import OnDask, Origins, Partitions, dask_origins

if TYPE_CHECKING:
    from rarecast.models.hmm.data.sequences import Sequences

SAMPLE_ROWS, SAMPLE_ENTITIES = 500_000, 10

type Read = Callable[..., "Sequences"]


@dataclass(frozen=True, repr=False, eq=False)
class PartitionedSequences(Displayed):
    """What `Sequences.from_frame` makes of a Dask DataFrame. `HMM` and `HMMFit.filter` take it.

    Attributes
    ----------
    columns
        The part that each column plays.
    """

    columns: Columns
    events: Partitions[pd.DataFrame]  # indexed by origin, and in that order
    slots: Sequence[range]
    origins: Origins
    read: Read  # `read_sequences`, which each partition goes through

    @classmethod
    def of(cls, frame: pd.DataFrame, columns: Columns, read: Read) -> Self:
        """Bring each entity's rows of a Dask DataFrame together, in as many partitions."""
        others = columns.time, columns.trials, columns.exposure, columns.known_state
        for name in (*columns.entity, *columns.observed, *others, columns.known_at):
            if name is not None:
                column(frame._meta, name)
        slots = slot_ranges(frame.npartitions if columns.entity else 1)
        meta = _addressed(frame._meta, list(columns.entity), {"number": 0})
        addressed = frame.map_partitions(_addressed, list(columns.entity), meta=meta)
        divisions = [*(one.start for one in slots), SLOTS]
        # A shuffle by tasks loses only a lost worker's share, where the default starts afresh.
        shuffled = addressed.set_index(SLOT, divisions=divisions, shuffle_method="tasks")
        events = OnDask[pd.DataFrame](shuffled.to_delayed()).map(_by_origin).held()
        return cls(columns, events, slots, dask_origins(frame), read)

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The leading partitions: a random sample of the entities, or all if the rows are few."""
        rows, entities = self.sizes.cumsum(axis=0).T
        if not rows[-1]:
            raise InputError("There are no rows. Give at least one.")
        wanting = (rows < SAMPLE_ROWS) | (entities < SAMPLE_ENTITIES)
        leading = self.events[: int(wanting.sum()) + 1]
        return pd.concat([part for part in leading if len(part)]).sort_index()

    def reader(self, clock: Clock | None) -> "Reader":
        """What reads any partition on this clock or, without one, on the clock that it keeps."""
        return Reader(self.columns, self.origins, clock, self._latest, self.read)

    @cached_property
    def sizes(self) -> Ints:
        """The rows and the entities of each partition."""
        return np.array(list(self.events.map(partial(_size, list(self.columns.entity)))))

    @cached_property
    def _latest(self) -> pd.Series | None:
        """Times as they are written, among them each partition's last, where zeros are due."""
        if self.columns.absent != "zero" or len(self.events) == 1:
            return None
        lasts = self.events.map(partial(_last_times, str(self.columns.time)))
        found = [last for last in lasts if len(last)]
        return pd.concat(found, ignore_index=True) if found else None

    def size_in_words(self) -> str:
        """How many rows, entities and partitions there are."""
        rows, entities = self.sizes.sum(axis=0)
        return f"{rows:,} rows of {entities:,} entities, in {len(self.events):,} partitions"

    @override
    def card(self) -> Card:
        columns = self.columns
        facts = {"entity": ", ".join(columns.entity), "value": ", ".join(columns.value)}
        return Card(f"Sequences in {len(self.events):,} partitions", facts)


@dataclass(frozen=True)
class Reader:
    """What one partition must know of the others, to be read as it would be among them."""

    columns: Columns
    origins: Origins
    clock: Clock | None
    latest: pd.Series | None
    _read: Read

    def read(
        self, events: pd.DataFrame, seen: tuple[pd.DataFrame, Ints] | None = None
    ) -> "Sequences":
        """One partition's sequences."""
        with self.origins.naming(events.index):
            rows = events.reset_index(drop=True)
            return self._read(rows, self.columns, self.clock, seen, self.latest)

    def naming(self, events: pd.DataFrame) -> AbstractContextManager[None]:
        """Name the input's rows in errors about the sequences, if those are the same rows."""
        return self.origins.naming(events.index[:0] if self.columns.reshapes else events.index)


def settled_on_a_sample[F: Callable[..., None]](initialise: F) -> F:
    """Let a model take sequences in partitions, and settle its defaults on a sample of them."""

    @wraps(initialise)
    def either(model: object, sequences: object, *positional: object, **options: object) -> None:
        if not isinstance(sequences, PartitionedSequences):
            return initialise(model, sequences, *positional, **options)
        vars(model)["partitioned"] = sequences
        sample = sequences.reader(None).read(sequences.sample)
        with naming_sampled_rows(sequences):
            return initialise(model, sample, *positional, **options)

    return cast("F", either)


def naming_sampled_rows(sequences: object) -> AbstractContextManager[None]:
    """Name the input's rows in errors about a model's sequences, if those are a sample."""
    if not isinstance(sequences, PartitionedSequences):
        return nullcontext()
    return sequences.reader(None).naming(sequences.sample)


def _addressed(
    rows: pd.DataFrame, entity: list[str], partition_info: dict[str, int]
) -> pd.DataFrame:
    origin = Origins.index(partition_info["number"], 0, len(rows))
    return rows.assign(**{SLOT: slots_of(rows[entity]), ORIGIN: origin})


def _by_origin(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.set_index(ORIGIN).rename_axis(None).sort_index()


def _size(entity: list[str], events: pd.DataFrame) -> tuple[int, int]:
    return len(events), events.groupby(entity, observed=True).ngroups if entity else 1


def _last_times(name: str, events: pd.DataFrame) -> pd.Series:
    times = events[name].dropna().drop_duplicates()
    return times.sort_values()[-1:] if times.dtype.kind in "Miuf" else times
