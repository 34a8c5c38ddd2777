"""The records of `rare` and `score`: a file that is read whole, or pieces of Parquet."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from rarecast.decisions.cells.rare import RareCells
from rarecast.decisions.cells.records import portable, score_rows
from rarecast.inference.progress import log
from rarecast.io.columns import convert
from rarecast.io.options import Role
from rarecast.models.partitions import Streamed
from rarecast.models.tables.data.table import Table, tabulate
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
        return tabulate(frames, self.reader.origins, keys, tidy=tidy, **how)

    def write(self, cells: RareCells, staging: Path, *, fitted: bool) -> Scored:
        """Score the records, in the order of the input. They may be those that were `fitted`."""
        log.info("Scoring")
        table, origins = cells.fit.table, self.reader.origins
        rank = "match_risk" if cells.population_size > table.sample_size else "surprise"
        known = {key: [x for x in xs if isinstance(x, str)] for key, xs in table.levels.items()}
        read = partial(_read, self.reader, known)
        if self._source is None:
            frames = Streamed.of([table.frame if fitted else read(self._file)])
        else:
            frames = self._pieces.map(self._source.table).map(read)
        tested = cells if frames.is_local else portable(cells)
        score = partial(score_rows, tested, origins=origins, fitted=fitted)
        parts = write_frames(frames.map(score).map(partial(_noted, rank)), staging, self.name)
        leading = pd.concat([one.leading for one in parts]).nlargest(ROWS_SHOWN, rank)
        leading.insert(0, "row", leading.index.map(origins.name))
        return Scored(sum(p.rows for p in parts), sum(p.rare_rows for p in parts), leading)


def _read(reader: Reader, known: Known, part: "Path | Stored") -> pd.DataFrame:
    return reader.read(part, known).frame


def _as_stored(numbers: Reader, part: "Stored") -> pd.DataFrame:
    """Columns with no role keep their Arrow types, since pandas would round long integers."""
    frame = part[0].to_pandas(types_mapper=pd.ArrowDtype).set_axis(part[1])
    return frame.assign(**numbers.read(part).frame) if numbers.roles else frame


def _noted(rank: str, records: pd.DataFrame) -> tuple[pd.DataFrame, Scored]:
    leading = records[[rank, "reason"]].nlargest(ROWS_SHOWN, rank)
    return records, Scored(len(records), int(records["is_rare"].sum()), leading)
