"""What the checkpoints of all monitoring models share, in one file or in a folder of parts.

A part is named after the range of slots that it covers, so any range can be taken from any folder.
"""

import gc
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import ClassVar, Self, cast, override

import numpy as np
import pandas as pd

from rarecast.inference import formats
from rarecast.inference.formats.atomic import PathLike
from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.slots import SLOTS, slots_of
from rarecast.models.partitions import Partitions

_WORTH_COLLECTING = 10_000_000  # bytes


@dataclass(frozen=True, repr=False, eq=False)
class BaseCheckpoint(Displayed):
    """Where each entity's filter stopped. A model adds its own state, and cuts and joins it too.

    Attributes
    ----------
    entities
        One row an entity, as text.
    fingerprint
        That of the fit which made it.
    clock, last_step
        The time step, and each entity's last.
    last_time
        Where each row is a step, the `Sequences.instants` of each entity's last row. It is kept
        up to date here and by `MonitorFit.filter`, so a model has only to save it.
    """

    kind: ClassVar[str]

    entities: pd.DataFrame
    fingerprint: str
    clock: Clock
    last_step: Ints
    last_time: Floats | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def draws(self) -> int:
        """How many posterior draws it holds a state for."""

    def save(self, path: PathLike) -> None:
        """Write the checkpoint as netCDF, whole or not at all."""
        formats.save(self, path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a checkpoint that `save` wrote, or a folder of its parts."""
        return cast("Self", joined(Saved.of(path)))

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

    def of_entities(self, kept: Bools) -> Self:
        """The checkpoint of some of the entities."""
        return replace(
            self,
            entities=self.entities[kept].reset_index(drop=True),
            last_step=self.last_step[kept],
            last_time=None if self.last_time is None else self.last_time[kept],
        )

    def followed_by(self, other: Self) -> Self:
        """The checkpoint of these entities and then the other's."""
        if (self.fingerprint, self.draws) != (other.fingerprint, other.draws):
            raise InputError("The checkpoint's parts come from different runs. Restore one run's.")
        names = other.entities.set_axis(self.entities.columns, axis=1)
        own, later = self.last_time, other.last_time
        return replace(
            self,
            entities=pd.concat([self.entities, names], ignore_index=True),
            last_step=np.append(self.last_step, other.last_step),
            last_time=None if own is None or later is None else np.append(own, later),
        )

    @override
    def card(self) -> Card:
        facts = {"entities": f"{len(self.entities):,}", "posterior draws": self.draws}
        return Card("Checkpoint", facts)


@dataclass(frozen=True)
class Saved:
    """An earlier checkpoint as its parts, which are opened one at a time. It may have none."""

    parts: Sequence[tuple[range, Path | BaseCheckpoint]]

    @classmethod
    def of(cls, resume: "Saved | BaseCheckpoint | PathLike | None") -> "Saved":
        """Find the parts, and refuse a folder that lacks any."""
        if resume is None or isinstance(resume, Saved):
            return resume or cls([])
        if not isinstance(resume, str | os.PathLike):
            return cls([(range(SLOTS), resume)])
        if not Path(resume).is_dir():
            return cls([(range(SLOTS), Path(resume).absolute())])
        files = sorted(Path(resume).absolute().glob(f"part-{'[0-9]' * 5}-{'[0-9]' * 5}.*"))
        slots = [range(*map(int, file.stem.split("-")[1:])) for file in files]
        whole = [0, *(one.stop for one in slots)] == [*(one.start for one in slots), SLOTS]
        parts = [(one, f) for one, f in zip(slots, files, strict=True) if f.suffix != ".empty"]
        if not whole or not parts:
            raise InputError(
                f"The folder {str(resume)!r} is not a whole checkpoint: parts are missing or "
                "overlap. Restore it, or score the history again."
            )
        return cls(parts)

    @property
    def size(self) -> int:
        """The bytes that it takes on disk."""
        paths = (part for _, part in self.parts if isinstance(part, Path) and part.exists())
        return sum(path.stat().st_size for path in paths)

    def __iter__(self) -> Iterator[BaseCheckpoint]:
        for _, part in self.parts:
            if isinstance(part, Path):
                yield cast("BaseCheckpoint", formats.load(part, "checkpoint", formats.CHECKPOINTS))
            else:
                yield part

    def divided[T](
        self, like: Partitions[T], slots: Sequence[range]
    ) -> Partitions[BaseCheckpoint | None]:
        """For each range of slots, the checkpoint of its entities, or None if it has none."""
        return like.of(map(self._around, slots)).map(_within, slots)

    def _around(self, slots: range) -> "Saved":
        parts = ((own, part) for own, part in self.parts if own.start < slots.stop)
        return Saved([(own, part) for own, part in parts if slots.start < own.stop])


def joined(parts: Iterable[BaseCheckpoint | None]) -> BaseCheckpoint | None:
    """One checkpoint of all the parts' entities."""
    present = [part for part in parts if part is not None]
    return reduce(lambda one, other: one.followed_by(other), present) if present else None


def part_names(folder: Path, slots: Iterable[range]) -> list[Path]:
    """The files of a checkpoint in parts. One with no entity is an empty file named *.empty."""
    return [folder / f"part-{one.start:05}-{one.stop:05}.nc" for one in slots]


def _within(saved: Saved, slots: range) -> BaseCheckpoint | None:
    pairs = zip(saved.parts, saved, strict=True)
    found = joined(part if own == slots else _cut(part, slots) for (own, _), part in pairs)
    if saved.size > _WORTH_COLLECTING:
        gc.collect()  # a file's DataTree is a cycle, which would keep its arrays past their use
    return found


def _cut(checkpoint: BaseCheckpoint, slots: range) -> BaseCheckpoint | None:
    slot = slots_of(checkpoint.entities)
    kept = (slots.start <= slot) & (slot < slots.stop)
    return checkpoint.of_entities(kept) if kept.any() else None
