"""Partitioned Parquet: a folder of numbered files that all have one schema."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from rarecast.inference.formats.atomic import PathLike, replacing
from rarecast.models.errors import InputError
from rarecast.models.partitions import Partitions, present

_PART = re.compile(r"part-\d{5}\.parquet|part-\d{5}-\d{5}\.(?:nc|empty)")
_LITTER = re.compile(r"(?i)\.DS_Store|\._.*|\..*\.crc|\.directory|Thumbs\.db|desktop\.ini|_SUCCESS")


def is_parts(folder: Path) -> bool:
    """Whether a folder holds parts and nothing of the user's, so that new ones may replace it."""
    names = _names(folder)
    return bool(names) and all(_PART.fullmatch(name) for name in names)


def _names(folder: Path) -> list[str]:
    """What a folder holds, less what file managers and Spark leave in any folder."""
    return [file.name for file in folder.glob("*") if not _LITTER.fullmatch(file.name)]


@contextmanager
def replacing_parts(path: PathLike) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `path` only once it is written whole."""
    target = Path(path).absolute()
    if target.is_file() or (_names(target) and not is_parts(target)):
        raise InputError(f"{str(path)!r} exists, and is not a folder of parts. Name another.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as new:
        new.mkdir()
        yield new
        for abandoned in new.glob(".*"):  # by a worker that was lost
            shutil.rmtree(abandoned)


def check_visible(folder: Path) -> None:
    """Refuse a folder that was made for this task on a disk that its worker lacks."""
    if not folder.is_dir():
        raise InputError(
            f"A worker cannot see the folder {str(folder)!r}. Write to a file system that every "
            "worker has at the same path."
        )


def write_parts[N](made: Partitions[tuple[pd.DataFrame, N] | None], path: PathLike) -> list[N]:
    """Write each partition's frame, where it has one, and return the notes that came with them."""
    with replacing_parts(path) as folder:
        paths = [folder / f"part-{number:05}.parquet" for number in range(len(made))]
        files, schemas, notes = zip(*present(made.map(_write, paths)), strict=True)
        # In some parts a column may happen to be whole numbers, or wholly missing.
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        narrow = made.of(file for file, own in zip(files, schemas, strict=True) if own != schema)
        list(narrow.map(partial(_widen, schema)))
    return list(notes)


def _write[N](made: tuple[pd.DataFrame, N] | None, path: Path) -> tuple[Path, pa.Schema, N] | None:
    if made is None:
        return None
    check_visible(path.parent)
    table = pa.Table.from_pandas(made[0], preserve_index=False).replace_schema_metadata()
    _write_table(table, path)
    return path, table.schema, made[1]


def _widen(schema: pa.Schema, path: Path) -> None:
    from pyarrow import parquet

    _write_table(parquet.ParquetFile(path).read().cast(schema), path)


def _write_table(table: pa.Table, path: Path) -> None:
    from pyarrow import parquet

    with replacing(path) as scratch:
        parquet.write_table(table, scratch)
