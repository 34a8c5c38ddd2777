"""`Sequences` as the (entity, step) array that PyMC observes, with labels along both axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
from numpy.typing import NDArray

from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.frames import as_text, numbers
from rarecast.models.hmm.data.events import check_total, spans
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.maths import Tensor


@dataclass(frozen=True)
class Grid:
    """The place of each row of `sequences` in an array, each entity from its own first row.

    `position` is the array's row for each of the sequences' entities.
    """

    sequences: Sequences
    position: Ints
    first: Ints
    shape: tuple[int, int]

    @classmethod
    def of(cls, sequences: Sequences) -> Self:
        """With the entities in their sorted order."""
        first, last = spans(sequences.entity_index, sequences.step, len(sequences.entities))
        check_padding(last - first + 1, len(sequences))
        shape = len(first), int((last - first).max()) + 1
        return cls(sequences, np.arange(len(first)), first, shape)

    @property
    def index(self) -> tuple[Ints, Ints]:
        """Each row's entry of the array."""
        entity = self.sequences.entity_index
        return self.position[entity], self.sequences.step - self.first[entity]

    def spread[T: np.generic](self, by_row: NDArray[T], empty: float = np.nan) -> NDArray[T]:
        """(rows, ...) as (entity, step, ...)."""
        array = np.full((*self.shape, *by_row.shape[1:]), empty, by_row.dtype)
        array[self.index] = by_row
        return array

    def values(self) -> Floats:
        """(entity, step, value column)."""
        frame, names = self.sequences.frame, self.sequences.columns.value
        return self.spread(np.column_stack([numbers(frame, name) for name in names]))

    def in_order_of(self, dim: str, labels: Sequence[object]) -> Self:
        """With the entities in the order of a model's coordinate.

        Labels that number the entities from 0, or name none of them, leave the order as it is.
        """
        given = as_text(pd.Series([_joined(label) for label in labels]))
        position = pd.Index(given).get_indexer_for(own := pd.Index(self.entity_names()))
        if len(given) == len(own) == len(position) and (position >= 0).all():
            return replace(self, position=position)
        if len(given) == len(own) and (list(labels) == [*range(len(own))] or position.max() < 0):
            return self
        odd = own.symmetric_difference(given)[:5].tolist() or given[given.duplicated()].tolist()
        raise InputError(
            f"The coordinate {dim!r} must list each of the data's {len(own):,} entities once, in "
            f"any order. The two differ in {', '.join(map(repr, odd))}."
        )

    def entity_names(self) -> list[str]:
        """The sequences' entities as text, in their own order."""
        names = self.sequences.names
        return [", ".join(row) for row in names.to_numpy()] if names.shape[1] else ["0"]

    def coords(self) -> tuple[list[object], list[object]]:
        """The entities, and the times if all entities begin together, or else the steps."""
        sequences, steps = self.sequences, np.arange(self.shape[1])
        single = sequences.entities.shape[1] == 1
        entities = sequences.entities.iloc[:, 0].tolist() if single else self.entity_names()
        times = pd.Series(steps)
        timed = sequences.columns.time is not None and not sequences.columns.by_row
        if timed and len(set(self.first)) == 1:
            times = pd.Series(sequences.clock.starts(steps + self.first[0], sequences.times))
            times.iloc[self.index[1]] = sequences.times.astype(times.dtype).array
        if isinstance(times.dtype, pd.DatetimeTZDtype):  # ArviZ's coordinates hold no time zone
            wall = times.dt.tz_localize(None)
            times = wall if wall.is_unique else times.dt.tz_convert(None)
        return [entities[i] for i in np.argsort(self.position)], times.tolist()


def _joined(label: object) -> object:
    return ", ".join(map(str, label)) if isinstance(label, tuple) else label


def check_padding(lengths: Ints, n_rows: int) -> None:
    """Refuse an (entity, step) array that one long sequence would blow up."""
    padded = np.full(len(lengths), lengths.max())
    check_total(padded, n_rows, "Padded to its longest entity, the data")


def as_data(name: str, values: Floats, dims: Sequence[str] | None) -> Tensor:
    """`pm.Data`, which would refuse the NaN that marks a gap."""
    model = pm.modelcontext(None)
    shared = pytensor.shared(values, model.name_for(name))
    model.register_data_var(shared, dims=dims)
    return shared
