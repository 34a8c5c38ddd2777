"""The posterior of a table: what any model must answer, so that decisions need know no model."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, NotRequired, Self, TypedDict, cast, override

import numpy as np
import xarray as xr
from scipy.special import exprel, pdtr

from rarecast.inference.diagnostics.diagnosis import Check, Diagnosis
from rarecast.inference.fit import Fit
from rarecast.inference.sampling import job_of
from rarecast.inference.tables.deferred import deferred
from rarecast.inference.tables.effects import Effects
from rarecast.inference.tables.population import remainder
from rarecast.inference.tables.population.remainder import Cells, Remainder
from rarecast.inference.tables.predictive import PredictiveCheck, predictive_check, predictive_draws
from rarecast.models.arrays import Array, Floats, Ints, Seed
from rarecast.models.declared import edits
from rarecast.models.display import Card
from rarecast.models.errors import InputError
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.model import TableModel, Undeclared

MAX_LOG_LIKELIHOOD_VALUES = 50_000_000
_LOG_LIKELIHOOD_VALUES_ATTACHED = 10_000_000
_FEWEST_DRAWS_FOR_LOO = 200
OWN_SAMPLER = "own sampler"
_FEWEST_RECORDS = 10
_TINY = 1e-300


class Parts(TypedDict):
    """The fields that every family's fit is built from."""

    idata: xr.DataTree
    table: Table
    method: str
    random_seed: int | None
    data_checks: tuple[Check, ...]
    model: TableModel | None
    settings: NotRequired[dict[str, object]]


def as_declared(model: TableModel, method: str) -> bool:
    """Whether draws are known to be of the model as rarecast declared it."""
    return method != OWN_SAMPLER and not edits(model)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TableFit(Fit):
    """The posterior of a model of a table. It holds, and so reveals, the count of every cell.

    Attributes
    ----------
    table
        The table that was fitted.
    """

    kind: ClassVar[str] = "tables"
    family: ClassVar[str]

    table: Table
    model: TableModel | None = None

    @staticmethod
    def from_idata(
        idata: xr.DataTree, table: Table | TableModel, *, var_name: str = "p"
    ) -> "TableFit":
        """A fit from draws of one of rarecast's table models, or of your own model.

        Parameters
        ----------
        idata
            Has a `posterior` group, as the result of `pm.sample` does.
        table
            The table that the model was fitted to, or the rarecast model itself.
        var_name
            For your own model, the cells' probabilities. They have a dimension for each key,
            whose coordinates are the levels; or else the shape `table.shape`, whole or flattened,
            in the order of `table.levels`; or one value for each row of `table.to_frame()`.
        """
        model = table if isinstance(table, TableModel) else Undeclared(table, var_name)
        return cast("TableFit", job_of(model).from_draws(model, idata, OWN_SAMPLER))

    @override
    def diagnose(self) -> Diagnosis:
        """Check that the sampler converged and that the model suits the data."""
        checks, records = super().diagnose().checks, self.table.sample_size
        if records >= _FEWEST_RECORDS:
            return Diagnosis(checks)
        finding = (
            f"There is too little data: the table has {records} record{'s' * (records > 1)}. The "
            "results come from the prior, and ignore every level that was not seen."
        )
        advice = f"Use at least {_FEWEST_RECORDS} records, and hundreds for estimates of risk."
        return Diagnosis((Check("sample_size", "failed", finding, advice), *checks))

    def predictive_check(self, *, random_seed: Seed = None) -> PredictiveCheck:
        """Compare margins and frequencies of frequencies with those of simulated samples."""
        if random_seed is None:
            return self._predictive_check
        return predictive_check(self, self.generator(random_seed))

    @cached_property
    def _predictive_check(self) -> PredictiveCheck:
        return predictive_check(self, self.generator())

    def predictive_draws(self, *, random_seed: Seed = None) -> xr.DataTree:
        """The posterior with each cell's count, its predictions and its log-likelihood.

        This is what `az.loo_pit` and `az.plot_ppc_rootogram` take. It serves the fits that PyMC
        cannot predict from, such as a stack. Given a draw of its share, a count is Poisson.
        """
        return predictive_draws(self, self.generator(random_seed))

    def effects(self, *, reference: Mapping[str, object] | None = None) -> Effects:
        """The interactions of a log-linear model, or of a stack's, as log odds ratios.

        Parameters
        ----------
        reference
            For any keys, the level to compare the others with. By default it is a key's first.
        """
        raise InputError("Only a log-linear model has effects. Fit LogLinear(table) to read them.")

    def log_likelihood_draws(self) -> xr.DataTree:
        """The posterior with the log-likelihood of each record, as `az.loo` takes it.

        Records are in the order of `table.to_frame()`. The draws are thinned for a large sample.
        """
        posterior, records = self.to_xarray(), self.table.sample_size
        affordable = MAX_LOG_LIKELIHOOD_VALUES // records
        if affordable < min(_FEWEST_DRAWS_FOR_LOO, self.draw_count):
            raise InputError(
                f"A log-likelihood for each of {records:,} records is past the limit of "
                f"{MAX_LOG_LIKELIHOOD_VALUES // _FEWEST_DRAWS_FOR_LOO:,}. Compare on a sample."
            )
        step = -(-self.draw_count // affordable)
        kept = np.arange(self.draw_count).reshape(posterior.sizes["chain"], -1)[:, ::step]
        posterior = posterior.isel(draw=slice(None, None, step))
        by_record = deferred(partial(self._by_record, kept), (*kept.shape, records))
        log_likelihood = xr.Dataset(
            {"records": (("chain", "draw", "record"), by_record)},
            {"chain": posterior["chain"], "draw": posterior["draw"]},
        )
        return xr.DataTree.from_dict({"posterior": posterior, "log_likelihood": log_likelihood})

    def _by_record(self, draws: Ints) -> Floats:
        by_cell = self.record_log_likelihood(draws.ravel(), self.generator())
        return np.repeat(by_cell.T, self.table.counts, axis=1).reshape(*draws.shape, -1)

    # What a family provides. `draws` index the chains laid end to end, and each call covers
    # few enough cells that an array of shape (cells, draws) fits in memory.

    @abstractmethod
    def cell_probabilities(self, cells: Cells, draws: Ints, rng: np.random.Generator) -> Floats:
        """Each cell's share of the population, shape (cells, draws). No cell is impossible."""

    @abstractmethod
    def newcomer_shares(
        self, cells: Cells, draws: Ints, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """The shares of empty cells once a record is met in them, and the weight of each draw."""

    @abstractmethod
    def replicate(
        self, draw: int, rng: np.random.Generator, *, unsampled: float | None = None
    ) -> tuple[Ints, Ints]:
        """The codes and counts of a new sample as large as the table. Cells may repeat.

        With `unsampled`, they are those of the members whom the sample missed, that many for each
        record. Only the counts of the table's empty cells are then used.
        """

    # What follows from `cell_probabilities`, F - f being Poisson given a draw. A family overrides
    # what it knows better.

    @property
    def draw_count(self) -> int:
        """The number of draws in all chains."""
        sizes = self.idata["posterior"].sizes
        return sizes["chain"] * sizes["draw"]

    def log_predictive(self, cells: Cells, *, leave_one_out: bool) -> Floats:
        """The log probability that one more record falls in each cell.

        With `leave_one_out`, as if one of that cell's records had not been seen. The result for a
        cell must not depend on which others are asked about.
        """
        # Importance sampling: leaving a record out divides the posterior by its likelihood.
        power = -1 if leave_one_out else 1
        draws, rng = self.some_draws(), self.generator()
        means = [
            (self.cell_probabilities(chunk, draws, rng).clip(_TINY) ** power).mean(1)
            for chunk in cells.chunks(len(draws))
        ]
        return power * np.log(np.concatenate([np.empty(0), *means]))

    def record_log_likelihood(self, draws: Ints, rng: np.random.Generator) -> Floats:
        """The log-likelihood of one record of each occupied cell, shape (cells, draws)."""
        chunks = Cells.of(self.table).chunks(len(draws))
        shares = np.vstack([self.cell_probabilities(chunk, draws, rng) for chunk in chunks])
        return np.log(shares.clip(_TINY))

    def remainder(self, cells: Cells, threshold: float, rng: np.random.Generator) -> Remainder:
        """Summaries of F - f in each of any number of cells."""
        draws, parts = self.some_draws(), [np.empty((len(Remainder._fields), 0))]
        for chunk in cells.chunks(len(draws)):
            sampled = self.table.sample_size * self.cell_probabilities(chunk, draws, rng)
            parts.append(remainder.summarise(chunk, sampled, threshold, rng))
        return Remainder(*np.hstack(parts))

    def newcomer(self, cells: Cells, threshold: float) -> Floats:
        """P(F < threshold), P(F = 1) and E[1/F] for a record met in each empty cell: (3, cells)."""
        draws, parts = self.some_draws(), [np.empty((3, 0))]
        most_companions = math.ceil(threshold) - 2
        for chunk in cells.chunks(len(draws)):
            shares, weights = self.newcomer_shares(chunk, draws, self.generator())
            rates = self.table.sample_size * chunk.ratio[:, None] * shares
            rare = pdtr(most_companions, rates) if most_companions >= 0 else np.zeros_like(rates)
            risks = rare, np.exp(-rates), exprel(-rates)
            parts.append(np.vstack([np.average(risk, axis=1, weights=weights) for risk in risks]))
        return np.hstack(parts)

    def joint(
        self, cells: Cells, size: int, rng: np.random.Generator, *, expected: bool = False
    ) -> Iterator[Ints | Floats]:
        """`size` joint draws of F, or of N p if `expected`, a chunk of cells at a time."""
        draws = self.some_draws(size, repeat=True)
        for chunk in cells.chunks(size):
            # One name serves for each stage, so that the arrays before it are freed.
            drawn: Array = self.cell_probabilities(chunk, draws, rng)
            drawn *= self.table.sample_size * (chunk.ratio[:, None] + expected)
            if not expected:
                drawn = rng.poisson(drawn)
                drawn.clip(max=min(chunk.unsampled, 2**62), out=drawn)
                drawn += chunk.counts[:, None]
            yield drawn

    # Shared by all families.

    def some_draws(self, size: int | None = None, *, repeat: bool = False) -> Ints:
        """Evenly spaced draws: by default as many as a table of this size can afford."""
        size = size or remainder.affordable_draws(len(self.table.counts))
        size = size if repeat else min(size, self.draw_count)
        return np.arange(size) * self.draw_count // size

    def generator(self, random_seed: Seed = None) -> np.random.Generator:
        """The stream for what is simulated after fitting. By default the fit's seed sets it."""
        seed = (self.random_seed or 0) if random_seed is None else random_seed
        return np.random.default_rng(seed)

    def with_log_likelihood(self) -> Self:
        """With the group that `az.loo(fit.idata)` needs, where that is small.

        It is worked out only if it is read.
        """
        values = self.draw_count * self.table.sample_size
        if "log_likelihood" in self.idata or values > _LOG_LIKELIHOOD_VALUES_ATTACHED:
            return self
        idata = self.idata.copy()
        idata["log_likelihood"] = self.log_likelihood_draws()["log_likelihood"]
        return replace(self, idata=idata)

    def facts(self) -> dict[str, object]:
        """What the family adds to the repr."""
        return {}

    @override
    def card(self) -> Card:
        table = self.table.card()
        facts = {
            "model": self.family,
            **self.facts(),
            **table.facts,
            "draws": f"{self.draw_count:,} by {self.method}",
            "confidential": "this fit reveals the count of every cell",
        }
        return Card(f"Fit to a table of {self.table.sample_size:,} records", facts)
