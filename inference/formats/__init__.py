"""The saved forms of fits and checkpoints: one module for each version of each kind.

A module spells out every key of its format, so that renaming a field in the code cannot change a
file. It has `read(contents)`, and the newest of a kind also has `write(thing)`. A released module
is never changed in what it reads: a new key needs a new version. Versions count across kinds, so a
new kind starts at the newest, and an older rarecast that meets it asks for an upgrade.
"""

from collections.abc import Collection
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType
from typing import ClassVar, Protocol, cast

from rarecast.inference.formats import storage
from rarecast.inference.formats.atomic import PathLike
from rarecast.inference.formats.storage import Contents
from rarecast.models.errors import InputError

# A kind's modules are named like hmm_v1.py. No other is ever imported, whatever a file says.
FITS = ("hmm", "pymc", "tables", "tracking")
CHECKPOINTS = ("checkpoint", "tracking_checkpoint")


class Savable(Protocol):
    """A fit or a checkpoint, whose `kind` is in `FITS` or in `CHECKPOINTS`."""

    kind: ClassVar[str]


def _versions(kind: str) -> list[int]:
    named = (module.name.rpartition("_v") for module in iter_modules(__path__))
    return [int(number) for own, _, number in named if own == kind and kind in FITS + CHECKPOINTS]


def _format(kind: str, version: int) -> ModuleType:
    return import_module(f"{__name__}.{kind}_v{version}")


def contents_of(thing: Savable) -> Contents:
    """A fit or a checkpoint as arrays and plain JSON, in the newest format of its kind."""
    return cast("Contents", _format(thing.kind, max(_versions(thing.kind))).write(thing))


def from_contents(contents: Contents) -> Savable:
    """The inverse of `contents_of`."""
    return cast("Savable", _format(contents.kind, contents.version).read(contents))


def save(thing: Savable, path: PathLike) -> None:
    """Write a fit or a checkpoint, whole or not at all."""
    storage.write(contents_of(thing), path)


def load(path: PathLike, what: str, kinds: Collection[str]) -> Savable:
    """Open a file that must hold one of `kinds`. `what` is "fit" or "checkpoint"."""
    name, contents = repr(str(path)), storage.read(path, what)
    if contents.version not in _versions(contents.kind):
        raise InputError(
            f"{name} has format version {contents.version} of {contents.kind!r}, newer than any "
            "that this rarecast reads. Upgrade rarecast."
        )
    if contents.kind not in kinds:
        held = "fit" if contents.kind in FITS else "checkpoint"
        raise InputError(f"{name} holds a {held}, not a {what}. Give {what}.nc.")
    try:
        return from_contents(contents)
    except InputError:
        raise
    except Exception as error:
        raise RuntimeError(
            f"rarecast failed to open {name}, though the file is intact. This is a bug in "
            "rarecast: keep the file, and report this message."
        ) from error
