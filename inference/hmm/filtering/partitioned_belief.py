"""Filtering partition by partition."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.inference.formats.atomic import PathLike
from rarecast.inference.formats.parts import part_paths, replacing_parts, unify, write_part
from rarecast.inference.hmm.filtering.belief import Belief
from rarecast.inference.hmm.filtering.checkpoint import Checkpoint
from rarecast.inference.hmm.filtering.filter import check_resumable
from rarecast.inference.hmm.filtering.partitioned_checkpoint import Saved, joined, save_part
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.clock import Clock, parse_every
from rarecast.models.hmm.data.partitioned import PartitionedSequences, Reader
from rarecast.models.hmm.maths import Parameters
from rarecast.models.partitions import Partitions

if TYPE_CHECKING:
    from rarecast.inference.hmm.fit import HMMFit

# From one partition's belief, and its items of any other lists, to its rows and a note on them.
type Tabulate[N] = Callable[..., tuple[pd.DataFrame, N]]


@dataclass(frozen=True)
class _Filter:
    """`HMMFit.filter`, with all that the partitions must agree on settled."""

    fit: "HMMFit"
    reader: Reader
    draws: list[Parameters]
    prevalence: float | None
    resumes: bool

    def then[R](
        self,
        work: Callable[..., R],
        events: pd.DataFrame,
        saved: Checkpoint | None,
        *others: Any,
    ) -> tuple[R | None, Checkpoint | None]:
        """`work` of a partition's belief, or None if it has no rows, and its next checkpoint."""
        columns, seen = self.reader.columns, None
        if saved is not None:
            check_resumable(saved, self.fit.fingerprint, len(self.draws))
        if self.resumes and columns.absent == "zero":
            nobody = pd.DataFrame(columns=columns.entity, dtype="str"), np.empty(0, np.int64)
            seen = nobody if saved is None else (saved.entities, saved.last_step)
        if not len(events) and (saved is None or seen is None):
            return None, saved
        sequences = self.reader.read(events, seen)
        if not len(sequences):
            return None, saved
        with self.reader.naming(events):
            belief = self.fit._filter(saved, self.draws, self.prevalence, sequences, None)
            return work(belief, *others), belief.checkpoint


@dataclass(frozen=True, repr=False, eq=False)
class PartitionedBelief(Displayed):
    """What `HMMFit.filter` makes of sequences in partitions. It is computed each time it is used.

    Attributes
    ----------
    sequences, fit
        The rows to be scored, and the fit that scores them.
    """

    sequences: PartitionedSequences
    fit: "HMMFit"
    _filter: _Filter
    _saved: Partitions[Checkpoint | None]

    @classmethod
    def of(
        cls,
        fit: "HMMFit",
        sequences: PartitionedSequences,
        resume: Saved | Checkpoint | PathLike | None,
        prevalence: float | None,
        draws: int | None,
        divided: Partitions[Checkpoint | None] | None = None,
    ) -> Self:
        """Settle the clock and the draws. The checkpoint is `divided` as the rows are."""
        clock, earlier = fit.spec.clock, Saved([]) if resume is None else Saved.of(resume)
        for example in islice(earlier, 1):
            check_resumable(example, fit.fingerprint, draws)
            clock, draws = example.clock, len(example.log_belief)
        saved = divided or earlier.divided(type(sequences.events), sequences.slots)
        columns, fitted = sequences.columns, fit.spec.columns
        if clock is None or columns.time is None or (fitted and fitted.time is None):
            clock = sequences.reader(None).read(sequences.sample).clock
        elif columns.every and str(own := Clock(*parse_every(columns.every))) != str(clock):
            raise InputError(f"The fit steps by {clock}, the sequences by {own}. Use the same.")
        posterior = xr.DataTree.from_dict({"posterior": fit.to_xarray()})
        portable = replace(fit, model=None, idata=posterior)
        reader = sequences.reader(clock)
        run = _Filter(portable, reader, fit.parameter_draws(draws), prevalence, resume is not None)
        return cls(sequences, fit, run, saved)

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        """The whole checkpoint, in this process. `to_parquet` can write it in parts instead."""
        return joined(list(self._run(partial(_checkpoint, self._filter))))

    def to_frame(self) -> pd.DataFrame:
        """`Belief.to_frame` of all the rows, in this process."""
        return self.gather(_as_frame)

    def to_parquet(self, path: PathLike, *, checkpoint: PathLike | None = None) -> None:
        """Write those rows as a folder of Parquet files, one a partition.

        Parameters
        ----------
        checkpoint
            Another folder, to which the same pass writes the checkpoint. `resume` takes it.
        """
        self.write(_as_frame, path, checkpoint)

    def each[R](self, work: Callable[..., R], *others: Iterable[Any]) -> Partitions[R | None]:
        """`work` of each partition's belief, which never leaves the task that made it."""
        return self._run(partial(_result, self._filter, work), *others)

    def gather(self, tabulate: Tabulate[Any], *others: Iterable[Any]) -> pd.DataFrame:
        """The partitions' rows, in the order that they would have had in one process."""
        parts = self._run(partial(_in_order, self._filter, tabulate), *others)
        frame, columns = pd.concat(_some(parts)), self.sequences.columns
        if columns.reshapes:
            frame = frame.sort_values(list(frame.columns[: len(columns.entity) + 1]))
        return (frame if columns.reshapes else frame.sort_index()).reset_index(drop=True)

    def write[N](
        self,
        tabulate: Tabulate[N],
        path: PathLike,
        checkpoint: PathLike | None,
        *others: Iterable[Any],
    ) -> list[N]:
        """Write the partitions' rows, and return their notes."""
        if checkpoint is not None and Path(checkpoint).resolve() == Path(path).resolve():
            raise InputError("The rows and the checkpoint need a folder each. Name two.")
        slots = self.sequences.slots
        with ExitStack() as folders:  # the checkpoint lands last, so that it is never ahead
            beside = (
                None if checkpoint is None else folders.enter_context(replacing_parts(checkpoint))
            )
            paths = part_paths(folders.enter_context(replacing_parts(path)), len(slots))
            work = partial(_write_part, self._filter, tabulate, beside)
            written = _some(self._run(work, paths, slots, *others))
            unify(type(self.sequences.events), [part for part, _ in written])
        return [note for _, note in written]

    def _run[R](self, work: Callable[..., R], *others: Iterable[Any]) -> Partitions[R]:
        return self.sequences.events.map(work, self._saved, *others)

    @override
    def card(self) -> Card:
        title = f"Belief about {len(self.sequences.slots):,} partitions, yet to be computed"
        return Card(title, {"states": ", ".join(self.fit.states)})


def _some[T](parts: Iterable[T | None]) -> list[T]:
    present = [part for part in parts if part is not None]
    if not present:
        raise InputError("There are no rows. Give at least one.")
    return present


def _as_frame(belief: Belief) -> tuple[pd.DataFrame, None]:
    return belief.to_frame(), None


def _result[R](run: _Filter, work: Callable[..., R], *arguments: Any) -> R | None:
    return run.then(work, *arguments)[0]


def _checkpoint(run: _Filter, events: pd.DataFrame, saved: Checkpoint | None) -> Checkpoint | None:
    return run.then(type, events, saved)[1]


def _in_order(
    run: _Filter, tabulate: Tabulate[Any], events: pd.DataFrame, *arguments: Any
) -> pd.DataFrame | None:
    made = _result(run, tabulate, events, *arguments)
    if made is None:
        return None
    return made[0] if run.reader.columns.reshapes else made[0].set_axis(events.index)


def _write_part[N](
    run: _Filter,
    tabulate: Tabulate[N],
    checkpoints: Path | None,
    events: pd.DataFrame,
    saved: Checkpoint | None,
    path: Path,
    slots: range,
    *others: Any,
) -> tuple[tuple[Path, Any], N] | None:
    made, checkpoint = run.then(tabulate, events, saved, *others)
    written = None if made is None else ((path, write_part(made[0], path)), made[1])
    if checkpoints is not None:
        save_part(checkpoint, checkpoints, slots)
    return written
