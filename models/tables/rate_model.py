"""What `LogLinear`, `Network` and `Stack` share: each gives every cell a rate."""

from abc import abstractmethod
from numbers import Real
from typing import Any, ClassVar, Self, override

from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.tables.data.table import Table

# Mean and sd of the normal prior on the log of each strength of shrinkage.
LEARNED = (1.0, 2.0)
_WIDEST = 10.0

type Prior = str | float | tuple[float, float]


class RateModel(Displayed):
    """A model under which the counts are Poisson, or Poisson numbers of clumps, given the rates."""

    job: ClassVar[str] = "tables"

    def __init__(self, table: Table, prior: Prior, clumps: bool) -> None:
        if not isinstance(table, Table):
            raise InputError(
                f"Expected a Table, not {type(table).__name__}. Build one with Table.from_frame."
            )
        if clumps not in (True, False):
            raise InputError(f"clumps must be True or False, not {clumps!r}.")
        self.table = table
        self.prior = prior
        self.clumps = bool(clumps)
        # The prior mean of the sum of the rates.
        self.expected_size = float(table.sample_size)

    def with_priors(self, priors: Prior) -> Self:
        """The same model under another `prior`."""
        options: dict[str, Any] = self.options(self.table) | {"prior": priors}
        return type(self)(self.table, **options)

    def on_table(self, table: Table) -> Self:
        """The same model of another table, which may lack some of the keys."""
        return type(self)(table, **self.options(table))

    def options(self, table: Table) -> dict[str, Any]:
        """The constructor's options, as JSON, for a table with all or some of the keys."""
        return {"prior": self.prior, "clumps": self.clumps}

    def alternative_priors(self) -> dict[str, Prior]:
        mean, sd = log_normal_prior(self.prior)
        return {"less shrinkage": (mean - 2, sd), "more shrinkage": (mean + 2, sd)}

    @abstractmethod
    def facts(self) -> dict[str, object]:
        """What sets this model apart, for its repr."""

    @override
    def card(self) -> Card:
        facts = {"prior": self.prior, "clumps": "yes" if self.clumps else "no"}
        return Card(
            f"{type(self).__name__} model of {self.table.sample_size:,} records",
            {**self.facts(), **facts, **self.table.card().facts},
        )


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
