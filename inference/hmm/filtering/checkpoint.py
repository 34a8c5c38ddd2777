"""Where a filter stopped, so that tomorrow's rows need none of the history."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, override

import numpy as np

from rarecast.inference.hmm.filtering.resuming import BaseCheckpoint
from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.hmm.data.observations import Observations


@dataclass(frozen=True, repr=False, eq=False)
class Checkpoint(BaseCheckpoint):
    """Each entity's belief after its last row, under each posterior draw that the filter used.

    Pass it to `HMMFit.filter` as `resume`. Its size grows with the entities, not with time. It
    holds the entities' names, the rows that are lags of later ones, and any rows since one whose
    verdict is still to come.

    Attributes
    ----------
    entities
        One row an entity, as text.
    """

    kind: ClassVar[str] = "checkpoint"

    belief_step: Ints  # before `last_step` where a verdict is awaited
    log_belief: Floats  # (draws, entities, levels, states)
    pending: Observations  # the rows that the belief does not yet take in

    @property
    @override
    def draws(self) -> int:
        return len(self.log_belief)

    @override
    def of_entities(self, kept: Bools) -> Self:
        return replace(
            super().of_entities(kept),
            belief_step=self.belief_step[kept],
            log_belief=self.log_belief[:, kept],
            pending=self.pending.of_entities(kept),
        )

    @override
    def followed_by(self, other: Self) -> Self:
        renumbered = other.pending.entity_index + len(self.entities)
        return replace(
            super().followed_by(other),
            belief_step=np.append(self.belief_step, other.belief_step),
            log_belief=np.concatenate([self.log_belief, other.log_belief], axis=1),
            pending=self.pending.followed_by(replace(other.pending, entity_index=renumbered)),
        )
