"""Where each row sits when entities are laid side by side for the kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.kernel.inputs import Form, KernelInputs

WIDTH = 16
_MOST_PADDING = 6  # beyond this many slots for each real step, one lane is quicker


@dataclass(frozen=True)
class Layout:
    """Entities in blocks of `width` lanes, longest first, each block a run of time steps.

    A packed array has shape (steps of all blocks, width). Every step of an entity has a slot,
    with a row in it or not.

    Attributes
    ----------
    bounds
        The first step of each block, and the end of the last.
    entity, length
        (blocks, width): the entity in each lane, -1 for none, and its number of steps.
    slot
        For each row, its flat position in a packed array.
    """

    bounds: Ints
    entity: Ints
    length: Floats
    slot: Ints

    @classmethod
    def of(cls, entity_index: Ints, elapsed: Ints, lengths: Ints) -> "Layout":
        """Lay out rows, given each one's entity and its steps since that entity began."""
        order = np.argsort(-lengths, kind="stable")
        wasteful = lengths[order[::WIDTH]].sum() * WIDTH > _MOST_PADDING * lengths.sum()
        width = 1 if wasteful else WIDTH
        entity = np.append(order, np.full(-len(order) % width, -1)).reshape(-1, width)
        length = np.where(entity >= 0, lengths[entity], 0)
        bounds = np.append(0, length[:, 0].cumsum())
        block, lane = np.divmod(np.argsort(order), width)
        slot = (bounds[block] * width + lane)[entity_index] + elapsed * width
        return cls(bounds, entity, length.astype(float), slot)

    @property
    def width(self) -> int:
        """The number of lanes."""
        return int(self.entity.shape[1])

    @property
    def size(self) -> int:
        """The number of slots."""
        return int(self.bounds[-1]) * self.width

    def bare_inputs(self, n_states: int) -> KernelInputs:
        """The kernel's inputs in this layout, with every array of the model still empty."""
        no_index, nothing = np.empty((0, 0), np.int64), np.empty((0, 0, 0))
        empty = (nothing,) * 5 + (no_index, no_index, nothing)
        return KernelInputs(
            *empty, self.bounds, self.entity, self.length, Form(n_states, self.width)
        )

    def pack(self, values: NDArray[Any], empty: float = 0) -> NDArray[Any]:
        """(rows, ...) to (steps, width, ...), with `empty` in the slots that have no row."""
        packed = np.full((self.size, *values.shape[1:]), empty, values.dtype)
        packed[self.slot] = values
        return packed.reshape(self.bounds[-1], self.width, *values.shape[1:])

    def pack_backwards(self, index: Ints) -> Ints:
        """`pack`, with each empty slot taking the entry of the next row in its lane."""
        packed = self.pack(index, -1)
        position = np.where(packed >= 0, np.arange(len(packed))[:, None], len(packed) - 1)
        following = np.minimum.accumulate(position[::-1])[::-1]
        return np.asarray(np.maximum(np.take_along_axis(packed, following, axis=0), 0), order="C")

    def unpack(self, packed: Floats) -> Floats:
        """(n, steps, width) to (rows, n)."""
        return packed.reshape(len(packed), -1).take(self.slot, axis=1).T
