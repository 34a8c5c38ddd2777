"""The records of `rare` and `score`, from a file that is read whole."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from rarecast.cli.arguments import Rare, Score
from rarecast.cli.export import write_table
from rarecast.cli.inputs import read_input
from rarecast.cli.outcome import ROWS_SHOWN
from rarecast.io.columns import Reading
from rarecast.io.options import Role
from rarecast.models.tables.data.table import Table


@dataclass(frozen=True)
class Scored:
    """How many records were scored, how many are rare, and the few that rank first."""

    rows: int
    rare_rows: int
    leading: pd.DataFrame

    @classmethod
    def of(cls, records: pd.DataFrame, rank: str) -> Self:
        """From the scored records."""
        leading = records[[rank, "reason"]].nlargest(ROWS_SHOWN, rank)
        leading.insert(0, "row", leading.index + 1)
        return cls(len(records), int(records["is_rare"].sum()), leading)

    @staticmethod
    def rank(cells: Any) -> str:
        """The column that ranks: risk in a sample, and surprise in a whole population."""
        return "match_risk" if cells.population_size > cells.fit.table.sample_size else "surprise"


class Records:
    """A command's input. `count` or `open` reads it, and `write` scores it."""

    def __init__(self, request: Rare | Score) -> None:
        self._request, self.name = request, f"records.{request.format or 'csv'}"
        self._new: pd.DataFrame | None = None

    def open(self, roles: Mapping[str, Role], saved: Mapping[str, Any], table: Table) -> None:
        """Read new records as those of a fitted table were read."""
        request = self._request
        reading = read_input(request.file, roles, request, saved=saved, known=labels_of(table))
        self._new = reading.frame

    def count(
        self, roles: Mapping[str, Role], keys: list[str], **how: Any
    ) -> tuple[Table, Reading]:
        """Read the records and count them. `how` is for `Table.from_frame`."""
        reading = read_input(self._request.file, roles, self._request, known=how["levels"])
        return Table.from_frame(reading.frame, keys, **how), reading

    def write(self, cells: Any, path: Path) -> Scored:
        """Score the records into a file."""
        records = cells.records(self._new)
        write_table(path, records)
        return Scored.of(records, Scored.rank(cells))


def labels_of(table: Table) -> dict[str, list[str]]:
    """Each key's levels that are text, whose spelling new records are held to."""
    return {key: [x for x in levels if isinstance(x, str)] for key, levels in table.levels.items()}
