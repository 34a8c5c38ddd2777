"""What the models of a table share."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import ClassVar, NoReturn, Self, override

import numpy as np
from numpy.typing import NDArray

from rarecast.models.arrays import Ints
from rarecast.models.declared import Declared, refuse_edited
from rarecast.models.display import Card
from rarecast.models.errors import InputError
from rarecast.models.tables.clumps.model import REMNANTS
from rarecast.models.tables.data.table import Table

# Mean and sd of the normal prior on the log of each strength of shrinkage.
LEARNED = (1.0, 2.0)
_WIDEST = 10.0
MAX_LABELLED_CELLS = 50_000

type Prior = str | float | tuple[float, float]


class TableModel(Declared):
    """A model of a table's counts.

    A subclass needs only `declare`, with the cells' probabilities in the variable `var_name`.
    """

    job: ClassVar[str] = "tables"
    var_name = "p"
    # The numbers in the variable "prior", where `pymc_model` has one.
    prior_values: float | tuple[float, float] | None = None

    def __init__(self, table: Table) -> None:
        if not isinstance(table, Table):
            raise InputError(
                f"Expected a Table, not {type(table).__name__}. Build one with Table.from_frame."
            )
        self.table = table

    def with_priors(self, priors: Prior) -> Self:
        """The same model under another `prior`."""
        return self.on_table(self.table, prior=priors)

    def on_table(self, table: Table, **changes: object) -> Self:
        """The same model of another table, which may lack some of the keys."""
        refuse_edited(self, "A changed copy of the model", "Make the copy first, and then edit it.")
        return type(self)(table, **self.options(table) | changes)

    def options(self, table: Table) -> dict[str, object]:
        """The constructor's options, for a table with all or some of the keys."""
        return {}

    def coords(self) -> Mapping[str, Collection[object]]:
        """The labels of the parameters' dimensions."""
        return {}

    def alternative_priors(self) -> dict[str, Prior]:
        """The priors that a check of sensitivity tries, by name."""
        return {}

    def facts(self) -> dict[str, object]:
        """What sets this model apart, for its repr."""
        return {}

    @override
    def card(self) -> Card:
        title = f"{type(self).__name__} model of {self.table.sample_size:,} records"
        return Card(title, {**self.facts(), **self.table.card().facts})


class Undeclared(TableModel):
    """A user's own model, which is known only through its draws."""

    def __init__(self, table: Table, var_name: str) -> None:
        super().__init__(table)
        self.var_name = var_name

    @override
    def declare(self) -> NoReturn:
        raise InputError("This model is known only through its draws.")


class RateModel(TableModel):
    """A model under which the counts are Poisson, or Poisson numbers of clumps, given the rates."""

    def __init__(self, table: Table, prior: Prior, clumps: bool) -> None:
        super().__init__(table)
        if clumps not in (True, False):
            raise InputError(f"clumps must be True or False, not {clumps!r}.")
        self.prior, self.clumps = prior, bool(clumps)
        # How clumps are cut short. A fit keeps the values that it was made under.
        self.remnants = REMNANTS
        # The prior mean of the sum of the rates.
        self.expected_size = float(table.sample_size)

    @override
    def options(self, table: Table) -> dict[str, object]:
        return {"prior": self.prior, "clumps": self.clumps}

    @override
    def alternative_priors(self) -> dict[str, Prior]:
        mean, sd = log_normal_prior(self.prior)
        return {"less shrinkage": (mean - 2, sd), "more shrinkage": (mean + 2, sd)}

    @override
    def facts(self) -> dict[str, object]:
        return {"prior": self.prior, "clumps": "yes" if self.clumps else "no"}


def cell_labels(table: Table, codes: Ints, *others: str) -> NDArray[np.str_] | Ints:
    """Such as "sex=Male, age=30" for each cell, then `others`. Very many cells are numbered."""
    if len(codes) > MAX_LABELLED_CELLS:
        return np.arange(len(codes) + len(others))
    parts = (
        np.array([f"{key}={level}" for level in levels], dtype=object)[column]
        for (key, levels), column in zip(table.levels.items(), codes.T, strict=True)
    )
    return np.array([*map(", ".join, zip(*parts, strict=True)), *others])


def log_normal_prior(prior: object) -> tuple[float, float]:
    """The mean and sd that `prior` gives the log of each strength of shrinkage."""
    if isinstance(prior, str) and prior == "learned":
        return LEARNED
    if isinstance(prior, tuple | list) and [isinstance(x, Real) for x in prior] == [True, True]:
        mean, sd = map(float, prior)
        if abs(mean) <= _WIDEST and 0 < sd <= _WIDEST:
            return mean, sd
    raise InputError(
        f"The prior must be 'learned', or the mean and sd of the log shrinkage, each at most "
        f"{_WIDEST:g} in size, not {prior!r}. A flattening constant needs Dirichlet or LogLinear."
    )
