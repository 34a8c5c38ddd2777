"""Where each row sits when entities are laid side by side for the kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.data.events import spans
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.kernel.inputs import Form, KernelInputs
from rarecast.models.hmm.kernel.lanes.copying import copy_runs

WIDTH = 16
# Costs, in steps of all the lanes: a step of one lane alone, and joining a series' pieces.
_ONE_LANE, _JOINING = 0.375, 40
_WORTH_RUNS = 200_000  # rows


@dataclass(frozen=True)
class Layout:
    """Entities in blocks of `width` lanes, each block a run of time steps.

    A packed array has shape (steps of all blocks, width). Every step of an entity has a slot,
    with a row in it or not. A few long entities are `in_pieces`: each has a block to itself, whose
    lanes are consecutive pieces of its time.

    Attributes
    ----------
    bounds
        The first step of each block, and the end of the last.
    entity, length
        (blocks, width): the entity in each lane, -1 for none, and its number of steps.
    origin
        The flat position of each entity's first step in a packed array.
    slot
        That of each row.
    runs
        In place of `slot`, where many rows are in order with no gap: see `copy_runs`.
    """

    bounds: Ints
    entity: Ints
    length: Floats
    origin: Ints
    in_pieces: bool
    slot: Ints
    runs: Ints | None = None

    @classmethod
    def of(cls, lengths: Ints, order: Ints, n_states: int, cut: bool = True) -> "Layout":
        """The quickest layout, as yet with no rows. Neighbours in `order` share a block."""
        longest = np.maximum.reduceat(lengths[order], np.arange(0, len(order), WIDTH))
        whole = longest.sum(), _ONE_LANE * lengths.sum()
        span = -(-(lengths - 1) // WIDTH)
        in_pieces = cut and (span + _JOINING).sum() * (n_states + 2) / 2 < min(whole)
        if in_pieces:
            rest = lengths[:, None] - span[:, None] * np.arange(WIDTH)
            used = ((rest > 1) & (span[:, None] > 0)) | (np.arange(WIDTH) == 0)
            entity = np.where(used, np.arange(len(lengths))[:, None], -1)
            length, place = np.minimum(rest, span[:, None] + 1), np.arange(len(lengths)) * WIDTH
        else:
            width = WIDTH if whole[0] <= whole[1] else 1
            entity = np.append(order, np.full(-len(order) % width, -1)).reshape(-1, width)
            length, place = lengths[entity], np.argsort(order)
        length = np.where(entity >= 0, length, 0)
        bounds = np.append(0, length.max(axis=1).cumsum())
        block, lane = np.divmod(place, entity.shape[1])
        origin = bounds[block] * entity.shape[1] + lane
        return cls(bounds, entity, length.astype(float), origin, bool(in_pieces), origin[:0])

    @property
    def width(self) -> int:
        """The number of lanes."""
        return int(self.entity.shape[1])

    @property
    def size(self) -> int:
        """The number of slots."""
        return int(self.bounds[-1]) * self.width

    def slots(self, entity_index: Ints, step: Ints, first: Ints) -> Ints:
        """The flat position of these steps in a packed array, given each entity's `first`."""
        own = entity_index if len(first) > 1 else 0
        slot = step * self.width
        slot += (self.origin - first * self.width)[own]
        if self.in_pieces:
            span = np.maximum(np.diff(self.bounds) - 1, 1)[own]
            lane = step - (first + 1)[own]
            lane = np.floor_divide(np.maximum(lane, 0, out=lane), span, out=lane)
            slot -= np.multiply(lane, span * self.width - 1, out=lane)
        return slot

    def pack[T: np.generic](self, values: NDArray[T], empty: float = 0) -> NDArray[T]:
        """(rows, ...) to (steps, width, ...), with `empty` in the slots that have no row."""
        shape = (self.bounds[-1], self.width, *values.shape[1:])
        if not values.size or (not values.strides[0] and (values[0] == empty).all()):
            return np.broadcast_to(np.array(empty, values.dtype), shape)
        if self.runs is not None:
            lanes = self.pack_columns([*values.reshape(len(values), -1).T], empty)
            return np.ascontiguousarray(np.moveaxis(lanes, 0, -1), values.dtype).reshape(shape)
        packed = np.full((self.size, *values.shape[1:]), empty, values.dtype)
        packed[self.slot] = values
        return packed.reshape(shape)

    def pack_columns(self, columns: Sequence[Floats | float], empty: float = 0) -> Floats:
        """Columns, each by row or one number for every row, as (n, steps, width)."""
        packed = np.empty((len(columns), self.bounds[-1], self.width))
        for column, lanes in zip(columns, packed, strict=True):
            if self.runs is None:
                lanes.fill(empty)
                lanes.reshape(-1)[self.slot] = column
            else:
                copy_runs(np.ascontiguousarray(column, float), lanes, self.bounds, self.runs, empty)
        return packed

    def unpack(self, packed: Floats) -> Floats:
        """(n, steps, width) to (rows, n)."""
        if self.runs is None:
            return packed.reshape(len(packed), -1).take(self.slot, axis=1).T
        rows = np.empty((len(packed), (self.runs[2] - self.runs[1]).sum()))
        for column, lanes in zip(rows, np.ascontiguousarray(packed), strict=True):
            copy_runs(column, lanes, self.bounds, self.runs, None)
        return rows.T

    def with_runs(self, first_row: Ints) -> "Layout":
        """For rows that fill every step, entity after entity, each from its `first_row`."""
        lane = np.arange(self.width) * self.in_pieces
        row = first_row[self.entity] + lane * (np.diff(self.bounds)[:, None] - 1)
        runs = row, (lane > 0) & (self.entity >= 0), self.length
        return replace(self, runs=np.array(runs, np.int64))


class PackedRows:
    """Rows in the kernel's layout, with the kernel's inputs as far as no emission bears on them.

    Parameters
    ----------
    first
        The step at which each entity's chain begins, if that is before its first row.
    hidden
        The named state of each of the kernel's states, which is what a verdict names.
    has_levels
        Whether to put entities of a like size together, so that few levels matter to a block.
    group
        For each entity. Those of a group are put together, whatever their lengths.
    """

    def __init__(
        self,
        rows: Observations,
        hidden: Ints,
        first: Ints | None = None,
        has_levels: bool = False,
        group: Ints | None = None,
    ) -> None:
        self.rows, entity = rows, rows.entity_index
        first_row = _first_rows(entity, rows.step) if len(rows) >= _WORTH_RUNS else None
        if first_row is None:
            earliest, last = spans(entity, rows.step, int(entity.max()) + 1)
        else:
            earliest, last = rows.step[first_row], rows.step[np.roll(first_row - 1, -1)]
        self.first = earliest if first is None else first
        self.lengths = last - self.first + 1
        told = rows.known.max() >= 0 if rows.known.strides[0] else rows.known[0] >= 0
        late = told and (rows.known_step > rows.step).any()  # the filter must go back for these
        size = np.bincount(entity, np.nan_to_num(rows.values[:, 0])) if has_levels else None
        order = np.lexsort([key for key in (size, -self.lengths, group) if key is not None])
        layout = Layout.of(self.lengths, order, len(hidden), cut=not late)
        if first_row is None or first is not None or told or layout.width == 1:
            self.layout = replace(layout, slot=layout.slots(entity, rows.step, self.first))
        else:
            self.layout = layout.with_runs(first_row)

        no_index, nothing = np.empty((0, 0), np.int64), np.empty((0, 0, 0))
        form = Form(tuple(hidden.tolist()), layout.width, layout.in_pieces, has_levels)
        empty = (nothing,) * 5 + (no_index, no_index, nothing)
        self.fixed = KernelInputs(*empty, layout.bounds, layout.entity, layout.length, form)
        self.moves, self._move_index = np.zeros((1, 0)), np.broadcast_to(0, len(rows))
        if rows.moves.shape[1]:
            example, self._move_index = distinct(rows.moves)
            self.moves, index = rows.moves[example], np.zeros(layout.size, np.int64)
            whose = np.repeat(np.arange(len(self.lengths)), self.lengths)
            slots = layout.slots(whose, np.arange(len(whose)), self.lengths.cumsum() - self.lengths)
            index[slots] = np.maximum(self.steps[0], 0)
            self.fixed = self.fixed.with_arrays(transition_index=index.reshape(-1, layout.width))
        if told:  # the range of hidden states that the named one stands for, and the delay
            states = [np.searchsorted(hidden, rows.known, side) for side in ("left", "right")]
            parts = np.where(rows.known < 0, -1, states[0]), states[1], rows.known_step - rows.step
            known = [self.layout.pack(part.astype(float), -1) for part in parts]
            self.fixed = self.fixed.with_arrays(known=np.stack(known))

    @cached_property
    def elapsed(self) -> Ints:
        """Each row's steps since its entity's chain began."""
        return self.rows.step - self.first[self.rows.entity_index]

    @cached_property
    def steps(self) -> tuple[Ints, Ints]:
        """Every step of every entity, end to end, for plain loops to run over.

        The first array says which row of `moves` leads into each step, and is -1 where an entity
        begins. The second gives the step of each row.
        """
        begins = self.lengths.cumsum() - self.lengths
        row_step = begins[self.rows.entity_index] + self.elapsed
        order = np.argsort(row_step)
        matrix = np.repeat(self._move_index[order], np.diff(row_step[order], prepend=-1))
        matrix[begins] = -1
        return matrix, row_step


def _first_rows(entity: Ints, step: Ints) -> Ints | None:
    """Each entity's first row, if the rows run by entity and step and no step is absent."""
    begins = np.append(0, np.flatnonzero(entity[1:] != entity[:-1]) + 1)
    ends = np.append(begins[1:], len(entity))
    in_order = np.array_equal(entity[begins], np.arange(len(begins)))
    spanned = np.array_equal(step[ends - 1] - step[begins] + 1, ends - begins)
    rises = step[1:] > step[:-1]
    rises[begins[1:] - 1] = True
    return begins if in_order and spanned and rises.all() else None


def distinct(matrix: Floats) -> tuple[Ints, Ints]:
    """One example of each distinct row, and each row's position among them."""
    frame = pd.DataFrame(matrix)
    index = frame.groupby(list(frame.columns), dropna=False).ngroup().to_numpy(np.int64)
    example = np.zeros(index.max() + 1, np.int64)
    example[index] = np.arange(len(index))
    return example, index
