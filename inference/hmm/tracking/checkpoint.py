"""Where a tracking filter stopped."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, override

import numpy as np

from rarecast.inference.hmm.filtering.resuming import BaseCheckpoint
from rarecast.models.arrays import Bools, Floats
from rarecast.models.hmm.tracking.rows import Rows


@dataclass(frozen=True, repr=False, eq=False)
class TrackingCheckpoint(BaseCheckpoint):
    """Each entity's baseline and belief, and any rows since one whose verdict is still to come."""

    kind: ClassVar[str] = "tracking_checkpoint"

    states: Floats  # (draws, entities, size), before the pending rows
    pending: Rows

    @property
    @override
    def draws(self) -> int:
        return len(self.states)

    @override
    def of_entities(self, kept: Bools) -> Self:
        pending = self.pending.of_entities(kept)
        return replace(super().of_entities(kept), states=self.states[:, kept], pending=pending)

    @override
    def followed_by(self, other: Self) -> Self:
        renumbered = other.pending.entity_index + len(self.entities)
        return replace(
            super().followed_by(other),
            states=np.concatenate([self.states, other.states], axis=1),
            pending=self.pending.followed_by(replace(other.pending, entity_index=renumbered)),
        )
