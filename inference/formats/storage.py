"""The file that holds a fit or a checkpoint: netCDF, a JSON description and a checksum."""

import io
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import xarray as xr

from rarecast.inference.formats.atomic import PathLike, replacing
from rarecast.models.arrays import Json
from rarecast.models.errors import InputError

_ATTRIBUTE = "rarecast"
# HDF5 checks only some of its own bytes, and ignores any that follow them.
_SEAL = b"rarecast crc32 "


@dataclass(frozen=True)
class Contents:
    """What a file holds. Its `kind` and `version` say which reader understands the rest."""

    kind: str
    version: int
    description: Json
    arrays: xr.DataTree


def write(contents: Contents, path: PathLike) -> None:
    """Save the contents, whole or not at all."""
    header = {"format_version": contents.version, "kind": contents.kind, **contents.description}
    netcdf = _netcdf(contents.arrays, json.dumps(header))
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(netcdf)
        file.write(_seal(netcdf))


def read(path: PathLike, what: str) -> Contents:
    """The contents of a file whose checksum holds. `what` names it in an error."""
    name = repr(str(path))
    if not Path(path).is_file():
        raise InputError(f"There is no {what} at {name}. Check the path.")
    try:
        sealed = _is_sealed(Path(path))
    except PermissionError as error:
        raise InputError(f"{name} cannot be read. Check its permissions.") from error
    if not sealed:
        if _is_foreign_netcdf(Path(path)):
            raise InputError(f"{name} is netCDF, but not a {what} that rarecast saved.")
        raise InputError(
            f"{name} is damaged, or is not a rarecast {what}. Restore it or make it again."
        )
    with xr.open_datatree(path, engine="h5netcdf") as opened:
        tree = opened.load()
    header = json.loads(tree.attrs.pop(_ATTRIBUTE))
    return Contents(header.pop("kind"), header.pop("format_version"), header, tree)


def _netcdf(tree: xr.DataTree, header: str) -> bytes:
    """Built in memory, since HDF5 can crash the process when a disk fills under it.

    `to_netcdf` would import Dask wherever it is installed, which takes longer than scoring.
    """
    import h5netcdf

    content = io.BytesIO()
    with h5netcdf.File(content, "w") as root:
        for node in tree.subtree:
            group = root if node.is_root else root.create_group(node.path)
            store = xr.backends.H5NetCDFStore(group, mode="w", lock=False)
            data = node.to_dataset(inherit=False)
            data.attrs = {_ATTRIBUTE: header} if node.is_root else data.attrs
            # With its coordinates last, h5netcdf would attach each dimension twice.
            data[[*data.coords, *data.data_vars]].dump_to_store(store)
    return content.getvalue()


def _seal(content: bytes | memoryview) -> bytes:
    return b"%s%08x" % (_SEAL, zlib.crc32(content))


def _is_sealed(path: Path) -> bool:
    content, length = memoryview(path.read_bytes()), len(_seal(b""))
    return _seal(content[:-length]) == content[-length:]


def _is_foreign_netcdf(path: Path) -> bool:
    """Whether another program wrote it. One of ours shows the start of its description."""
    content = path.read_bytes()
    if _SEAL in content or b'{"format_version"' in content:
        return False
    import h5py

    try:
        h5py.File(path).close()
    except OSError:
        return False
    return True
