"""Parquet that is too large to read at once: a file or a folder, cut into pieces of rows."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd
import pyarrow as pa
from pyarrow import dataset

from rarecast.io import layout
from rarecast.io.formats.parquet import INT96_UNIT, plain_table
from rarecast.io.options import Role
from rarecast.io.sources import opening
from rarecast.models.errors import InputError
from rarecast.models.partitions import Origins

PIECE_ROWS = 1_000_000
_PIECE_VALUES = 20_000_000  # so that a wide file has shorter pieces
_PASSED_OVER = [".", "_", "Thumbs.db", "desktop.ini"]
_LOGS = {"Delta Lake": "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}

type Stored = tuple[pa.Table, pd.Index]
"""Rows in the types that the file gave them, and their origins."""


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file: those at `rows` among the rows of some row groups."""

    groups: dataset.ParquetFileFragment
    rows: range
    index: pd.Index


@dataclass(frozen=True)
class Source:
    """How any piece is read, so that all have the same columns with the same types."""

    stored: pa.Schema
    roles: Mapping[str, Role]
    optional: Collection[str]
    totals: str | None
    origins: Origins

    @classmethod
    def open(
        cls,
        path: Path,
        roles: Mapping[str, Role],
        optional: Collection[str],
        totals: str | None,
        *,
        named_only: bool,
    ) -> tuple[Self, list[Piece]]:
        """The source at `path`, and its pieces in the order of the files' names."""
        files = dict(_files(path))
        if not files:
            raise InputError(f"{str(path)!r} holds no rows of Parquet. Check the path.")
        ordered = set.intersection(*map(_ordered, files.values()))
        stored = _one_schema({n: _schema(f, ordered) for n, f in files.items()}, roles, optional)
        source = cls(stored, roles, optional, totals, Origins(tuple(files)))
        source = source.named_only() if named_only else source
        size = min(PIECE_ROWS, _PIECE_VALUES // len(source.stored))
        return source, [p for n, file in enumerate(files.values()) for p in _cut(file, n, size)]

    def named_only(self) -> Self:
        """Without the columns that have no role."""
        names = layout.column_names(self.stored.names, self.roles, self.optional)
        fields = (f for f, name in zip(self.stored, names, strict=True) if name in self.roles)
        return replace(self, stored=pa.schema(fields))

    def table(self, piece: Piece) -> Stored:
        """A piece's rows, less any totals."""
        table = plain_table(self._read(piece), self.roles, self.optional)
        with self.origins.naming(piece.index):
            records = layout.Records.of(table, piece.index).without_totals(self.roles, self.totals)
        return records.table, records.rows

    def no_rows(self) -> pa.Table:
        """A table with the columns that `table` gives."""
        return plain_table(self.stored.empty_table(), self.roles, self.optional)

    def _read(self, piece: Piece) -> pa.Table:
        batches, start, rows = [], 0, piece.rows
        frugal = dataset.ParquetFragmentScanOptions(
            use_buffered_stream=True, buffer_size=2**20, pre_buffer=False
        )
        with opening(Path(piece.groups.path), UnicodeError):
            for batch in piece.groups.to_batches(
                self.stored, batch_readahead=0, fragment_scan_options=frugal, use_threads=False
            ):
                if start + len(batch) > rows.start:
                    batches.append(batch[max(rows.start - start, 0) : rows.stop - start])
                if (start := start + len(batch)) >= rows.stop:
                    break
        return pa.Table.from_batches(batches, self.stored)


def _files(path: Path) -> Iterator[tuple[str, dataset.ParquetFileFragment]]:
    """The files with rows, by name."""
    root = path.absolute()
    if not root.exists():
        raise InputError(f"There is no file or folder at {str(path)!r}. Check the path.")
    parquet = dataset.ParquetFileFormat(coerce_int96_timestamp_unit=INT96_UNIT)
    found = dataset.dataset(root, pa.schema([]), parquet, ignore_prefixes=_PASSED_OVER)
    if root.is_dir():
        _refuse_logged_table({folder for file in found.files for folder in Path(file).parents})
    for file in sorted(found.get_fragments(), key=lambda file: file.path):
        below = Path(file.path).relative_to(root if root.is_dir() else root.parent)
        with opening(Path(file.path), UnicodeError):
            names, rows = file.physical_schema.names, file.metadata.num_rows
        if len(set(names)) < len(names):
            raise InputError(f"Two columns of {str(below)!r} have one name. Rename one.")
        # A folder named like day=2024-01-31 gives its files that column, as text.
        keys = [part.partition("=")[0] for part in below.parent.parts if "=" in part]
        hive = dataset.HivePartitioning(pa.schema((k, pa.string()) for k in keys if k not in names))
        if rows:
            constants = hive.parse(f"/{below.as_posix()}")
            yield repr(str(below)), parquet.make_fragment(file.path, file.filesystem, constants)


def _refuse_logged_table(folders: Collection[Path]) -> None:
    """Such a table keeps the files of rows that were replaced, and only its log tells which."""
    for kind, log in _LOGS.items():
        for folder in folders:
            if any(folder.glob(log)):
                raise InputError(
                    f"{str(folder)!r} is a table in the {kind} format, whose folder also keeps "
                    "replaced and deleted rows. Export its current rows as plain Parquet."
                )


def _ordered(file: dataset.ParquetFileFragment) -> set[str]:
    return {field.name for field in file.physical_schema if getattr(field.type, "ordered", False)}


def _schema(file: dataset.ParquetFileFragment, ordered: Collection[str]) -> pa.Schema:
    """A file's columns. Categories are spelt out, unless they are `ordered` in every file."""
    own = (
        (f.name, f.type.value_type)
        if pa.types.is_dictionary(f.type) and f.name not in ordered
        else f
        for f in file.physical_schema
    )
    keys = dataset.get_partition_keys(file.partition_expression)
    return pa.schema([*own, *((key, pa.string()) for key in keys)])


def _cut(file: dataset.ParquetFileFragment, number: int, size: int) -> Iterator[Piece]:
    """Runs of row groups with at most `size` rows. A larger group is cut evenly."""
    groups, rows, done = [], 0, 0
    sizes = [group.num_rows for group in file.row_groups]
    for group, (own, coming) in enumerate(zip(sizes, [*sizes[1:], size + 1], strict=True)):
        groups.append(group)
        rows += own
        if rows + coming > size:
            count, subset = -(-rows // size), file.subset(row_group_ids=groups)
            for cut in (range(rows * i // count, rows * (i + 1) // count) for i in range(count)):
                yield Piece(subset, cut, Origins.index(number, done + cut.start, len(cut)))
            groups, rows, done = [], 0, done + rows


def _one_schema(
    schemas: Mapping[str, pa.Schema], wanted: Collection[str], optional: Collection[str]
) -> pa.Schema:
    """Every file's columns, in types wide enough for all. Only a named one must be in each."""
    schema = pa.schema([])
    spelling: dict[str, str] = {}
    for file, own in schemas.items():
        try:
            names = layout.column_names(own.names, wanted, optional)
            schema = pa.unify_schemas([schema, own], promote_options="permissive")
        except InputError as error:
            raise InputError(f"In {file}: {error}") from None
        except pa.ArrowException as error:
            raise InputError(
                f"{file} does not match the files before it ({error}). Give a column one "
                "type in all of them."
            ) from None
        for name, saved in zip(names, own.names, strict=True):
            if name in wanted and spelling.setdefault(name, saved) != saved:
                raise InputError(
                    f"{file} spells the column {spelling[name]!r} as {saved!r}. Use one."
                )
    return schema
