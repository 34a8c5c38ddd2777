"""The part that each column of a frame plays."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

from rarecast.models.errors import InputError, choose

COUNT = "count"


@dataclass(frozen=True)
class Columns:
    """The arguments of `Sequences.from_frame`, kept so that new rows are read the same way."""

    entity: tuple[str, ...] = ()
    time: str | None = None
    value: tuple[str, ...] = ()
    every: str | float | None = None
    aggregate: str | None = None
    absent: str = "missing"
    trials: str | None = None
    exposure: str | None = None
    known_state: str | None = None
    known_at: str | None = None

    def __post_init__(self) -> None:
        choose("choice for absent", self.absent, ["missing", "zero"])
        if self.aggregate is not None:
            choose("aggregate", self.aggregate, ["sum", "count", "mean"])
        if self.known_at is not None and self.known_state is None:
            raise InputError("known_at dates the verdicts in known_state. Name that column too.")
        if self.time is None and (self.reshapes or self.every or self.known_at):
            raise InputError("every, aggregate, absent and known_at need a time column. Name one.")
        named = [*self.entity, self.time, *self.value, self.trials, self.known_state]
        for name in named:
            if name is not None and named.count(name) > 1:
                raise InputError(f"Column {name!r} is named for two parts. Give each its own.")

    @property
    def reshapes(self) -> bool:
        """Whether rows are merged or added, so that they are no longer the user's own."""
        return self.aggregate is not None or self.absent == "zero"

    @property
    def counts_rows(self) -> bool:
        """Whether the value is the number of rows in a step, and so is no column of the input."""
        return self.aggregate == "count" and self.value == (COUNT,)

    @property
    def observed(self) -> tuple[str, ...]:
        """The value columns that the input must have."""
        return () if self.counts_rows else self.value

    def for_new_rows(self, present: Collection[str]) -> Self:
        """For rows to be scored, which have these columns. They need not have verdicts."""
        if self.known_state in present:
            return self
        return replace(self, known_state=None, known_at=None)

    @classmethod
    def of(cls, value: tuple[str, ...], aggregate: str | None, **others: Any) -> Self:
        """From a user's options, in which no value means that the rows are counted."""
        if not value and aggregate not in (None, "count"):
            raise InputError(f"aggregate={aggregate!r} needs a value column. Name one.")
        return cls(value=value or (COUNT,), aggregate=aggregate if value else "count", **others)
