"""What a store was told on its first run. The fields' names are keys of the saved format."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Literal
from unicodedata import normalize

from rarecast.inference.formats.sequences_v2 import read_clock
from rarecast.models.arrays import Json
from rarecast.models.hmm.data.clock import Clock

_TYPED = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u201e\u2010\u2013\u2014", "'''\"\"\"---")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How rows are read, told apart, kept and decided on. Lengths of time are in periods.

    Attributes
    ----------
    cells
        The columns that are stored beside the entity and the time, each "number" or "label".
    identity
        What makes two of an entity's rows the same row: their "step", their "time", their time
        and "id" (the column `id_column`), or their time and whole "content".
    period
        The saved clock of the periods. It is the fit's, unless every row is a step.
    zone
        The name of the times' zone, or their offset from UTC in minutes, or None.
    types
        The label columns that held numbers or dates in the history, and are given back as such.
    outputs
        The names of what the filter gives for each row, the states' probabilities first.
    events
        The positions of the states that call for acting.
    reading, options
        How files are read, and the options of `detect` with which to fit again.
    """

    entity: list[str]
    time: str
    values: list[str]
    trials: str | None
    exposure: str | None
    covariates: list[str]
    known_state: str | None
    truth: str | None
    keep: list[str]
    cells: dict[str, Literal["number", "label"]]
    aggregate: str | None
    absent: str
    every_row: bool
    zone: str | int | None
    states: list[str]
    costs: Json | None
    capacity: int | None
    reading: Json
    options: Json
    # The first run fills these in once it has screened the history and fitted it.
    identity: Literal["step", "time", "id", "content"] = "step"
    id_column: str | None = None
    period: Json = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    horizon: int = 0
    max_gap: int = 0
    case_gap: int = 0
    retention: int = 0
    outputs: list[str] = field(default_factory=list)
    events: list[int] = field(default_factory=list)

    def to_json(self) -> str:
        """The settings as the store holds them."""
        return json.dumps(asdict(self), default=lambda number: number.item())

    @cached_property
    def clock(self) -> Clock:
        """The clock of the periods."""
        return read_clock(self.period)

    @property
    def dated(self) -> bool:
        """Whether times are dates, and not numbers."""
        return self.clock.kind != "number"

    @property
    def counts_rows(self) -> bool:
        """Whether the value is the number of rows in a step, and so is no column of the input."""
        return not self.options["value"]

    def key(self, name: str) -> str:
        """What an entity is looked up by. Spelling counts only if the user asked to keep it."""
        return name if self.reading["options"].get("letter_case") == "keep" else folded(name)


def folded(text: str) -> str:
    """Text without regard to letter case, width or typesetting."""
    return text.lower() if text.isascii() else normalize("NFKC", text).translate(_TYPED).casefold()
