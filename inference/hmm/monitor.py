"""What every monitoring fit does alike: read new rows, and filter them from a checkpoint.

A model implements `MonitorFit.filter_part`, for rows in memory. Partitions, capacities and the
commands are built on that.
"""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Protocol, cast

import numpy as np
import xarray as xr

from rarecast.inference.fit import Fit
from rarecast.inference.formats.atomic import PathLike
from rarecast.inference.hmm.filtering.belief import Belief, labelled
from rarecast.inference.hmm.filtering.partitioned_belief import PartitionedBelief
from rarecast.inference.hmm.filtering.resuming import BaseCheckpoint, Saved, joined
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError, bad_row
from rarecast.models.hmm.data.clock import Clock, parse_every
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.data.partitioned import PartitionedSequences
from rarecast.models.hmm.data.sequences import Sequences, read_sequences, sequences_of
from rarecast.models.partitions import Partitions


class MonitorSpec(Protocol):
    """What any model's specification says. One made from parameters has no columns or clock."""

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states."""

    @property
    def columns(self) -> Columns | None:
        """How the fitted rows were read."""

    @property
    def clock(self) -> Clock | None:
        """Their time step."""


@dataclass(frozen=True)
class Filtered:
    """What a model makes of some rows. `Belief` explains the fields.

    The `checkpoint` holds the entities of those rows alone, as `Sequences.names` lists them.
    """

    probabilities: Floats
    checkpoint: BaseCheckpoint
    each_draw: Callable[[], Iterator[Floats]]
    usual_level: Floats | None = None
    extras: Mapping[str, Floats] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MonitorFit(Fit):
    """The posterior of a model of entities over time, ready to score any sequences."""

    spec: MonitorSpec
    belief_draws: int = 1  # how many draws a belief averages by default

    @abstractmethod
    def filter_part(
        self,
        sequences: Sequences,
        resume: BaseCheckpoint | None,
        draws: int | None,
        prevalence: float | None,
    ) -> Filtered:
        """Filter rows in memory. Users call `filter`, which has made these checks beforehand.

        The rows are on the fit's clock. `resume` is this fit's, holds so many `draws`, and may
        hold other entities too. Each row's step comes after its entity's `last_step`.
        """

    @property
    @abstractmethod
    def covariates(self) -> tuple[str, ...]:
        """The other columns that the model reads."""

    @property
    @abstractmethod
    def entity_bytes(self) -> int:
        """About how much of a checkpoint one entity takes, which bounds a partition's entities."""

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states."""
        return self.spec.states

    @property
    def columns(self) -> Columns:
        """The arguments with which the fitted sequences were built."""
        if self.spec.columns is None or self.spec.clock is None:
            raise InputError(
                "This fit was made from parameters, so it names no columns. "
                "Score with it in Python, on Sequences.from_frame(...)."
            )
        return self.spec.columns

    @cached_property
    def fingerprint(self) -> str:
        """A checksum that tells this fit from any other, before and after saving."""
        posterior, digest = self.to_xarray(), hashlib.sha256(self.kind.encode())
        for name in sorted(map(str, posterior)):
            digest.update(posterior[name].to_numpy().astype("<f8").tobytes())
        return digest.hexdigest()

    def sequences(self, frame: object) -> Sequences:
        """New rows, read as the fitted ones were. They need not have the columns of verdicts."""
        return sequences_of(frame, self.columns, self.spec.clock)

    def filter(
        self,
        sequences: Sequences,
        *,
        resume: BaseCheckpoint | PathLike | None = None,
        prevalence: float | None = None,
        draws: int | None = None,
    ) -> Belief:
        """The probability of each state on each row, from its entity's past and present only.

        Parameters
        ----------
        resume
            A checkpoint, or its file, to go on from. Where absent steps are zeros, the rows due
            since the checkpoint are added, and `Belief.sequences` has them.
        prevalence
            Assume this long-run share of the last state, in place of the fitted one.
        draws
            How many posterior draws to average. By default a fit to more rows takes fewer, since
            it is surer of its parameters.
        """
        earlier = Saved.of(resume)
        if isinstance(sequences, PartitionedSequences):
            return cast("Belief", filter_partitions(self, sequences, earlier, prevalence, draws))
        saved = joined(earlier)
        clock, draws = _clock_and_draws(self, saved, draws)
        return _belief(self, draws, prevalence, saved, on_clock(self.spec, sequences, clock, saved))


def filter_partitions(
    fit: MonitorFit,
    sequences: PartitionedSequences,
    earlier: Saved,
    prevalence: float | None = None,
    draws: int | None = None,
    divided: Partitions[BaseCheckpoint | None] | None = None,
) -> PartitionedBelief:
    """`fit.filter` of partitions. Give the checkpoint `divided` as the rows are, if it is so."""
    clock, draws = _clock_and_draws(fit, next(iter(earlier), None), draws)
    if clock is None or _untimed(fit.spec, sequences.columns):
        clock = sequences.reader(None).read(sequences.sample).clock
    _check_step(clock, sequences.columns)
    if not sequences.events.is_local:  # the workers need neither the rows nor the log-likelihood
        posterior = xr.DataTree.from_dict({"posterior": fit.to_xarray()})
        fit = replace(fit, model=None, idata=posterior)
    saved = divided or earlier.divided(sequences.events, sequences.slots)
    advance = partial(_belief, fit, draws, prevalence)
    return PartitionedBelief(sequences, fit, clock, advance, saved, bool(earlier.parts))


def on_clock(
    spec: MonitorSpec,
    sequences: Sequences,
    clock: Clock | None = None,
    resume: BaseCheckpoint | None = None,
) -> Sequences:
    """The sequences in a fit's own time steps, which a few rows cannot be trusted to show."""
    if isinstance(sequences, PartitionedSequences):
        raise InputError("Only `filter` works in partitions. Give some entities in memory.")
    if not isinstance(sequences, Sequences):
        raise InputError("Give Sequences, not a frame. `fit.sequences(frame)` builds them.")
    columns, clock = sequences.columns, clock or spec.clock
    if clock is None or _untimed(spec, columns):
        return sequences
    _check_step(clock, columns)
    seen = (resume.entities, resume.last_step) if resume and columns.absent == "zero" else None
    if clock == sequences.clock and seen is None:
        return sequences
    moved = read_sequences(sequences.events, columns, clock, seen)
    if sequences.verdicts is None or columns.known_state is not None:
        return moved
    states, arrival = sequences.verdicts
    return moved.with_known(states, moved.step + (arrival - sequences.step)[: len(moved)])


def _untimed(spec: MonitorSpec, columns: Columns) -> bool:
    return columns.time is None or (spec.columns is not None and spec.columns.time is None)


def _check_step(clock: Clock, columns: Columns) -> None:
    if columns.every and str(own := Clock(*parse_every(columns.every))) != str(clock):
        raise InputError(f"The fit steps by {clock}, the sequences by {own}. Use the same.")


def _clock_and_draws(
    fit: MonitorFit, resume: BaseCheckpoint | None, draws: int | None
) -> tuple[Clock | None, int | None]:
    """Those of the checkpoint, which is refused if another fit or other draws made it."""
    if resume is None:
        return fit.spec.clock, draws
    if resume.fingerprint != fit.fingerprint:
        raise InputError(
            f"The checkpoint was made by another fit ({resume.fingerprint[:8]}, not "
            f"{fit.fingerprint[:8]}). Use that fit, or score the history again with this one."
        )
    if draws not in (None, resume.draws):
        raise InputError(f"The checkpoint holds {resume.draws} draws. Leave `draws` unset.")
    return resume.clock, resume.draws


def _belief(
    fit: MonitorFit,
    draws: int | None,
    prevalence: float | None,
    resume: BaseCheckpoint | None,
    sequences: Sequences,
) -> Belief:
    """The belief about one partition, whose checkpoint keeps the entities that had no row."""
    _clock_and_draws(fit, resume, draws)
    rows = sequences
    if resume is not None:
        saved = resume.positions(sequences.names)
        rows = _continued(sequences, resume, saved)
    made = fit.filter_part(rows, resume, draws, prevalence)
    checkpoint = made.checkpoint
    if sequences.columns.by_row:
        last_time = np.full(len(sequences.entities), -np.inf)
        np.maximum.at(last_time, sequences.entity_index, sequences.instants)
        checkpoint = replace(checkpoint, last_time=last_time)
    if resume is not None and (absent := ~np.isin(np.arange(len(resume.entities)), saved)).any():
        checkpoint = checkpoint.followed_by(resume.of_entities(absent))

    def again(rows: Sequences, assumed: float | None) -> Belief:
        return _belief(fit, draws, prevalence if assumed is None else assumed, resume, rows)

    return Belief(
        probabilities=labelled(made.probabilities, sequences, fit.states),
        sequences=sequences,
        fit=fit,
        usual_level=made.usual_level,
        extras=made.extras,
        checkpoint=checkpoint,
        each_draw=made.each_draw,
        filter_again=again,
    )


def _continued(sequences: Sequences, resume: BaseCheckpoint, saved: Ints) -> Sequences:
    """The rows as they follow on from a checkpoint, in which their entities are at `saved`."""
    place, time = saved[sequences.entity_index], sequences.columns.time
    stale = np.zeros(len(sequences), bool)
    if time is None or sequences.columns.by_row:
        if resume.last_time is not None:
            since = np.where(place >= 0, sequences.instants - resume.last_time[place], np.inf)
            # A row may share its entity's last instant. If all do, they were scored before.
            stale = (since < 0) | (len(saved) > 1 and not since.any())
        sequences = sequences.shifted(np.where(place >= 0, resume.last_step[place] + 1, 0))
    else:
        stale = ((place >= 0) & (sequences.step <= resume.last_step[place]))[sequences.event_row]
    if stale.any():
        row = int(stale.argmax())
        raise bad_row(
            str(time),
            row,
            f"{sequences.entity_name(sequences.entity_index[sequences.event_row[row]])} at "
            f"{sequences.events[time].iloc[row]} is not after the last step that the "
            "checkpoint saw. Drop the rows already scored, or use an earlier checkpoint.",
        )
    return sequences
