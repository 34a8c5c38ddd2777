"""The part that each column of a frame plays."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from rarecast.models.errors import InputError, choose

_COUNTS = ("count", "row_count")  # the second is for input that has a column of the first name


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
        if not self.value:  # the rows are counted
            if self.aggregate not in (None, "count"):
                raise InputError(f"aggregate={self.aggregate!r} needs a value column. Name one.")
            vars(self).update(value=_COUNTS[:1], aggregate="count")
        choose("choice for absent", self.absent, ["missing", "zero"])
        if self.aggregate is not None:
            choose("aggregate", self.aggregate, ["sum", "count", "mean"])
        if self.known_at is not None and self.known_state is None:
            raise InputError("known_at dates the verdicts in known_state. Name that column too.")
        if self.time is None and (self.reshapes or self.every or self.known_at):
            raise InputError("every, aggregate, absent and known_at need a time column. Name one.")
        if self.by_row and self.reshapes:
            raise InputError(
                "every='row' makes each row a step, so it needs a value column, and has no use "
                "for aggregate or absent='zero'."
            )
        named = [*self.entity, self.time, *self.observed, self.trials, self.known_state]
        for name in named:
            if name is not None and named.count(name) > 1:
                raise InputError(f"Column {name!r} is named for two parts. Give each its own.")

    @property
    def reshapes(self) -> bool:
        """Whether rows are merged or added, so that they are no longer the user's own."""
        return self.aggregate is not None or self.absent == "zero"

    @property
    def by_row(self) -> bool:
        """Whether each row is a step of its own, as a transaction is."""
        return str(self.every).strip().lower().endswith("row")

    @property
    def counts_rows(self) -> bool:
        """Whether the value is the number of rows in a step, and so is no column of the input."""
        return self.aggregate == "count" and len(self.value) == 1 and self.value[0] in _COUNTS

    @property
    def observed(self) -> tuple[str, ...]:
        """The value columns that the input must have."""
        return () if self.counts_rows else self.value

    def among(self, present: Collection[str], *, fitted: bool) -> Self:
        """For input with these columns. New rows for a `fitted` model need not have verdicts."""
        columns = self
        if self.counts_rows and self.value[0] in present:
            if not (free := [name for name in _COUNTS if name not in present]):
                raise InputError("The rows' count needs the name 'row_count'. Rename that column.")
            columns = replace(self, value=(free[0],))
        if fitted and self.known_state not in present:
            columns = replace(columns, known_state=None, known_at=None)
        return columns
