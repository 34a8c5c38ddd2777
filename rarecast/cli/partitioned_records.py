"""The records of `rare` and `score`, counted and scored a piece at a time."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rarecast.cli.arguments import Rare, Score
from rarecast.cli.inputs import as_saved
from rarecast.cli.outcome import ROWS_SHOWN
from rarecast.cli.partitioned import open_pieces, output_name, parts_for
from rarecast.cli.records import Scored, labels_of
from rarecast.decisions.cells.partitioned import scorer
from rarecast.inference.formats.parts import part_paths, replacing_parts, unify, write_part
from rarecast.inference.progress import log
from rarecast.io.columns import Reading, convert
from rarecast.io.options import Options, Role
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.data.tally import count_partitions
from rarecast.scale.pieces import Piece, Source


class RecordsInPieces:
    """Does for input in pieces what `Records` does for a file that is read whole."""

    def __init__(self, request: Rare | Score) -> None:
        self._request, self.name = request, output_name(request, "records")

    def open(
        self, roles: Mapping[str, Role], saved: Mapping[str, Any], table: Table | None
    ) -> None:
        """Find the pieces of new records."""
        roles, options = as_saved(roles, self._request, saved)
        source, self._pieces = open_pieces(self._request, roles, totals=options.totals)
        convert(source.no_rows(), roles, options)  # refuses a key of lists
        self._reader = _Reader(source, roles, options)

    def count(
        self, roles: Mapping[str, Role], keys: list[str], **how: Any
    ) -> tuple[Table, Reading]:
        """Count the records. Labels are tidied only then, so all their spellings are compared."""
        self.open(roles, {}, None)
        whole, readings = self._reader, []
        numeric = {name: role for name, role in roles.items() if role == "numbers"}
        raw = replace(whole, source=whole.source.named_only(), roles=numeric)
        labelled = {name: role for name, role in roles.items() if name not in numeric}

        def tidy(cells: pd.DataFrame) -> pd.DataFrame:
            stored = pa.Table.from_pandas(cells, preserve_index=False)
            readings.append(convert(stored, labelled, whole.options, known=how["levels"]))
            return readings[0].frame

        log.info("Counting")
        frames = self._pieces.map(raw.as_stored)
        table = count_partitions(frames, whole.source.origins, keys, tidy=tidy, **how)
        reading = replace(readings[0], roles=numeric | readings[0].roles)
        self._reader = replace(whole, roles=reading.roles, options=reading.options)
        return table, reading

    def write(self, cells: Any, path: Path) -> Scored:
        """Score the records into a part for each piece, in the order of the input."""
        log.info("Scoring")
        reader = replace(self._reader, known=labels_of(cells.fit.table))
        origins = reader.source.origins
        score = scorer(cells, origins, fitted=isinstance(self._request, Rare))
        with parts_for(path) as parts, replacing_parts(parts) as folder:
            paths = part_paths(folder, len(self._pieces))
            work = partial(_write_piece, reader, score, Scored.rank(cells))
            schemas, scored = zip(*self._pieces.map(work, paths), strict=True)
            unify(type(self._pieces), list(zip(paths, schemas, strict=True)))
        leading = pd.concat([one.leading for one in scored])
        leading = leading.nlargest(ROWS_SHOWN, Scored.rank(cells))
        return Scored(
            sum(one.rows for one in scored),
            sum(one.rare_rows for one in scored),
            leading.assign(row=leading.index.map(origins.name)),
        )


@dataclass(frozen=True)
class _Reader:
    source: Source
    roles: Mapping[str, Role]
    options: Options
    known: Mapping[str, Iterable[str]] | None = None

    def frame(self, piece: Piece) -> pd.DataFrame:
        table, origins = self.source.table(piece)
        with self.source.origins.naming(origins):
            reading = convert(table, self.roles, self.options, known=self.known)
        return reading.frame.set_axis(origins)

    def as_stored(self, piece: Piece) -> pd.DataFrame:
        """Columns with no role keep their Arrow types, since pandas would round long integers."""
        table, origins = self.source.table(piece)
        frame = table.to_pandas(types_mapper=pd.ArrowDtype)
        with self.source.origins.naming(origins):
            typed = convert(table, self.roles, self.options, others="drop").frame
        return frame.assign(**typed).set_axis(origins)


def _write_piece(
    reader: _Reader,
    score: Callable[[pd.DataFrame], pd.DataFrame],
    rank: str,
    piece: Piece,
    path: Path,
) -> tuple[pa.Schema, Scored]:
    records = score(reader.frame(piece))
    return write_part(records, path), Scored.of(records, rank)
