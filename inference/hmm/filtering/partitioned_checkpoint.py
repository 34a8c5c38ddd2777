"""A checkpoint as a folder of parts, each named after the range of slots that it covers."""

import gc
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from rarecast.inference.formats.atomic import PathLike
from rarecast.inference.hmm.filtering.checkpoint import Checkpoint
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.partitioned import SLOTS, slots_of
from rarecast.models.partitions import Partitions

_WORTH_COLLECTING = 10_000_000  # bytes


@dataclass(frozen=True)
class Saved:
    """An earlier checkpoint, whole or in parts, from which any range of slots can be taken."""

    parts: Sequence[tuple[range, Path | Checkpoint]]

    @classmethod
    def of(cls, resume: "Saved | Checkpoint | PathLike") -> "Saved":
        """Find the parts, and refuse a folder that lacks any."""
        if isinstance(resume, Saved):
            return resume
        if not isinstance(resume, str | os.PathLike):
            return cls([(range(SLOTS), resume)])
        path = Path(resume).absolute()
        if not path.is_dir():
            return cls([(range(SLOTS), path)])
        files = sorted(path.glob(f"part-{'[0-9]' * 5}-{'[0-9]' * 5}.*"))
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

    def __iter__(self) -> Iterator[Checkpoint]:
        return (Checkpoint.load(part) if isinstance(part, Path) else part for _, part in self.parts)

    def divided(
        self, kind: type[Partitions[Any]], slots: Sequence[range]
    ) -> Partitions[Checkpoint | None]:
        """For each range of slots, the checkpoint of its entities, or None if it has none."""
        return kind.of(map(self._around, slots)).map(_within, slots)

    def _around(self, slots: range) -> "Saved":
        parts = ((own, part) for own, part in self.parts if own.start < slots.stop)
        return Saved([(own, part) for own, part in parts if slots.start < own.stop])


def joined(parts: Sequence[Checkpoint | None]) -> Checkpoint | None:
    """One checkpoint of all the parts' entities."""
    present = [part for part in parts if part is not None]
    if len({(part.fingerprint, len(part.log_belief)) for part in present}) > 1:
        raise InputError("The checkpoint's parts come from different runs. Restore one of them.")
    none = np.empty(0, np.int64)
    return reduce(lambda one, other: one.with_absent(other, none), present) if present else None


def save_part(checkpoint: Checkpoint | None, folder: Path, slots: range) -> None:
    """Write one part. One with no entity leaves a mark, so that a lost part can be told from it."""
    path = folder / f"part-{slots.start:05}-{slots.stop:05}.nc"
    if checkpoint is None:
        path.with_suffix(".empty").touch()
    else:
        checkpoint.save(path)


def _within(saved: Saved, slots: range) -> Checkpoint | None:
    pairs = zip(saved.parts, saved, strict=True)
    found = joined([part if own == slots else _cut(part, slots) for (own, _), part in pairs])
    if saved.size > _WORTH_COLLECTING:
        gc.collect()  # a file's DataTree is a cycle, which would keep its arrays past their use
    return found


def _cut(checkpoint: Checkpoint, slots: range) -> Checkpoint | None:
    slot = slots_of(checkpoint.entities)
    kept = (slots.start <= slot) & (slot < slots.stop)
    if not kept.any():
        return None
    return replace(
        checkpoint,
        entities=checkpoint.entities[kept].reset_index(drop=True),
        last_step=checkpoint.last_step[kept],
        belief_step=checkpoint.belief_step[kept],
        log_belief=checkpoint.log_belief[:, kept],
        pending=checkpoint.pending.of_entities(kept),
    )
