"""Filtering from a checkpoint to a checkpoint, with verdicts that may come late."""

from dataclasses import replace

import numpy as np

from rarecast.inference.hmm.filtering.checkpoint import Checkpoint
from rarecast.inference.hmm.filtering.passes import average
from rarecast.models.arrays import Floats, Ints
from rarecast.models.frames import refuse
from rarecast.models.hmm.data.events import check_total, spans
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import NUMPY, Parameters
from rarecast.models.hmm.specification import Specification

_LEAST_LOG_START = -700.0


class Filter:
    """The filter of some sequences under each of several parameter draws.

    A resumed entity's chain begins at the step of its saved belief, as a step with no row, and
    the rows that the checkpoint kept back are put before the new ones.
    """

    def __init__(
        self,
        spec: Specification,
        draws: list[Parameters],
        sequences: Sequences,
        resume: Checkpoint | None,
    ) -> None:
        self._spec, self._draws, self._sequences, self._resume = spec, draws, sequences, resume
        rows = Observations.of(sequences, spec)
        first = None
        if resume is not None:
            self._saved = resume.positions(sequences.names)
            rows, first = self._continued(rows, resume)
        self._likelihood = Likelihood(spec, rows, first)
        self._rewind = _rewinds(self._likelihood)
        own = self._likelihood.layout.slot[len(rows) - len(sequences) :]
        self.layout = replace(self._likelihood.layout, slot=own)

    def probabilities(self, draw: int) -> Floats:
        """The packed state probabilities under one draw."""
        return self._pass(draw, None)[0][:-1]

    def run(self, fingerprint: str) -> tuple[Floats, Floats, Checkpoint]:
        """The mean probabilities (row, state), each row's usual level, and the next checkpoint."""
        likelihood, rows = self._likelihood, self._likelihood.rows
        last_step = likelihood.first + likelihood.lengths - 1
        awaited = rows.known_step > last_step[rows.entity_index]
        keep = likelihood.lengths - 1
        np.minimum.at(keep, rows.entity_index[awaited], likelihood.elapsed[awaited] - 1)
        shape = len(self._draws), len(keep), self._spec.level_points, len(self._spec.states)
        log_belief = np.empty(shape)

        def one_pass(draw: int) -> Floats:
            out, kept = self._pass(draw, keep)
            with np.errstate(invalid="ignore"):  # an impossible row is named below
                np.subtract(kept, kept.max(axis=(1, 2), keepdims=True), out=log_belief[draw])
            return out

        mean = average(one_pass, len(self._draws), self.layout)
        refuse_impossible(mean[:, :-1], self._sequences)
        checkpoint = Checkpoint(
            self._sequences.names,
            fingerprint,
            self._sequences.clock,
            last_step,
            likelihood.first + np.maximum(keep, 0),
            log_belief,
            rows.take(likelihood.elapsed > keep[rows.entity_index]),
        )
        return mean[:, :-1], mean[:, -1], checkpoint

    def _pass(self, draw: int, keep: Ints | None) -> tuple[Floats, Floats]:
        parameters = self._draws[draw]
        chain = self._likelihood.arrays(parameters)
        start = chain.start
        if len(chain.known):  # a verdict outranks an initial probability of zero
            start = np.maximum(start, _LEAST_LOG_START)
        if self._resume is not None:
            saved = self._resume.log_belief[draw][self._saved]
            start = np.where(self._saved[:, None, None] >= 0, saved, start)
        with np.errstate(divide="ignore"):
            linked = self._spec.linked_means(NUMPY, parameters, 0)[:, 0]
        usual = self._spec.emissions[0].link.invert(NUMPY, linked).copy()
        return calls.filtered(chain._replace(start=start), usual, self._rewind, keep)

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


def _rewinds(likelihood: Likelihood) -> Ints | None:
    """For each packed step, the earliest step whose verdict comes then; None if none is late."""
    rows, layout = likelihood.rows, likelihood.layout
    delay = rows.known_step - rows.step
    late = (delay > 0) & (likelihood.elapsed + delay < likelihood.lengths[rows.entity_index])
    if not late.any():
        return None
    rewind = calls.steps_in_block(layout.bounds)
    np.minimum.at(rewind, layout.slot[late] // layout.width + delay[late], likelihood.elapsed[late])
    return rewind


def refuse_impossible(probabilities: Floats, sequences: Sequences) -> None:
    """Name the first row that has no belief, since no path of states could have made it."""
    refuse(
        sequences.columns.value[0],
        ~(np.abs(probabilities.sum(axis=1) - 1) < 1e-6),
        lambda _: "no path of states allows this entity's rows. Check its values and known states.",
    )
