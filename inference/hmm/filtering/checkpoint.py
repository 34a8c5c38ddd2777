"""Where a filter stopped, so that tomorrow's rows need none of the history."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, cast, override

import numpy as np
import pandas as pd

from rarecast.inference import formats
from rarecast.inference.formats.atomic import PathLike
from rarecast.models.arrays import Floats, Ints
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.observations import Observations


@dataclass(frozen=True, repr=False, eq=False)
class Checkpoint(Displayed):
    """Each entity's belief after its last row, under each posterior draw that the filter used.

    Pass it to `HMMFit.filter` as `resume`. Its size grows with the entities, not with time. It
    holds the entities' names, and any rows since one whose verdict is still to come.

    Attributes
    ----------
    entities
        One row an entity, as text.
    """

    kind: ClassVar[str] = "checkpoint"

    entities: pd.DataFrame
    fingerprint: str
    clock: Clock
    last_step: Ints
    belief_step: Ints  # before `_last_step` where a verdict is awaited
    log_belief: Floats  # (draws, entities, levels, states)
    pending: Observations  # the rows that the belief does not yet take in

    def save(self, path: PathLike) -> None:
        """Write the checkpoint as netCDF, whole or not at all."""
        formats.save(self, path)

    @classmethod
    def load(cls, path: PathLike) -> "Checkpoint":
        """Open a checkpoint that `save` wrote, or a folder of its parts."""
        if Path(path).is_dir():
            from rarecast.inference.hmm.filtering.partitioned_checkpoint import Saved, joined

            return cast("Checkpoint", joined(list(Saved.of(path))))
        return cast("Checkpoint", formats.load(path, "checkpoint", formats.CHECKPOINTS))

    def positions(self, entities: pd.DataFrame) -> Ints:
        """Where each of these entities, given as text, is in the checkpoint; -1 if it is new."""
        if entities.shape[1] != self.entities.shape[1]:
            raise InputError(
                f"The checkpoint names entities by {list(self.entities.columns)}, but the rows by "
                f"{list(entities.columns)}. Use the same columns."
            )
        if not entities.shape[1]:
            return np.zeros(1, np.int64)
        own, asked = (pd.MultiIndex.from_frame(frame) for frame in (self.entities, entities))
        return np.asarray(own.get_indexer(asked), np.int64)

    def with_absent(self, earlier: "Checkpoint", seen: Ints) -> "Checkpoint":
        """Add the entities of an earlier checkpoint but those at the positions `seen`."""
        absent = np.ones(len(earlier.entities), bool)
        absent[seen] = False
        if not absent.any():
            return self
        waiting = earlier.pending.of_entities(absent)
        waiting = replace(waiting, entity_index=waiting.entity_index + len(self.entities))
        names = earlier.entities[absent].set_axis(self.entities.columns, axis=1)
        return replace(
            self,
            entities=pd.concat([self.entities, names], ignore_index=True),
            last_step=np.append(self.last_step, earlier.last_step[absent]),
            belief_step=np.append(self.belief_step, earlier.belief_step[absent]),
            log_belief=np.concatenate([self.log_belief, earlier.log_belief[:, absent]], axis=1),
            pending=self.pending.followed_by(waiting),
        )

    @override
    def card(self) -> Card:
        facts = {"entities": f"{len(self.entities):,}", "posterior draws": len(self.log_belief)}
        return Card("Checkpoint", facts)
