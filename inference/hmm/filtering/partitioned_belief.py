"""Filtering partition by partition."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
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
# Each partition's rows, from a pass that saves the checkpoint's parts at the given paths.
type Frames = Callable[[Sequence[Path] | None], Partitions[pd.DataFrame | None]]


@dataclass(frozen=True, repr=False, eq=False)
class PartitionedBelief(Displayed):
    """What `fit.filter` makes of sequences in partitions. It is computed each time it is used.

    Attributes
    ----------
    sequences, fit, clock
        The rows to be scored, the fit that scores them, and their time step.
    """

    sequences: PartitionedSequences
    fit: "MonitorFit"
    clock: Clock
    _advance: Advance
    _saved: Partitions[BaseCheckpoint | None]
    _resumes: bool

    @cached_property
    def checkpoint(self) -> BaseCheckpoint | None:
        """The whole checkpoint, in this process. `to_parquet` can write it in parts instead."""
        return joined(self.sequences.events.map(self._filter.checkpoint, self._saved))

    def to_frame(self) -> pd.DataFrame:
        """`Belief.to_frame` of all the rows, in this process."""
        return self.gather(partial(self.each, Belief.to_frame))

    def to_parquet(self, path: PathLike, *, checkpoint: PathLike | None = None) -> None:
        """Write those rows as a folder of Parquet files, one a partition.

        Parameters
        ----------
        checkpoint
            Another folder, to which the same pass writes the checkpoint. `resume` takes it.
        """
        self.write(partial(self.each, Belief.to_frame), path, checkpoint)

    def each[R](
        self, work: Callable[..., R], checkpoints: Sequence[Path] | None, *others: Iterable[object]
    ) -> Partitions[R | None]:
        """`work` of each partition's belief and its item of the `others`; None if it has no rows.

        The same pass saves each partition's checkpoint at its path among the `checkpoints`.
        """
        events = self.sequences.events
        paths = checkpoints or [None] * len(events)
        return events.map(partial(self._filter.then, work), self._saved, paths, *others)

    def gather(self, frames: Frames) -> pd.DataFrame:
        """The partitions' rows, in the order that they would have had in one process."""
        columns = self.sequences.columns
        if not columns.reshapes:
            parts = frames(None).map(_by_origin, self.sequences.events)
            return pd.concat(present(parts)).sort_index().reset_index(drop=True)
        frame = pd.concat(present(frames(None)))
        return frame.sort_values(list(frame.columns[: len(columns.entity) + 1]), ignore_index=True)

    def write(self, frames: Frames, path: PathLike, checkpoint: PathLike | None) -> None:
        """Write the partitions' rows. The checkpoint lands last, so that it is never ahead."""
        if checkpoint is not None and Path(checkpoint).resolve() == Path(path).resolve():
            raise InputError("The rows and the checkpoint need a folder each. Name two.")
        with ExitStack() as stack:
            folder = checkpoint and stack.enter_context(replacing_parts(checkpoint))
            paths = part_names(folder, self.sequences.slots) if folder else None
            write_parts(frames(paths).map(lambda f: None if f is None else (f, None)), path)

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
