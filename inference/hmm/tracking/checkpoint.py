"""Where a tracking filter stopped."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, override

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
    def fields_of(self, kept: Bools) -> dict[str, Any]:
        return {"states": self.states[:, kept], "pending": self.pending.of_entities(kept)}

    @override
    def fields_with(self, other: Self) -> dict[str, Any]:
        renumbered = other.pending.entity_index + len(self.entities)
        return {
            "states": np.concatenate([self.states, other.states], axis=1),
            "pending": self.pending.followed_by(replace(other.pending, entity_index=renumbered)),
        }
