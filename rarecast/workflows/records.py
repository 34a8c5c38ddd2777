"""The records of `rare` and `score`: a file that is read whole, or pieces of Parquet."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd
import pyarrow as pa

from rarecast.decisions.cells.exposure import Exposure
from rarecast.decisions.cells.rare import RareCells
from rarecast.decisions.cells.records import portable, score_rows
from rarecast.inference.progress import log
from rarecast.inference.tables.fit import TableFit
from rarecast.io.columns import Reading, convert
from rarecast.io.options import Known, Role
from rarecast.models.arrays import Json
from rarecast.models.errors import InputError, choose
from rarecast.models.partitions import Partitions
from rarecast.models.tables.data.table import Table, tabulate
from rarecast.workflows.export import table_name, write_frames
from rarecast.workflows.inputs import Reader, in_role, is_in_pieces, open_pieces
from rarecast.workflows.options import Files
from rarecast.workflows.outcome import ROWS_SHOWN
from rarecast.workflows.rare_options import RareOptions

if TYPE_CHECKING:
    from rarecast.scale.pieces import Stored

# For some keys, the values that mean missing.
type Codes = Mapping[str, list[str]]


@dataclass(frozen=True)
class Scored:
    """How many records were scored, how many are rare, and the few that rank first."""

    rows: int
    rare_rows: int
    leading: pd.DataFrame


class Records:
    """A command's input, read as a fit's `saved` settings say.

    `name` is that of its output. `reading` holds a file that was counted whole.
    """

    reading: Reading

    def __init__(
        self, files: Files, roles: Mapping[str, Role], saved: Json, whole: bool = False
    ) -> None:
        self._file, self._source = files.file, None
        self._codes: Codes = saved.get("missing_codes", {})
        self.reader = Reader.of(roles, files, saved)
        if is_in_pieces(files, whole=whole):
            self._source, self._pieces, self.reader = open_pieces(files, self.reader)
        self.name = table_name("records", files, self._source is not None)

    @classmethod
    def to_fit(cls, files: Files, options: RareOptions, *, whole: bool = False) -> Self:
        """The records that a table will be counted from."""
        levels, bins, codes = options.levels or {}, options.bin or {}, options.missing_code or {}
        ordinal, others = options.ordinal or (), [options.household, *(options.sensitive or ())]
        for name in (*ordinal, *levels, *bins, *codes):
            choose("key", name, options.keys)
        roles = (
            in_role("labels", *options.keys, *others)
            | in_role("ranked", *(key for key in ordinal if key not in levels))
            | _binned(bins, codes)
            | in_role("numbers", options.count, options.weight)
        )
        records = cls(files, roles, {"missing_codes": codes}, whole or any(others))
        if any(others) and records._source is not None:
            raise InputError("--household and --sensitive need one file, and no --scheduler.")
        return records

    @classmethod
    def to_score(cls, files: Files, fit: TableFit) -> Self:
        """New records, to be read as those of a fit were."""
        table = fit.table
        binned = [key.name for key in table.key_list if key.edges]
        roles = in_role("labels", *table.keys) | in_role("ranked", *table.ordinal)
        roles |= _binned(binned, fit.settings.get("missing_codes", {}))
        return cls(files, roles, fit.settings)

    def settings(self) -> Json:
        """What a fit saves, so that `score` reads its file in the same way."""
        return self.reader.settings() | ({"missing_codes": self._codes} if self._codes else {})

    def count(self, options: RareOptions) -> Table:
        """Count the records, which settles the `reader`."""
        keys, levels = list(options.keys), options.levels or {}
        how = {name: getattr(options, name) for name in ("ordinal", "count", "weight")}
        how |= {"levels": levels, "bins": options.bin}
        if self._source is None:
            self.reading = self.reader.read(self._file, levels)
            self.reader = self.reader.settled(self.reading)
            table = Table.from_frame(_uncoded(self._codes, self.reading.frame), keys, **how)
            Exposure.of(table, options.household, options.sensitive)
            return table
        roles = self.reader.roles
        numeric = {name: role for name, role in roles.items() if role == "numbers"}

        def tidy(cells: pd.DataFrame) -> pd.DataFrame:
            """Labels are tidied once they are counted, so that all spellings are compared."""
            stored = pa.Table.from_pandas(cells, preserve_index=False)
            labels = {name: role for name, role in roles.items() if name not in numeric}
            reading = convert(stored, labels, self.reader.options, known=levels)
            self.reader = self.reader.settled(reading)
            return _uncoded(self._codes, reading.frame)

        log.info("Counting")
        stored = self._pieces.map(self._source.named_only().table)
        frames = stored.map(partial(_as_stored, replace(self.reader, roles=numeric, others="drop")))
        frames = frames.map(partial(_uncoded, self._codes))
        return tabulate(frames, self.reader.origins, keys, tidy=tidy, **how)

    def write(self, cells: RareCells, staging: Path, *, fitted: bool) -> Scored:
        """Score the records, in the order of the input. They may be those that were `fitted`."""
        log.info("Scoring")
        table, origins = cells.fit.table, self.reader.origins
        rank = "match_risk" if cells.population.is_sampled else "surprise"
        known = {key: [x for x in xs if isinstance(x, str)] for key, xs in table.levels.items()}
        read = partial(_read, self.reader, known)
        if self._source is None:
            frames = Partitions.of([self.reading.frame if fitted else read(self._file)])
        else:
            frames = self._pieces.map(self._source.table).map(read)
        tested = cells if frames.is_local else portable(cells)
        score = partial(score_rows, tested, origins=origins, fitted=fitted)
        scored = frames.map(partial(_scored, score, self._codes, rank))
        parts = write_frames(scored, staging, self.name)
        leading = pd.concat([one.leading for one in parts]).nlargest(ROWS_SHOWN, rank)
        leading.insert(0, "row", leading.index.map(origins.name))
        return Scored(sum(p.rows for p in parts), sum(p.rare_rows for p in parts), leading)


def _read(reader: Reader, known: Known, part: "Path | Stored") -> pd.DataFrame:
    return reader.read(part, known).frame


def _as_stored(numbers: Reader, part: "Stored") -> pd.DataFrame:
    """Columns with no role keep their Arrow types, since pandas would round long integers."""
    frame = part[0].to_pandas(types_mapper=pd.ArrowDtype).set_axis(part[1])
    return frame.assign(**numbers.read(part).frame) if numbers.roles else frame


def _binned(keys: Iterable[str], codes: Codes) -> dict[str, Role]:
    """Binned keys hold numbers, but a missing code may be a word."""
    return {key: "ranked" if key in codes else "numbers" for key in keys}


def _uncoded(codes: Codes, frame: pd.DataFrame) -> pd.DataFrame:
    """The rows with their missing codes made missing."""
    uncoded = frame.copy(deep=False)
    for name, own in codes.items():
        amounts = pd.to_numeric(pd.Series(own), errors="coerce").dropna()
        values = pd.Series(frame[name].dropna().unique())
        texts = values.astype(str).astype(object)
        is_code = texts.isin(own) | pd.to_numeric(texts, errors="coerce").isin(amounts)
        uncoded[name] = frame[name].mask(frame[name].isin(values[is_code]))
    return uncoded


def _scored(
    score: Callable[[pd.DataFrame], pd.DataFrame], codes: Codes, rank: str, frame: pd.DataFrame
) -> tuple[pd.DataFrame, Scored]:
    records = score(_uncoded(codes, frame))
    for name in codes:  # the output keeps the codes, under whatever name the column now has
        records[records.columns[frame.columns.get_loc(name)]] = frame[name]
    leading = records[[rank, "reason"]].nlargest(ROWS_SHOWN, rank)
    return records, Scored(len(records), int(records["is_rare"].sum()), leading)
