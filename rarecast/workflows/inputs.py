"""A command's input as partitions: one for a file that is read whole, or many pieces of Parquet."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from rarecast.inference.progress import NOTICE, log
from rarecast.io.columns import Reading, convert
from rarecast.io.distinct import spelt_missing
from rarecast.io.files import read_file
from rarecast.io.labels import spell
from rarecast.io.options import Known, Options, Others, Role
from rarecast.io.sources import PARQUET_SUFFIXES, opening
from rarecast.models.arrays import Json
from rarecast.models.errors import InputError
from rarecast.models.partitions import OnDask, Origins, Partitions
from rarecast.workflows.options import Files, ReadingOptions

if TYPE_CHECKING:
    from rarecast.scale.pieces import Piece, Source, Stored

MOST_ROWS_AT_ONCE = 5_000_000


def in_role(role: Role, *names: str | None) -> dict[str, Role]:
    """One role for each of the columns that were named."""
    return {name: role for name in names if name is not None}


@dataclass(frozen=True)
class Reader:
    """Gives the columns of a partition their types. The `optional` ones may be absent.

    In the columns of `verdicts`, NA and its like mean no verdict, unless they are among `states`.
    """

    roles: Mapping[str, Role]
    options: Options
    optional: Collection[str] = ()
    others: Others = "keep"
    verdicts: Sequence[str | None] = ()
    states: Sequence[str] = ()
    origins: Origins = Origins()  # noqa: RUF009

    @classmethod
    def of(
        cls, roles: Mapping[str, Role], given: ReadingOptions, saved: Mapping[str, Json]
    ) -> "Reader":
        """What the `given` options leave open is done as a fit's `saved` settings did it."""
        earlier = saved.get("reading", {})
        options = {
            one.name: getattr(given, one.name, None) or earlier.get("options", {}).get(one.name)
            for one in fields(Options)
        }
        settled = earlier.get("roles", {})
        completed = {
            name: settled.get(name, role) if role in ("either", "ranked") else role
            for name, role in roles.items()
        }
        return cls(completed, Options(**options))

    def read(self, part: "Path | Stored", known: Known = None) -> Reading:
        """A whole file, or stored rows. Labels are held to the spelling of the `known` ones."""
        how = self.roles, self.options
        if isinstance(part, Path):
            log.info("Reading %s", part.name)
            reading = read_file(part, *how, optional=self.optional, known=known, others=self.others)
            return replace(reading, frame=self.blanked(reading.frame))
        table, origins = part
        with self.origins.naming(origins):
            reading = convert(table, *how, known=known, others=self.others)
        return replace(reading, frame=self.blanked(reading.frame).set_axis(origins))

    def blanked(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Typed rows, with each verdict that says there is none made missing."""
        for name in frame.columns.intersection(list(self.verdicts)):
            texts = spell(pa.array(frame[name].astype("string"), pa.string())).fill_null("")
            unknown = spelt_missing(texts) & ~frame[name].isin(self.states)
            frame = frame.assign(**{name: frame[name].mask(unknown)})
        return frame

    def settled(self, reading: Reading) -> "Reader":
        """The reader that does what one reading found the need for, on any other rows."""
        return replace(self, roles={**self.roles, **reading.roles}, options=reading.options)

    def settings(self) -> Json:
        """What a fit saves, so that `score` reads its file in the same way."""
        return {"reading": {"roles": self.roles, "options": asdict(self.options)}}


def is_in_pieces(files: Files, *, whole: bool = False, pieces: bool = False) -> bool:
    """Whether to read in pieces. For one Parquet file, `whole` and then `pieces` settle it."""
    path = files.file
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    if files.scheduler is not None and path.is_file() and not is_parquet:
        raise InputError(f"--scheduler needs Parquet, which {path.name!r} is not. Convert it.")
    if path.is_dir() or files.scheduler is not None:
        return True
    if not is_parquet or whole:
        return False
    from pyarrow import parquet

    with opening(path, UnicodeError), path.open("rb") as file:
        return pieces or parquet.read_metadata(file).num_rows > MOST_ROWS_AT_ONCE


def open_pieces(files: Files, reader: Reader) -> "tuple[Source, Partitions[Piece], Reader]":
    """The source of input in pieces, its pieces, and the reader of what `source.table` gives."""
    from rarecast.scale.pieces import Source

    if files.out.resolve().is_relative_to(files.file.resolve()):
        raise InputError("--out lies inside the input, where the next run would read it. Move it.")
    how = reader.roles, reader.optional, reader.options.totals
    source, pieces = Source.open(files.file, *how, named_only=reader.others == "drop")
    convert(source.no_rows(), reader.roles, reader.options)  # refuses a column of lists
    rows = sum(len(piece.rows) for piece in pieces)
    log.log(NOTICE, "Reading %s: %s rows, a piece at a time.", files.file.name, f"{rows:,}")
    kind = Partitions if files.scheduler is None else OnDask
    return source, kind.of(pieces), replace(reader, origins=source.origins)
