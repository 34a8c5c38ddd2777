"""The file format of fits and checkpoints: netCDF with a versioned JSON description."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr

from rarecast.models.errors import InputError

FORMAT_VERSION = 1
_ATTRIBUTE = "rarecast"

type PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is written whole."""
    target = Path(path)
    scratch = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_tree(path: PathLike, tree: xr.DataTree, kind: str, description: dict[str, Any]) -> None:
    """Save arrays together with the JSON that describes them."""
    tree = tree.copy()
    header = {"format_version": FORMAT_VERSION, "kind": kind, **description}
    tree.attrs = {_ATTRIBUTE: json.dumps(header)}
    # Built in memory, since HDF5 can crash the process when a disk fills under it.
    content = tree.to_netcdf(engine="h5netcdf")
    with replacing(path) as scratch:
        scratch.write_bytes(content)


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[tuple[xr.DataTree, dict[str, Any]]]:
    """Yield a saved file's arrays and description. What they lack is reported as damage."""
    name = repr(str(path))
    if not Path(path).is_file():
        raise InputError(f"There is no {what} at {name}. Check the path.")
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            tree = opened.load()
        if _ATTRIBUTE not in tree.attrs:
            raise InputError(f"{name} is netCDF, but not a {what} that rarecast saved.")
        description = json.loads(tree.attrs.pop(_ATTRIBUTE))
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{name} has format version {description['format_version']}, newer than the "
                f"version {FORMAT_VERSION} that this rarecast reads. Upgrade rarecast."
            )
        yield tree, description
    except InputError:
        raise
    except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{name} is damaged, or is not a rarecast {what}. Restore it or make it again."
        ) from error
