"""Sequences in partitions, each of which holds every row of its entities.

An entity's name hashes to one of `SLOTS` slots, and a partition is a range of slots. So a
checkpoint that was written in any number of parts can be resumed in any other.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from itertools import pairwise
from typing import Any, Self, cast, override

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarecast.models.arrays import Ints
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.frames import as_text, column
from rarecast.models.hmm.data.clock import Clock, read_times
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.data.sequences import Sequences, read_sequences
from rarecast.models.hmm.defaults import ENOUGH_ENTITIES
from rarecast.models.partitions import OnDask, Origins, Partitions, dask_origins

SLOTS = 2**16
SLOT, ORIGIN = "<slot>", "<origin>"
SAMPLE_ROWS = 500_000


def slots_of(entities: pd.DataFrame) -> Ints:
    """Each row's slot."""
    columns = []
    for _, labels in entities.items():
        codes, distinct = pd.factorize(labels)
        texts = pd.concat([as_text(pd.Series(distinct)), pd.Series([""])])  # "" is code -1, missing
        columns.append((codes, pa.array(texts, pa.large_string())))
    return (name_hashes(columns, len(entities)) % SLOTS).astype(np.int64)


def name_hashes(columns: Iterable[tuple[Ints, pa.Array]], rows: int) -> NDArray[np.uint64]:
    """A hash of each row's name, from each column's codes and the texts that they stand for.

    Spellings that may name one entity, such as 7 and "7.0", hash alike. Saved checkpoints are
    divided by this hash, so it must not change.
    """
    mixed = np.zeros(rows, np.uint64)
    for codes, texts in columns:
        hashes = pd.util.hash_array(_bare(texts).to_numpy(zero_copy_only=False), categorize=False)
        mixed = pd.util.hash_array(mixed + hashes[codes])
    return mixed


def _bare(texts: pa.Array) -> pa.Array:
    """Only the letters and digits, in lower case."""
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = pa.array(texts.to_pandas().str.normalize("NFKC"), pa.large_string())
    texts = pc.utf8_lower(texts)
    if pc.all(pc.ascii_is_alnum(texts), min_count=0).as_py():
        return texts
    return pc.replace_substring_regex(texts, r"\.0$|[^\p{Ll}\p{Lo}\pN]", "")


def slot_ranges(count: int) -> list[range]:
    """The slots, cut into so many ranges."""
    count = min(count, SLOTS)
    return [range(*ends) for ends in pairwise(SLOTS * i // count for i in range(count + 1))]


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
    _origins: Origins

    @classmethod
    def of(cls, frame: Any, columns: Columns) -> Self:
        """Bring each entity's rows of a Dask DataFrame together, in as many partitions."""
        others = columns.time, columns.trials, columns.exposure, columns.known_state
        for name in (*columns.entity, *columns.value, *others, columns.known_at):
            if name is not None:
                column(frame._meta, name)
        slots = slot_ranges(frame.npartitions if columns.entity else 1)
        meta = _addressed(frame._meta, list(columns.entity), {"number": 0})
        addressed = frame.map_partitions(_addressed, list(columns.entity), meta=meta)
        divisions = [*(one.start for one in slots), SLOTS]
        # A shuffle by tasks loses only a lost worker's share, where the default starts afresh.
        shuffled = addressed.set_index(SLOT, divisions=divisions, shuffle_method="tasks")
        events = OnDask[pd.DataFrame](shuffled.to_delayed()).map(_by_origin).held()
        return cls(columns, events, slots, dask_origins(frame))

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The leading partitions: a random sample of the entities, or all if the rows are few."""
        rows, entities = self.sizes.cumsum(axis=0).T
        if not rows[-1]:
            raise InputError("There are no rows. Give at least one.")
        wanting = (rows < SAMPLE_ROWS) | (entities < ENOUGH_ENTITIES)
        leading = self.events.first(int(wanting.sum()) + 1)
        return pd.concat([part for part in leading if len(part)]).sort_index()

    def reader(self, clock: Clock | None) -> "Reader":
        return Reader(self.columns, self._origins, clock, self._latest)

    @cached_property
    def sizes(self) -> Ints:
        """The rows and the entities of each partition."""
        return np.array(list(self.events.map(partial(_size, list(self.columns.entity)))))

    @cached_property
    def _latest(self) -> pd.Series | None:
        """Each partition's last time, where zeros are due up to the last of all."""
        if self.columns.absent != "zero":
            return None
        lasts = self.events.map(partial(_last_time, self._origins, str(self.columns.time)))
        found = [last for last in lasts if len(last)]
        return pd.concat(found, ignore_index=True) if found else None

    def size_in_words(self) -> str:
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

    def read(
        self, events: pd.DataFrame, seen: tuple[pd.DataFrame, Ints] | None = None
    ) -> Sequences:
        """One partition's sequences."""
        with self.origins.naming(events.index):
            rows = events.reset_index(drop=True)
            return read_sequences(rows, self.columns, self.clock, seen, self.latest)

    def naming(self, events: pd.DataFrame) -> AbstractContextManager[None]:
        """Name the input's rows in errors about the sequences, if those are the same rows."""
        return self.origins.naming(events.index[:0] if self.columns.reshapes else events.index)


def settled_on_a_sample[F: Callable[..., None]](initialise: F) -> F:
    """Let a model take sequences in partitions, and settle its defaults on a sample of them."""

    @wraps(initialise)
    def either(model: Any, sequences: Any, *positional: Any, **options: Any) -> None:
        if not isinstance(sequences, PartitionedSequences):
            return initialise(model, sequences, *positional, **options)
        model.partitioned, sample = sequences, sequences.reader(None).read(sequences.sample)
        with naming_sampled_rows(sequences):
            return initialise(model, sample, *positional, **options)

    return cast("F", either)


def naming_sampled_rows(sequences: object) -> AbstractContextManager[None]:
    """Name the input's rows in errors about a model's sequences, if those are a sample."""
    if not isinstance(sequences, PartitionedSequences):
        return nullcontext()
    return sequences.reader(None).naming(sequences.sample)


def _addressed(rows: pd.DataFrame, entity: list[str], partition_info: Any = None) -> pd.DataFrame:
    origin = Origins.index(partition_info["number"], 0, len(rows))
    return rows.assign(**{SLOT: slots_of(rows[entity]), ORIGIN: origin})


def _by_origin(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.set_index(ORIGIN).rename_axis(None).sort_index()


def _size(entity: list[str], events: pd.DataFrame) -> tuple[int, int]:
    return len(events), events.groupby(entity, observed=True).ngroups if entity else 1


def _last_time(origins: Origins, name: str, events: pd.DataFrame) -> pd.Series:
    with origins.naming(events.index):
        times = read_times(events.reset_index(drop=True), name) if len(events) else pd.Series()
    return times.iloc[[times.argmax()] if len(times) else []]
