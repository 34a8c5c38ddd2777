"""From a command's input to sequences in partitions. A file that is read whole is one partition."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from rarecast.inference.hmm.filtering.resuming import BaseCheckpoint, Saved, joined
from rarecast.inference.progress import log
from rarecast.io.columns import Reading
from rarecast.io.options import Known, Role
from rarecast.models.hmm.data.clock import Clock, parse_every
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.data.partitioned import PartitionedSequences
from rarecast.models.hmm.data.sequences import read_sequences
from rarecast.models.hmm.data.slots import slot_ranges
from rarecast.models.partitions import Partitions, present
from rarecast.workflows.inputs import Reader, in_role, open_pieces
from rarecast.workflows.options import Files, ReadingOptions
from rarecast.workflows.policy import Policy

if TYPE_CHECKING:
    from rarecast.inference.hmm.monitor import MonitorFit
    from rarecast.scale.pieces import Stored

BELIEF_BYTES = 100_000_000
"""How large a partition's checkpoint may be. Filtering holds a few copies of it."""
_USUAL_ENTITY_BYTES = 8_000  # 20 draws of 25 levels and 2 states
_DERIVED_COVARIATES = ("weekend",)


class Rows(NamedTuple):
    """The sequences, the reader as it was settled on them, and an earlier checkpoint.

    The checkpoint is `divided` as the sequences are.
    """

    sequences: PartitionedSequences
    reader: Reader
    earlier: Saved
    divided: Partitions[BaseCheckpoint | None]


def reader_for(
    columns: Columns,
    covariates: Sequence[str],
    states: Sequence[str],
    policy: Policy,
    given: ReadingOptions,
    fit: "MonitorFit | None" = None,
    value_role: Role = "either",
) -> Reader:
    """How the named columns are read. Rows for a `fit` to score need not have verdicts."""
    # Left to itself, the reader would take a numbered step such as 202201 for a date.
    clock = fit.spec.clock if fit else columns.every and Clock(*parse_every(columns.every))
    numbered = isinstance(clock, Clock) and "number" in (clock.kind, clock.date_order)
    roles = (  # a column that is named twice takes the later role
        in_role("verbatim", *policy.keep)
        | in_role("either", *covariates, policy.truth)
        | in_role(value_role, *columns.observed)
        | in_role("numbers", *policy.cost_columns, columns.trials, columns.exposure)
        | in_role("labels", *columns.entity, columns.known_state)
        | in_role("numbers" if numbered else "times", columns.time, columns.known_at)
    )
    if fit and columns.counts_rows:  # the costs mean the count that is made, as they did in the fit
        roles.pop(columns.value[0], None)
    judged = in_role("labels", columns.known_state, columns.known_at) if fit else ()
    # These may be made later on, or the costs explain their absence better.
    optional = {*_DERIVED_COVARIATES, *policy.cost_columns, *judged}
    optional -= {*columns.entity, columns.time, *columns.observed, policy.truth, *policy.keep}
    reader = Reader.of(roles, given, fit.settings if fit else {})
    verdicts = columns.known_state, policy.truth
    return replace(reader, optional=optional, others="drop", verdicts=verdicts, states=states)


def open_rows(
    files: Files,
    reader: Reader,
    columns: Columns,
    scratch: Path | None,
    fit: "MonitorFit | None" = None,
    resume: Path | None = None,
) -> Rows:
    """Open the input, to make a fit or for a `fit` to score.

    With a `scratch` folder it is read in pieces, and its columns are typed once each entity's rows
    have been brought together there.
    """
    earlier = Saved.of(resume)
    if scratch is None:
        reading = reader.read(files.file, _names_in(saved := joined(earlier)))
        reader, found, earlier = reader.settled(reading), reading.frame.columns, Saved.of(saved)
        events, slots = Partitions.of([reading.frame]), slot_ranges(1)
        divided = Partitions.of([saved])
    else:
        from rarecast.scale.regrouping import regrouped

        source, pieces, reader = open_pieces(files, reader)
        log.info("Bringing each entity's rows together")
        most = max(BELIEF_BYTES // (fit.entity_bytes if fit else _USUAL_ENTITY_BYTES), 1)
        fewest = -(-earlier.size // BELIEF_BYTES)
        raw, slots = regrouped(pieces.map(source.table), columns.entity, scratch, most, fewest)
        reader, found = reader if fit else _settled(reader, raw), source.no_rows().column_names
        divided = earlier.divided(raw, slots)
        events = raw.map(partial(_typed, reader), divided)
    columns = columns.among(found, fitted=fit is not None)
    sequences = PartitionedSequences(columns, events, slots, reader.origins, read_sequences)
    return Rows(sequences, reader, earlier, divided)


def _names_in(checkpoint: BaseCheckpoint | None) -> Known:
    """The entities' names in a checkpoint. New rows are held to their spelling."""
    return {name: one.unique() for name, one in checkpoint.entities.items()} if checkpoint else None


def _typed(reader: Reader, raw: "Stored", saved: BaseCheckpoint | None) -> pd.DataFrame:
    return reader.read(raw, _names_in(saved)).frame


def _settled(reader: Reader, raw: "Partitions[Stored]") -> Reader:
    """Decide on the first partition with rows which columns are numbers, so that all agree."""

    def head(part: "Stored") -> Reading | None:
        return replace(reader.read(part), frame=pd.DataFrame()) if len(part[1]) else None

    heads = (one for at in range(len(raw)) for one in raw[at : at + 1].map(head))
    return reader.settled(present([next(filter(None, heads), None)])[0])
