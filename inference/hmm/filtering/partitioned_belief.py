"""Filtering partition by partition."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np
import pandas as pd

from rarecast.inference.formats.atomic import PathLike
from rarecast.inference.formats.parts import check_visible, replacing_parts, write_parts
from rarecast.inference.hmm.filtering.belief import Belief
from rarecast.inference.hmm.filtering.resuming import BaseCheckpoint, joined, part_names
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.partitioned import PartitionedSequences, Reader
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.partitions import Partitions, present

if TYPE_CHECKING:
    from rarecast.inference.hmm.monitor import MonitorFit

type Advance = Callable[[BaseCheckpoint | None, Sequences], Belief]


@dataclass(frozen=True, repr=False, eq=False)
class PartitionedResult(Displayed):
    """A result with a row for each row of some `sequences`. It is computed each time it is used."""

    sequences: PartitionedSequences

    @abstractmethod
    def each[R](
        self, work: Callable[..., R], checkpoints: Sequence[Path] | None = None
    ) -> Partitions[R | None]:
        """`work` of each partition's result, or None where it has no rows.

        The same pass saves each partition's checkpoint at its path among the `checkpoints`.
        """

    def to_frame(self) -> pd.DataFrame:
        """All the rows in this process, as data in memory would give them."""
        columns, frames = self.sequences.columns, self.each(methodcaller("to_frame"))
        if not columns.reshapes:
            parts = frames.map(_by_origin, self.sequences.events)
            return pd.concat(present(parts)).sort_index().reset_index(drop=True)
        frame = pd.concat(present(frames))
        return frame.sort_values(list(frame.columns[: len(columns.entity) + 1]), ignore_index=True)

    def to_parquet(self, path: PathLike, *, checkpoint: PathLike | None = None) -> None:
        """Write those rows as a folder of Parquet files, one a partition.

        Parameters
        ----------
        checkpoint
            Another folder, to which the same pass writes the checkpoint. `resume` takes it.
        """
        if checkpoint is not None and Path(checkpoint).resolve() == Path(path).resolve():
            raise InputError("The rows and the checkpoint need a folder each. Name two.")
        # The checkpoint lands last, so that it is never ahead of the rows.
        with nullcontext() if checkpoint is None else replacing_parts(checkpoint) as folder:
            paths = part_names(folder, self.sequences.slots) if folder else None
            write_parts(self.each(lambda result: (result.to_frame(), None), paths), path)


@dataclass(frozen=True, repr=False, eq=False)
class PartitionedBelief(PartitionedResult):
    """What `fit.filter` makes of sequences in partitions, in steps of `clock`."""

    fit: "MonitorFit"
    clock: Clock
    _advance: Advance
    _saved: Partitions[BaseCheckpoint | None]
    _resumes: bool

    @cached_property
    def checkpoint(self) -> BaseCheckpoint | None:
        """The whole checkpoint, in this process. `to_parquet` can write it in parts instead."""
        return joined(self.sequences.events.map(self._filter.checkpoint, self._saved))

    @override
    def each[R](
        self,
        work: Callable[..., R],
        checkpoints: Sequence[Path] | None = None,
        *others: Iterable[object],
    ) -> Partitions[R | None]:
        events = self.sequences.events
        paths = [None] * len(events) if checkpoints is None else checkpoints
        return events.map(partial(self._filter.then, work), self._saved, paths, *others)

    @property
    def _filter(self) -> "_Filter":
        return _Filter(self.sequences.reader(self.clock), self._advance, self._resumes)

    @override
    def card(self) -> Card:
        title = f"Belief about {len(self.sequences.slots):,} partitions, yet to be computed"
        return Card(title, {"states": ", ".join(self.fit.states)})


@dataclass(frozen=True)
class _Filter:
    """What a task needs to filter one partition."""

    reader: Reader
    advance: Advance
    resumes: bool

    def then[R](
        self,
        work: Callable[..., R],
        events: pd.DataFrame,
        saved: BaseCheckpoint | None,
        path: Path | None,
        *others: object,
    ) -> R | None:
        columns, seen, result = self.reader.columns, None, None
        if self.resumes and columns.absent == "zero":
            nobody = pd.DataFrame(columns=columns.entity, dtype="str"), np.empty(0, np.int64)
            seen = nobody if saved is None else (saved.entities, saved.last_step)
        if (len(events) or (saved and seen)) and len(sequences := self.reader.read(events, seen)):
            with self.reader.naming(events):
                belief = self.advance(saved, sequences)
                result, saved = work(belief, *others), belief.checkpoint
        if path is not None:
            check_visible(path.parent)
            # A part with no entity leaves a mark, so that a lost part can be told from it.
            saved.save(path) if saved else path.with_suffix(".empty").touch()
        return result

    def checkpoint(
        self, events: pd.DataFrame, saved: BaseCheckpoint | None
    ) -> BaseCheckpoint | None:
        return self.then(lambda belief: belief.checkpoint, events, saved, None) or saved


def _by_origin(frame: pd.DataFrame | None, events: pd.DataFrame) -> pd.DataFrame | None:
    return None if frame is None else frame.set_axis(events.index)
