"""Parquet that is too large to read at once: a file or a folder, cut into pieces of rows."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
from pyarrow import dataset, parquet

from rarecast.io import layout
from rarecast.io.files import plain_table
from rarecast.io.options import Others, Role
from rarecast.io.sources import opening
from rarecast.models.errors import InputError
from rarecast.models.partitions import Origins

PIECE_ROWS = 1_000_000
_PIECE_VALUES = 20_000_000  # so that a wide file has shorter pieces
_BATCH_ROWS = 65_536
_BUFFER_BYTES = 2**20
_PLACE = "<place>"


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file: those at `rows` among the rows of some row groups."""

    path: Path
    groups: list[int]
    rows: range
    index: pd.Index
    constants: Mapping[str, Any]  # from the names of the folders above, such as day=2024-01-31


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
        *,
        optional: Collection[str] = (),
        totals: str | None = None,
        others: Others = "keep",
    ) -> tuple[Self, list[Piece]]:
        """The source at `path`, and its pieces in the order of the files' names."""
        files = list(_files(path))
        if not files:
            raise InputError(f"{str(path)!r} holds no rows of Parquet. Check the path.")
        stored = _one_schema(files, roles, optional)
        origins = Origins(tuple(file.name for file in files))
        source = cls(stored, roles, optional, totals, origins)
        source = source.named_only() if others == "drop" else source
        size = min(PIECE_ROWS, _PIECE_VALUES // len(source.stored))
        return source, [piece for n, file in enumerate(files) for piece in file.pieces(n, size)]

    def named_only(self) -> Self:
        """Without the columns that have no role."""
        names = layout.column_names(self.stored.names, self.roles, self.optional)
        fields = (f for f, name in zip(self.stored, names, strict=True) if name in self.roles)
        return replace(self, stored=pa.schema(fields))

    def table(self, piece: Piece) -> tuple[pa.Table, pd.Index]:
        """A piece's rows as they are stored, less any totals, and their origins."""
        stored = self._stored(piece)
        table = plain_table(stored, self.roles, self.optional)
        if self.totals == "drop":
            table = table.append_column(_PLACE, pa.array(piece.index))
        with self.origins.naming(piece.index):
            table = layout.without_totals(table, self.roles, self.totals)
        if self.totals != "drop":
            return table, piece.index
        return table.drop_columns(_PLACE), pd.Index(table[_PLACE].to_numpy())

    def no_rows(self) -> pa.Table:
        """A table with the columns that `table` gives."""
        return plain_table(self.stored.empty_table(), self.roles, self.optional)

    def _stored(self, piece: Piece) -> pa.Table:
        batches, start, rows = [], 0, piece.rows
        with (
            opening(piece.path, UnicodeError),
            parquet.ParquetFile(piece.path, pre_buffer=False, buffer_size=_BUFFER_BYTES) as file,
        ):
            names = [name for name in self.stored.names if name in file.schema_arrow.names]
            for batch in file.iter_batches(_BATCH_ROWS, piece.groups, names, use_threads=False):
                if start + len(batch) > rows.start:
                    batches.append(batch[max(rows.start - start, 0) : rows.stop - start])
                if (start := start + len(batch)) >= rows.stop:
                    break
            read = pa.Table.from_batches(batches)
            columns = [
                read[field.name].cast(field.type)
                if field.name in names
                else pa.repeat(pa.scalar(piece.constants.get(field.name), field.type), len(rows))
                for field in self.stored
            ]
        return pa.table(columns, schema=self.stored)


@dataclass(frozen=True)
class _File:
    path: Path
    name: str
    schema: pa.Schema
    group_rows: list[int]
    constants: dict[str, Any]

    def pieces(self, number: int, size: int) -> Iterator[Piece]:
        """Runs of row groups with at most `size` rows. A larger group is cut."""
        groups, rows, done = [], 0, 0
        following = [*self.group_rows[1:], size + 1]
        for group, (own, coming) in enumerate(zip(self.group_rows, following, strict=True)):
            groups.append(group)
            rows += own
            if rows + coming > size:
                for cut in _even_cuts(rows, size):
                    index = Origins.index(number, done + cut.start, len(cut))
                    yield Piece(self.path, groups, cut, index, self.constants)
                groups, rows, done = [], 0, done + rows


def _even_cuts(rows: int, size: int) -> list[range]:
    count = -(-rows // size)
    return [range(rows * i // count, rows * (i + 1) // count) for i in range(count)]


def _files(path: Path) -> Iterator[_File]:
    """The files with rows. Arrow passes over names that begin with a dot or an underscore."""
    root = path.absolute()
    if not root.exists():
        raise InputError(f"There is no file or folder at {str(path)!r}. Check the path.")
    for name in sorted(dataset.dataset(root, pa.schema([]), "parquet").files):
        file = Path(name)
        with opening(file, UnicodeError), parquet.ParquetFile(file) as opened:
            schema, facts = opened.schema_arrow, opened.metadata
        below = file.relative_to(root) if root.is_dir() else Path(file.name)
        group_rows = [facts.row_group(g).num_rows for g in range(facts.num_row_groups)]
        constants = {k: v for k, v in _hive_keys(below).items() if k not in schema.names}
        fields = [
            pa.field(f.name, f.type.value_type if pa.types.is_dictionary(f.type) else f.type)
            for f in schema
        ]
        if len(set(schema.names)) < len(schema):
            raise InputError(f"Two columns of {str(below)!r} have one name. Rename one.")
        if facts.num_rows:
            schema = pa.schema(fields + [pa.field(key, pa.string()) for key in constants])
            yield _File(file, repr(str(below)), schema, group_rows, constants)


def _hive_keys(below: Path) -> dict[str, Any]:
    """What folders such as day=2024-01-31 say, as text."""
    names = [part.partition("=")[0] for part in below.parent.parts if "=" in part]
    scheme = dataset.HivePartitioning(pa.schema([(name, pa.string()) for name in names]))
    return dict(dataset.get_partition_keys(scheme.parse(f"/{below.as_posix()}")))


def _one_schema(
    files: list[_File], wanted: Collection[str], optional: Collection[str]
) -> pa.Schema:
    """Every file's columns, in types wide enough for all. Only a named one must be in each."""
    schema = files[0].schema
    spelling: dict[str, str] = {}
    for file in files:
        try:
            names = layout.column_names(file.schema.names, wanted, optional)
            schema = pa.unify_schemas([schema, file.schema], promote_options="permissive")
        except InputError as error:
            raise InputError(f"In {file.name}: {error}") from None
        except pa.ArrowException as error:
            raise InputError(
                f"{file.name} does not match the files before it ({error}). Give a column one "
                "type in all of them."
            ) from None
        for name, saved in zip(names, file.schema.names, strict=True):
            if name in wanted and spelling.setdefault(name, saved) != saved:
                raise InputError(
                    f"{file.name} spells the column {spelling[name]!r} as {saved!r}. Use one."
                )
    return schema
