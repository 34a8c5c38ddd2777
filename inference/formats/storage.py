"""The file format of fits and checkpoints: netCDF with a versioned JSON description."""

import io
import json
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr

from rarecast.models.errors import InputError

FORMAT_VERSION = 1
_ATTRIBUTE = "rarecast"
# HDF5 checks only some of its own bytes, and ignores any that follow them.
_SEAL = b"rarecast crc32 "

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
    """Save arrays together with the JSON that describes them, and end with a checksum."""
    tree = tree.copy()
    header = {"format_version": FORMAT_VERSION, "kind": kind, **description}
    tree.attrs = {_ATTRIBUTE: json.dumps(header)}
    content = _netcdf(tree)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(content)
        file.write(_seal(content))


def _netcdf(tree: xr.DataTree) -> bytes:
    """Built in memory, since HDF5 can crash the process when a disk fills under it.

    `to_netcdf` would import Dask wherever it is installed, which takes longer than scoring.
    """
    import h5netcdf

    content = io.BytesIO()
    with h5netcdf.File(content, "w") as root:
        for node in tree.subtree:
            group = root if node.is_root else root.create_group(node.path)
            store = xr.backends.H5NetCDFStore(group, mode="w", lock=False)
            node.to_dataset(inherit=False).dump_to_store(store)
    return content.getvalue()


def _seal(content: bytes) -> bytes:
    return b"%s%08x" % (_SEAL, zlib.crc32(content))


def _is_sealed(path: Path) -> bool:
    """Whether the file ends with a checksum. One that does not match is an error."""
    with path.open("rb") as file:
        size = file.seek(max(path.stat().st_size - len(_seal(b"")), 0))
        seal = file.read()
        if not seal.startswith(_SEAL):
            return False
        file.seek(0)
        if _seal(file.read(size)) != seal:
            raise ValueError("the checksum does not match")
    return True


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[tuple[xr.DataTree, dict[str, Any]]]:
    """Yield a saved file's arrays and description. What they lack is reported as damage."""
    name = repr(str(path))
    if not Path(path).is_file():
        raise InputError(f"There is no {what} at {name}. Check the path.")
    try:
        sealed = _is_sealed(Path(path))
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
        if not sealed:
            raise ValueError("the checksum is missing")
        yield tree, description
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{name} cannot be read. Check its permissions.") from error
    except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{name} is damaged, or is not a rarecast {what}. Restore it or make it again."
        ) from error
