"""The disclosure risk of a whole file."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, Unpack, override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.decisions.cells.records import fitted_rows
from rarecast.decisions.cells.suda import suda
from rarecast.decisions.cells.totals import Estimate, Totals
from rarecast.inference.sampling import FitOptions
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.margins.population import Population
from rarecast.inference.tables.population.remainder import Cells, affordable_draws
from rarecast.models.arrays import Ints, Json
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.frames import as_pandas, names
from rarecast.models.tables.data.keys import per_key
from rarecast.models.tables.data.matching import Matcher, company
from rarecast.models.tables.data.recoding import changed_keys, recoded, recoding_to
from rarecast.models.tables.data.table import Table, beside
from rarecast.models.tables.model import TableModel

_ANONYMITY_LEVELS = (2, 3, 5, 10)
_WHAT_IF_DRAWS = 30
_MEASURES = ("population_uniques", "expected_matches")

# Fits a changed table, given `model` or the options of `rarecast.fit`. The front door supplies it.
type Refit = Callable[..., TableFit]


def assess(population: Population, refit: Refit) -> "DisclosureRisk":
    """The risk of the file that was fitted."""
    fit, table = population.fit, population.fit.table
    if population.wildcard:
        totals = Totals.of(population, table.patterns(table.codes), table.counts, 2)
        return DisclosureRisk(table, population, population.wildcard, totals, refit)
    rng, p_unique = fit.generator(population.random_seed), np.zeros(len(table.counts))
    uniques = Cells.of(table, population.size)[table.counts == 1]
    each = fit.remainder(uniques, 2, rng)
    draws = np.zeros((2, 2 * affordable_draws(len(table.counts))))
    if uniques.ratio.any():
        for counts in fit.joint(uniques, draws.shape[1], rng):
            draws += (counts == 1).sum(axis=0), (1 / counts).sum(axis=0)
    else:
        draws += len(uniques)
    p_unique[table.counts == 1] = each.p_unique
    totals = Totals(np.array([each.p_unique.sum(), each.match_risk.sum()]), draws, p_unique)
    return DisclosureRisk(table, population, False, totals, refit)


@dataclass(frozen=True, repr=False, eq=False)
class DisclosureRisk(Displayed):
    """What `disclosure_risk` found.

    Attributes
    ----------
    table
        The file's cells, after any change to its keys.
    population
        The posterior of the population behind it.
    wildcard
        Whether a missing key matches any value.
    """

    table: Table
    population: Population
    wildcard: bool
    _totals: Totals
    _refit: Refit

    @cached_property
    def fit(self) -> TableFit:
        """The fit of `table`. For a changed file, it is made when it is first asked for."""
        fit = self.population.fit
        return fit if fit.table is self.table else self._refit(self.table)

    @property
    def population_size(self) -> float:
        """The number of people in the population."""
        return self.population.size

    @property
    def random_seed(self) -> int:
        """The seed of what was simulated."""
        return self.population.random_seed

    @property
    def population_uniques(self) -> Estimate:
        """tau1: the records that are unique in the population, as `mean`, `lower` and `upper`."""
        return self._totals.estimate(0)

    @property
    def expected_matches(self) -> Estimate:
        """tau2: the correct matches if each sample unique is matched to a random look-alike."""
        return self._totals.estimate(1)

    @property
    def sample_uniques(self) -> int:
        """The records that have no look-alike in the file."""
        return self.k_anonymity[2]

    @cached_property
    def k_anonymity(self) -> dict[int, int]:
        """For k of 2, 3, 5 and 10, the records that fewer than k records of the file match."""
        alike = company(self._patterns, self.table.counts)
        return {k: int(self.table.counts[alike < k].sum()) for k in _ANONYMITY_LEVELS}

    @cached_property
    def _quick_population(self) -> Population:
        """What a what-if reads: the draws that have been made already, or else a few."""
        if self.wildcard or self.population.source:
            return self.population
        return replace(self.population, most_draws=_WHAT_IF_DRAWS)

    @property
    def _patterns(self) -> Ints:
        return self.table.patterns(self.table.codes, self.wildcard)

    def to_frame(self) -> pd.DataFrame:
        """One row a measure, with `mean`, `lower` and `upper`."""
        estimates = [self.population_uniques, self.expected_matches]
        return pd.DataFrame(estimates, pd.Index(_MEASURES, name="measure"))

    def to_xarray(self) -> xr.Dataset:
        """Draws of both measures."""
        draws = self._totals.draws
        return xr.Dataset({name: ("draw", draws[i]) for i, name in enumerate(_MEASURES)})

    def to_dict(self) -> Json:
        """The figures as plain JSON."""
        return {
            "records": self.table.sample_size,
            "population_size": self.population_size,
            "sample_uniques": self.sample_uniques,
            "population_uniques": self.population_uniques._asdict(),
            "expected_matches": self.expected_matches._asdict(),
            "k_anonymity": {str(k): records for k, records in self.k_anonymity.items()},
        }

    def by_key(self) -> pd.DataFrame:
        """Which keys drive the risk: one row a key, the worst first. Nothing is refitted.

        Returns
        -------
        pandas.DataFrame
            `levels`; `sample_uniques_without`, those left if the key is dropped; and
            `share_of_risk`, the share of the expected population uniques that would then have
            company in the sample. Dropping the key removes at least that share.
        """
        table, p_unique, rows = self.table, self._totals.p_unique, []
        for k, levels in enumerate(table.shape):
            alone = company(np.delete(self._patterns, k, axis=1), table.counts) == 1
            rows.append((levels, alone.sum(), p_unique[~alone].sum() / (p_unique.sum() or 1)))
        columns = ["levels", "sample_uniques_without", "share_of_risk"]
        frame = pd.DataFrame(rows, pd.Index(table.keys, name="key"), columns)
        return frame.sort_values("share_of_risk", ascending=False, kind="stable")

    def suda(
        self, frame: pd.DataFrame | None = None, *, max_size: int | None = None
    ) -> pd.DataFrame:
        """Each record's minimal unique subsets of keys, and its SUDA score.

        Parameters
        ----------
        frame
            Rows of the fitted file. A loaded fit needs them, since it holds none.
        max_size
            The most keys in a subset. By default all.

        Returns
        -------
        pandas.DataFrame
            The rows, then `sample_count`; `weighted_count`, under survey weights; `suda_score`,
            the sum of (keys - size)! over the subsets; and `minimal_uniques`, tuples of keys.
            As in sdcMicro, a key that the record lacks is in none of its subsets.
        """
        table, patterns = self.table, self._patterns
        rows = as_pandas(fitted_rows(table) if frame is None else frame)
        rows = rows if frame is None else table.relabel(rows)
        by_cell = suda(table, max_size)
        by_cell.insert(0, "sample_count", company(patterns, table.counts))
        if (weights := table.weights) is not None:
            if self.wildcard:
                weights = Matcher.of(patterns, weights[:, None]).totals(patterns)[:, 0]
            by_cell.insert(1, "weighted_count", weights)
        # Position -1, a row in no occupied cell, takes this last line.
        by_cell.loc[len(by_cell)] = dict.fromkeys(by_cell, 0) | {"minimal_uniques": ()}
        position = table.find(table.encode(rows))
        return beside(rows, {name: values.to_numpy()[position] for name, values in by_cell.items()})

    def what_if(
        self,
        *,
        drop: str | Iterable[str] | None = None,
        bins: Mapping[str, Iterable[float]] | None = None,
        recode: Mapping[str, Mapping[object, object]] | None = None,
        model: Callable[[Table], TableModel] | None = None,
        **fit_options: Unpack[FitOptions],
    ) -> "WhatIf":
        """Drop or coarsen keys, and set the risk before beside the risk after.

        Parameters
        ----------
        drop
            Keys to leave out.
        bins
            For numeric keys, the edges to cut at.
        recode
            For any keys, a dict from old levels to new ones. Levels left out stay as they are.
        model
            Makes a model of the changed table, such as `Stack`, to fit anew. Without it nothing is
            fitted, since a coarser key is a margin of the fit that there is.
        **fit_options
            Passed to `rarecast.fit`, with `model` or when `after.fit` is asked for.
        """
        if model is not None and not callable(model):
            raise InputError(f"model must make a model of a table, as Stack does, not {model!r}.")
        changes = names(drop), per_key("bins", bins), per_key("recode", recode)
        keys = changed_keys(self.table, *changes)
        table = recoded(self.table, keys)
        refit = partial(self._refit, **fit_options)
        if model is not None:
            refit = partial(refit, model=model)
            population = replace(self.population, fit=refit(table), source=None)
            return WhatIf(self, assess(population, refit))
        population = self._quick_population.recoded(recoding_to(keys, self.table))
        totals = Totals.of(population, table.patterns(table.codes, self.wildcard), table.counts, 2)
        return WhatIf(self, DisclosureRisk(table, population, self.wildcard, totals, refit))

    def changed(self, table: Table, population: Population, totals: Totals) -> Self:
        """The risk of the same file once it has blanks, which match any value."""
        return type(self)(table, population, True, totals, self._refit)

    @override
    def card(self) -> Card:
        facts = {
            "population": f"{self.population_size:,.0f}",
            "sample uniques": f"{self.sample_uniques:,}",
            "of them, population uniques": self.population_uniques,
            "expected correct matches": self.expected_matches,
            **{f"records in cells under {k}": f"{n:,}" for k, n in self.k_anonymity.items()},
        }
        return Card(f"Disclosure risk of {self.table.sample_size:,} records", facts)


@dataclass(frozen=True, repr=False, eq=False)
class WhatIf(Displayed):
    """The disclosure risk `before` and `after` a change to the keys."""

    before: DisclosureRisk
    after: DisclosureRisk

    def to_frame(self) -> pd.DataFrame:
        """One row a figure, with the columns `before` and `after`."""
        sides = {"before": _figures(self.before), "after": _figures(self.after)}
        return pd.DataFrame(sides).rename_axis("measure")

    def to_xarray(self) -> xr.Dataset:
        """The same, along the dimension `measure`."""
        return xr.Dataset.from_dataframe(self.to_frame())

    @override
    def card(self) -> Card:
        facts = {
            "keys before": self.before.table.card().facts["keys"],
            "keys after": self.after.table.card().facts["keys"],
        }
        return Card("Disclosure risk before and after", facts, self.to_frame())


def _figures(risk: DisclosureRisk) -> dict[str, float]:
    figures: dict[str, float] = {"sample_uniques": risk.sample_uniques}
    for name in _MEASURES:
        mean, lower, upper = getattr(risk, name)
        figures |= {name: mean, f"{name}_lower": lower, f"{name}_upper": upper}
    return figures | {f"records_under_{k}": n for k, n in risk.k_anonymity.items() if k > 2}
