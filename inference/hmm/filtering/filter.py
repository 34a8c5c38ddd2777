"""Filtering from a checkpoint to a checkpoint, with verdicts that may come late."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Protocol

import numpy as np

from rarecast.inference.hmm.filtering.checkpoint import Checkpoint
from rarecast.inference.hmm.filtering.passes import average, named
from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.frames import refuse
from rarecast.models.hmm.data.events import check_total, spans
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.inputs import KernelInputs
from rarecast.models.hmm.kernel.layout import PackedRows
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import Parameters
from rarecast.models.hmm.specification import Specification

_LEAST_LOG_START = -700.0
_BATCH_WORK = 4_000_000  # up to this, one NumPy call makes the kernel's inputs for every draw

type Prepared = tuple[PackedRows, Callable[[int], KernelInputs], Floats | None]


class Draws(Protocol):
    """A model under each of its posterior draws, as a filter needs it."""

    def __len__(self) -> int: ...

    @property
    def lags(self) -> int:
        """How many earlier steps a row's value depends on."""

    def read(self, sequences: Sequences) -> Observations:
        """The rows, checked."""

    def prepare(self, rows: Observations, first: Ints | None) -> Prepared:
        """The rows packed, the kernel's inputs by draw, and any usual value (draws, levels)."""


class HMMDraws:
    """`Draws` of an `HMM`."""

    def __init__(self, spec: Specification, draws: list[Parameters]) -> None:
        self._spec, self._draws, self.lags = spec, draws, spec.lags
        self._batch = {name: np.stack([draw[name] for draw in draws]) for name in draws[0]}

    def __len__(self) -> int:
        return len(self._draws)

    def read(self, sequences: Sequences) -> Observations:
        """As `Draws.read`."""
        return Observations.of(sequences, self._spec)

    def prepare(self, rows: Observations, first: Ints | None) -> Prepared:
        """As `Draws.prepare`."""
        rows = rows if first is None else rows.with_lags(self._spec)
        likelihood = Likelihood(self._spec, rows, first)
        usual = likelihood.usual(self._batch)
        if likelihood.work * len(self) <= _BATCH_WORK:
            return likelihood, likelihood.each(self._batch).__getitem__, usual
        return likelihood, lambda draw: likelihood.arrays(self._draws[draw]), usual


class Filter:
    """The filter of some sequences under each of several parameter draws.

    A resumed entity's chain begins at the step of its saved belief, as a step with no row, and
    the rows that the checkpoint kept back are put before the new ones.
    """

    def __init__(
        self,
        spec: Specification | Draws,
        draws: list[Parameters],
        sequences: Sequences,
        resume: Checkpoint | None,
    ) -> None:
        self._draws = HMMDraws(spec, draws) if isinstance(spec, Specification) else spec
        self._sequences, self._resume = sequences, resume
        rows, first = self._draws.read(sequences), None
        if resume is not None:
            self._saved = resume.positions(sequences.names)
            rows, first = self._continued(rows, resume)
        self._packed, self._inputs, self._usual = self._draws.prepare(rows, first)
        self._rewind, layout = rewinds(self._packed), self._packed.layout
        self.layout = replace(layout, slot=layout.slot[len(rows) - len(sequences) :])

    def probabilities(self, draw: int) -> Floats:
        """The packed state probabilities under one draw."""
        return self._pass(draw, None)[0][: self._packed.fixed.form.hidden[-1] + 1]

    def run(self, fingerprint: str) -> tuple[Floats, Floats | None, Checkpoint]:
        """The mean probabilities (row, state), each row's usual level, and the next checkpoint."""
        packed, rows, form = self._packed, self._packed.rows, self._packed.fixed.form
        last_step, pending = packed.first + packed.lengths - 1, rows.take(np.empty(0, np.int64))
        keep = np.maximum(packed.lengths - 1 - self._draws.lags, -1)
        if form.has_verdicts:
            awaited = rows.known_step > last_step[rows.entity_index]
            np.minimum.at(keep, rows.entity_index[awaited], packed.elapsed[awaited] - 1)
        if form.has_verdicts or self._draws.lags:
            pending = rows.take(packed.elapsed > keep[rows.entity_index])
        n_levels = 1 if self._usual is None else self._usual.shape[1]
        log_belief = np.empty((len(self._draws), len(keep), n_levels, form.n_states))

        def under(draw: int) -> Floats:
            out, log_belief[draw] = self._pass(draw, keep)
            return out

        mean, usual = average(under, len(self._draws), self.layout), None
        if form.has_levels:
            mean, usual = mean[:, :-1], mean[:, -1]
        elif self._usual is not None:
            usual = np.broadcast_to(self._usual.mean(), len(mean))
        refuse_impossible(mean, self._sequences)
        steps = last_step, packed.first + np.maximum(keep, 0)
        about = self._sequences.names, fingerprint, self._sequences.clock
        return mean, usual, Checkpoint(*about, *steps, log_belief, pending)

    def _pass(self, draw: int, keep: Ints | None) -> tuple[Floats, Floats]:
        resume = self._resume
        saved = None if resume is None else (self._saved >= 0, resume.log_belief[draw][self._saved])
        usual = None if self._usual is None else self._usual[draw]
        return one_pass(self._inputs(draw), saved, usual, self._rewind, keep)

    def _continued(self, rows: Observations, resume: Checkpoint) -> tuple[Observations, Ints]:
        """The rows with those kept back before them, and the step at which each entity begins."""
        saved = self._saved
        old = saved >= 0
        first, last = spans(rows.entity_index, rows.step, len(saved))
        first = np.where(old, resume.belief_step[saved], first)
        check_total(last - first + 1, len(rows), "From the checkpoint on, the data")
        renumbered = np.full(len(resume.entities), -1)
        renumbered[saved[old]] = np.flatnonzero(old)
        pending = replace(resume.pending, entity_index=renumbered[resume.pending.entity_index])
        return pending.take(pending.entity_index >= 0).followed_by(rows), first


def one_pass(
    chain: KernelInputs,
    saved: tuple[Bools, Floats] | None,
    usual: Floats | None,
    rewind: Ints | None,
    keep: Ints | None,
) -> tuple[Floats, Floats]:
    """`calls.filtered` over the named states. `saved` says which entities resume, and from what."""
    start = chain.start
    if chain.form.has_verdicts:  # a verdict outranks an initial probability of zero
        start = np.maximum(start, _LEAST_LOG_START)
    if saved is not None:
        start = np.where(saved[0][:, None, None], saved[1], start)
    out, kept = calls.filtered(chain._replace(start=start), usual, rewind, keep)
    flat = kept.reshape(len(kept), -1)
    top = flat.max(axis=1) if flat.shape[1] > 4 else reduce(np.maximum, flat.T)  # which is quicker
    flat -= np.where(top > -np.inf, top, 0)[:, None]
    return named(out, chain.form.hidden), kept


def rewinds(packed: PackedRows) -> Ints | None:
    """For each packed step, the earliest step whose verdict comes then; None without verdicts."""
    if not packed.fixed.form.has_verdicts:
        return None
    rows, layout = packed.rows, packed.layout
    delay = rows.known_step - rows.step
    late = (delay > 0) & (packed.elapsed + delay < packed.lengths[rows.entity_index])
    rewind = calls.steps_in_block(layout.bounds)
    np.minimum.at(rewind, layout.slot[late] // layout.width + delay[late], packed.elapsed[late])
    return rewind


def refuse_impossible(probabilities: Floats, sequences: Sequences) -> None:
    """Name the first row that has no belief, since no path of states could have made it."""
    if abs(probabilities.sum() - len(probabilities)) < 1e-6:
        return
    refuse(
        sequences.columns.value[0],
        ~(np.abs(probabilities.sum(axis=1) - 1) < 1e-6),
        lambda _: "no path of states allows this entity's rows. Check its values and known states.",
    )
