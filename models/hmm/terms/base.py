"""What a term of the linear predictor provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.frames import numbers
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.maths import Namespace, Parameters, Tensor
from rarecast.models.hmm.priors import Prior


@dataclass(frozen=True, kw_only=True)
class Term(ABC):
    """Columns that are read from the data, times coefficients that are made from parameters.

    A term shifts the linked mean, in each state by its own amount if it is `switching`, or else the
    log odds of each move. The specification adds that axis to the term's parameters, so the term
    itself is written once for all three uses.
    """

    switching: bool = False

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns of the data that it reads, other than the value."""
        return ()

    @property
    @abstractmethod
    def coords(self) -> dict[str, list[str]]:
        """The labels along the dims of its parameters. The first dim runs over its columns."""

    @abstractmethod
    def columns(self, sequences: Sequences) -> Floats:
        """(rows, columns)."""

    @abstractmethod
    def priors(self, spread: float) -> dict[str, Prior]:
        """Its parameters. `spread` is the size of a large effect."""

    def coefficients(self, xp: Namespace, parameters: Parameters) -> Tensor:
        """(..., columns, uses), from parameters whose last axis runs over the states or moves.

        By default the term has one parameter, which is its coefficients.
        """
        (only,) = parameters.values()
        return only

    @property
    def width(self) -> int:
        """The number of its columns."""
        return len(next(iter(self.coords.values())))

    def __str__(self) -> str:
        return ", ".join(next(iter(self.coords.values())))


@dataclass(frozen=True, kw_only=True)
class FormulaTerm(Term):
    """A term that a formula calls by `name`, on one column and any numbers: `smooth(age, 8)`.

    `low` and `high` are the least and greatest values of that column in the fitted rows.
    """

    name: ClassVar[str]

    column: str
    arguments: tuple[float, ...]
    low: float
    high: float

    @classmethod
    def of(cls, sequences: Sequences, column: str, *arguments: float) -> Self:
        """The term, placed on these rows."""
        x = measure(sequences, column)
        low, high = float(np.nanmin(x)), float(np.nanmax(x))
        return cls(column=column, arguments=arguments, low=low, high=high)

    @property
    def inputs(self) -> tuple[str, ...]:
        """Its one column."""
        return (self.column,)

    def scaled(self, sequences: Sequences) -> Floats:
        """The column, from 0 at `low` to 1 at `high`. A row that has none is put in the middle."""
        x = (measure(sequences, self.column) - self.low) / (self.high - self.low)
        return np.nan_to_num(x, nan=0.5)

    def __str__(self) -> str:
        return f"{self.name}({self.column})"


def measure(sequences: Sequences, name: str) -> Floats:
    """A column as numbers, NaN on rows added as zeros. The time column's dates count in days."""
    if name != sequences.columns.time:
        return numbers(sequences.covariate(name).to_frame(name), name)
    times = sequences.clock.read(sequences.frame, name)
    if times.dtype.kind != "M":
        return np.asarray(times, float)
    return np.asarray(times.dt.tz_localize(None).to_numpy("M8[us]").astype(float) / 86_400e6)
