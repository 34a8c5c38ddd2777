"""Sequences as the plain numbers that the tracker reads, in order of entity and time."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.frames import numbers, refuse
from rarecast.models.hmm.data.observations import verdict_codes
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.terms.covariates import Slopes
from rarecast.models.hmm.tracking.specification import TrackingSpecification


@dataclass(frozen=True)
class Rows:
    """Arrays with one entry a row."""

    entity_index: Ints
    time: Floats  # the step or, where each row is a step, seconds since 1970
    value: Floats  # NaN where missing
    size: Floats  # the trials or the exposure, and 1 where there is neither
    known: Ints  # the verdict's state, or -1
    known_time: Floats
    design: Floats  # (rows, terms)
    position: Ints  # in the sequences' frame

    @classmethod
    def of(cls, sequences: Sequences, spec: TrackingSpecification) -> Self:
        """Read and check the columns that `spec` uses."""
        columns, fitted = sequences.columns, spec.columns
        if len(columns.value) != 1:
            raise InputError("A tracking baseline follows one value column. For several, use HMM.")
        if columns.trials and columns.exposure:
            raise InputError("A value is either out of trials or per exposure. Name one of them.")
        for role in ("trials", "exposure"):
            if (getattr(columns, role) is None) != (getattr(fitted, role) is None):
                how = "without" if getattr(fitted, role) is None else "with"
                raise InputError(f"The model was fitted {how} {role}. Build the rows likewise.")
        name, size_name = columns.value[0], columns.trials or columns.exposure
        value, size = numbers(sequences.frame, name), np.ones(len(sequences))
        if size_name is not None:
            size = numbers(sequences.frame, size_name)
            unsized = ~np.isnan(value) & np.isnan(size) | (np.abs(value) > 0) & (size == 0)
            refuse(size_name, unsized, lambda _: "it is missing or 0 beside a value. Correct it.")
        if columns.trials is not None:
            outside = (value < 0) | (value > size)
            refuse(name, outside, lambda _: "it must lie between 0 and its trials. Correct it.")
        known, known_step = verdict_codes(sequences, spec.states)
        time, known_time = sequences.step.astype(float), known_step.astype(float)
        order = np.lexsort((sequences.step, sequences.entity_index))
        if spec.by_row:
            time, known_time = sequences.instants, _verdict_instants(sequences, known_step, order)
        design = np.empty((len(sequences), 0))
        if spec.covariates:
            design = Slopes(covariates=spec.covariates).columns(sequences)
        known_time = np.where(known >= 0, np.maximum(known_time, time), time)
        entity, position = sequences.entity_index, np.arange(len(sequences))
        return cls(entity, time, value, size, known, known_time, design, position).take(order)

    def __len__(self) -> int:
        return len(self.time)

    def bounds(self, entities: int = 0) -> Ints:
        """Where each of at least so many entities' rows begin, and where the last ones end."""
        return np.bincount(self.entity_index + 1, minlength=entities + 1).cumsum()

    def take(self, rows: Ints | Bools) -> Self:
        """Some of the rows, their entities keeping their numbers."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def of_entities(self, chosen: Bools) -> Self:
        """The rows of the chosen entities, which are numbered afresh."""
        part = self.take(chosen[self.entity_index])
        return replace(part, entity_index=(chosen.cumsum() - 1)[part.entity_index])

    def followed_by(self, other: Self) -> Self:
        """Each entity's rows here, and then its rows in the other."""
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        both = type(self)(*map(np.concatenate, pairs))
        return both.take(np.argsort(both.entity_index, kind="stable"))

    def arrivals(self) -> Ints:
        """For each row, the first row of its entity by which its verdict has come.

        It is `len(self)` where the verdict comes after the entity's last row.
        """
        arrival = np.arange(len(self))
        late = np.flatnonzero(self.known_time > self.time)
        if len(late):
            # Complex numbers sort by their real part first, so one search serves all entities.
            asked = self.entity_index[late] + 1j * self.known_time[late]
            found = np.searchsorted(self.entity_index + 1j * self.time, asked)
            in_time = found < self.bounds()[self.entity_index[late] + 1]
            arrival[late] = np.where(in_time, found, len(self))
        return arrival


def _verdict_instants(sequences: Sequences, known_step: Ints, order: Ints) -> Floats:
    """When each verdict came. One dated by a later step came just after the row before that."""
    delay = known_step - sequences.step
    if sequences.verdict_times is not None or not delay.any():
        return sequences.verdict_instants
    last = np.bincount(sequences.entity_index).cumsum()[sequences.entity_index] - 1
    before = order[np.minimum(np.argsort(order) + delay - 1, last)]
    return np.where(delay > 0, np.nextafter(sequences.instants[before], np.inf), sequences.instants)
