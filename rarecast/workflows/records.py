"""The records of `rare` and `score`: a file that is read whole, or pieces of Parquet."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from rarecast.decisions.cells.partitioned import scorer
from rarecast.decisions.cells.rare import RareCells
from rarecast.inference.progress import log
from rarecast.io.columns import convert
from rarecast.io.options import Role
from rarecast.models.partitions import Streamed
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.data.tally import count_partitions
from rarecast.workflows.export import table_name, write_frames
from rarecast.workflows.inputs import Known, Reader, is_in_pieces, open_pieces
from rarecast.workflows.options import Files
from rarecast.workflows.outcome import ROWS_SHOWN

if TYPE_CHECKING:
    from rarecast.scale.pieces import Stored


@dataclass(frozen=True)
class Scored:
    """How many records were scored, how many are rare, and the few that rank first."""

    rows: int
    rare_rows: int
    leading: pd.DataFrame


class Records:
    """A command's input, read as a fit's `saved` settings say. `name` is that of its output."""

    def __init__(self, files: Files, roles: Mapping[str, Role], saved: Mapping[str, Any]) -> None:
        self._file, self._source = files.file, None
        self.reader = Reader.of(roles, files, saved)
        if is_in_pieces(files):
            self._source, self._pieces, self.reader = open_pieces(files, self.reader)
        self.name = table_name("records", files, self._source is not None)

    def count(self, keys: list[str], **how: Any) -> Table:
        """Count the records, which settles the `reader`. `how` is for `Table.from_frame`."""
        if self._source is None:
            reading = self.reader.read(self._file, how["levels"])
            self.reader = self.reader.settled(reading)
            return Table.from_frame(reading.frame, keys, **how)
        roles = self.reader.roles
        numeric = {name: role for name, role in roles.items() if role == "numbers"}

        def tidy(cells: pd.DataFrame) -> pd.DataFrame:
            """Labels are tidied once they are counted, so that all spellings are compared."""
            stored = pa.Table.from_pandas(cells, preserve_index=False)
            labels = {name: role for name, role in roles.items() if name not in numeric}
            reading = convert(stored, labels, self.reader.options, known=how["levels"])
            self.reader = self.reader.settled(reading)
            return reading.frame

        log.info("Counting")
        stored = self._pieces.map(self._source.named_only().table)
        frames = stored.map(partial(_as_stored, replace(self.reader, roles=numeric, others="drop")))
        return count_partitions(frames, self.reader.origins, keys, tidy=tidy, **how)

    def write(self, cells: RareCells, staging: Path, *, fitted: bool) -> Scored:
        """Score the records, in the order of the input. They may be those that were `fitted`."""
        log.info("Scoring")
        table, origins = cells.fit.table, self.reader.origins
        rank = "match_risk" if cells.population_size > table.sample_size else "surprise"
        known = {key: [x for x in xs if isinstance(x, str)] for key, xs in table.levels.items()}
        read = partial(_read, self.reader, known)
        if self._source is None:
            frames = Streamed.of([None if fitted else read(self._file)])
            made = frames.map(partial(_scored, cells.records, rank))
        else:
            score = scorer(cells, origins, fitted=fitted)
            made = self._pieces.map(self._source.table).map(read).map(partial(_scored, score, rank))
        parts = write_frames(made, staging, self.name)
        leading = pd.concat([one.leading for one in parts]).nlargest(ROWS_SHOWN, rank)
        leading.insert(0, "row", leading.index.map(origins.name))
        return Scored(sum(p.rows for p in parts), sum(p.rare_rows for p in parts), leading)


def _read(reader: Reader, known: Known, part: "Path | Stored") -> pd.DataFrame:
    return reader.read(part, known).frame


def _as_stored(numbers: Reader, part: "Stored") -> pd.DataFrame:
    """Columns with no role keep their Arrow types, since pandas would round long integers."""
    frame = part[0].to_pandas(types_mapper=pd.ArrowDtype).set_axis(part[1])
    return frame.assign(**numbers.read(part).frame) if numbers.roles else frame


def _scored(
    score: Callable[[Any], pd.DataFrame], rank: str, frame: pd.DataFrame | None
) -> tuple[pd.DataFrame, Scored]:
    records = score(frame)
    leading = records[[rank, "reason"]].nlargest(ROWS_SHOWN, rank)
    return records, Scored(len(records), int(records["is_rare"].sum()), leading)
