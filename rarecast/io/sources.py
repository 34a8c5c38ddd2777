"""Opening a file, compressed or not, and reporting one that cannot be read."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from rarecast.models.errors import InputError

MAX_TEXT_BYTES = 2**30
BLOCK_BYTES = 2**22
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LABELLED_SUFFIXES = (".dta", ".sav", ".zsav")
_DAMAGE = OSError, EOFError, pa.ArrowException, zlib.error, lzma.LZMAError, zipfile.BadZipFile


@contextmanager
def opening(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Report a file that is absent, unreadable or damaged as bad input."""
    name = repr(str(path))
    try:
        if not path.exists() or path.is_dir():
            raise InputError(f"There is no file at {name}. Check the path.")
        yield
    except (*_DAMAGE, RuntimeError, *faults) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{name} cannot be read ({cause}). Check that it is whole, and is what its name says."
        ) from error


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise InputError(f"{path.name!r} holds {len(names)} files. Unpack it and name one.")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[..., IO[bytes] | io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, "zstd"),
    ".zip": _only_member,
}


def is_compressed(path: Path) -> bool:
    """Whether a file's suffix says that it is compressed."""
    return path.suffix.lower() in _OPENERS


def write(path: Path, content: bytes) -> None:
    """Write bytes, compressed as the suffix says."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(path.stem if "." in path.stem else f"{path.stem}.csv", content)
    elif suffix == ".zst":
        path.write_bytes(pa.compress(content, "zstd", asbytes=True))
    else:
        with _OPENERS.get(suffix, open)(path, "wb") as file:
            file.write(content)


def too_much_text(path: Path) -> InputError:
    """The error for a file that unpacks to more than `MAX_TEXT_BYTES`."""
    return InputError(
        f"{path.name!r} holds more than {MAX_TEXT_BYTES:,} bytes of text, the most that is read "
        "at once. Convert it to Parquet, or split it."
    )


def content(path: Path) -> bytes:
    """A file's bytes, unpacked if its suffix says that it is compressed."""
    opener, unpacked = _OPENERS.get(path.suffix.lower()), io.BytesIO()
    with opening(path):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise too_much_text(path)
        if opener is None:
            return path.read_bytes()
        with opener(path) as file:
            while unpacked.write(file.read(BLOCK_BYTES)):
                if unpacked.tell() > MAX_TEXT_BYTES:
                    raise too_much_text(path)
    return unpacked.getvalue()
