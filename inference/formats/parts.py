"""Partitioned Parquet: a folder of numbered files that all have one schema."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from rarecast.inference.formats.atomic import PathLike, replacing
from rarecast.models.errors import InputError
from rarecast.models.partitions import Partitions

_PART = re.compile(r"part-\d{5}\.parquet|part-\d{5}-\d{5}\.(?:nc|empty)")


def is_parts(folder: Path) -> bool:
    """Whether a folder holds nothing but parts, so that new ones may take its place."""
    names = [file.name for file in folder.iterdir()] if folder.is_dir() else []
    return bool(names) and all(_PART.fullmatch(name) for name in names)


@contextmanager
def replacing_parts(path: PathLike) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `path` only once it is written whole."""
    target = Path(path).absolute()
    if target.is_file() or (any(target.glob("*")) and not is_parts(target)):
        raise InputError(f"{str(path)!r} exists, and is not a folder of parts. Name another.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as new:
        new.mkdir()
        yield new
        for abandoned in new.glob(".*"):  # by a worker that was lost
            shutil.rmtree(abandoned)


def part_paths(folder: Path, count: int) -> list[Path]:
    """The files of a folder of so many parts."""
    return [folder / f"part-{number:05}.parquet" for number in range(count)]


def check_visible(folder: Path) -> None:
    """Refuse a folder that was made for this task on a disk that its worker lacks."""
    if not folder.is_dir():
        raise InputError(
            f"A worker cannot see the folder {str(folder)!r}. Write to a file system that every "
            "worker has at the same path."
        )


def write_part(frame: pd.DataFrame, path: Path) -> pa.Schema:
    """Write one part, whole or not at all."""
    check_visible(path.parent)
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    with replacing(path) as scratch:
        parquet.write_table(table, scratch)
    return table.schema


def unify(kind: type[Partitions[Path]], written: Sequence[tuple[Path, pa.Schema]]) -> None:
    """Widen the parts in which a column happened to be whole numbers, or wholly missing."""
    schema = pa.unify_schemas([own for _, own in written], promote_options="permissive")
    narrow = kind.of(path for path, own in written if own != schema)
    list(narrow.map(partial(_widen, schema)))


def _widen(schema: pa.Schema, path: Path) -> None:
    table = parquet.ParquetFile(path).read().cast(schema)
    with replacing(path) as scratch:
        parquet.write_table(table, scratch)
