"""The disclosure risk of a whole file."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.decisions.cells.rare import settled
from rarecast.decisions.cells.records import fitted_rows
from rarecast.decisions.cells.subsets import company_without
from rarecast.decisions.cells.suda import suda
from rarecast.inference import sampling
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.population.remainder import Cells, affordable_draws
from rarecast.models.arrays import Floats, Seed
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.frames import as_pandas, names
from rarecast.models.tables.data.keys import per_key
from rarecast.models.tables.data.recoding import recoded
from rarecast.models.tables.data.table import Table, beside

_ANONYMITY_LEVELS = (2, 3, 5, 10)
_MEASURES = ("population_uniques", "expected_matches")


class Estimate(NamedTuple):
    """A posterior mean, and the ends of an equal-tailed 95% interval."""

    mean: float
    lower: float
    upper: float

    def __str__(self) -> str:
        return f"{self.mean:,.1f} (95% interval {self.lower:,.1f} to {self.upper:,.1f})"


def disclosure_risk(
    fit: TableFit, *, population_size: float | None = None, random_seed: Seed = None
) -> "DisclosureRisk":
    """Estimate how many of a sample's records an intruder could identify in the population.

    Parameters
    ----------
    fit
        A fit of any table model.
    population_size
        The size of the population that was sampled. By default it is the sum of the survey
        weights. With neither, the file is the population.
    random_seed
        For the intervals. By default the fit's seed.
    """
    population, seed = settled(fit, population_size, random_seed)
    table, rng = fit.table, fit.generator(seed)
    uniques = Cells.occupied(table, table.unsampled_ratio(population))[table.counts == 1]
    each_cell = fit.remainder(uniques, 2, rng)
    draws = np.zeros((2, 2 * affordable_draws(len(table.counts))))
    if uniques.ratio.any():
        for counts in fit.joint(uniques, draws.shape[1], rng):
            draws += (counts == 1).sum(axis=0), (1 / counts).sum(axis=0)
    else:
        draws += len(uniques)
    tau1, tau2 = (
        _estimate(float(each.sum()), simulated)
        for each, simulated in zip((each_cell.p_unique, each_cell.match_risk), draws, strict=True)
    )
    return DisclosureRisk(fit, population, seed, tau1, tau2, draws, each_cell.p_unique)


@dataclass(frozen=True, repr=False, eq=False)
class DisclosureRisk(Displayed):
    """What `disclosure_risk` found.

    Attributes
    ----------
    population_uniques
        tau1: the sample uniques that are unique in the population too. It has `mean`, and the
        `lower` and `upper` ends of a 95% interval.
    expected_matches
        tau2: the correct matches if each sample unique is matched to a random member of its cell.
    """

    fit: TableFit
    population_size: float
    random_seed: int
    population_uniques: Estimate
    expected_matches: Estimate
    _draws: Floats
    _p_unique: Floats

    @property
    def sample_uniques(self) -> int:
        """The records that are alone in their cell."""
        return len(self._p_unique)

    @property
    def k_anonymity(self) -> dict[int, int]:
        """For k of 2, 3, 5 and 10, the records in cells of fewer than k records."""
        counts = self.fit.table.counts
        return {k: int(counts[counts < k].sum()) for k in _ANONYMITY_LEVELS}

    def to_frame(self) -> pd.DataFrame:
        """One row a measure, with `mean`, `lower` and `upper`."""
        estimates = [self.population_uniques, self.expected_matches]
        return pd.DataFrame(estimates, pd.Index(_MEASURES, name="measure"))

    def to_xarray(self) -> xr.Dataset:
        """Draws of both measures."""
        return xr.Dataset({n: ("draw", x) for n, x in zip(_MEASURES, self._draws, strict=True)})

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain JSON."""
        return {
            "records": self.fit.table.sample_size,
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
        table, rows = self.fit.table, []
        for k, levels in enumerate(table.shape):
            alone = company_without(table.codes, table.counts, k)[table.counts == 1] == 1
            share = self._p_unique[~alone].sum() / (self._p_unique.sum() or 1)
            rows.append((levels, alone.sum(), share))
        columns = ["levels", "sample_uniques_without", "share_of_risk"]
        frame = pd.DataFrame(rows, pd.Index(table.keys, name="key"), columns)
        return frame.sort_values("share_of_risk", ascending=False, kind="stable")

    def suda(self, frame: Any = None, *, max_size: int | None = None) -> pd.DataFrame:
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
        """
        table = self.fit.table
        rows = as_pandas(fitted_rows(table) if frame is None else frame)
        by_cell = suda(table, max_size)
        by_cell.insert(0, "sample_count", table.counts)
        if table.weights is not None:
            by_cell.insert(1, "weighted_count", table.weights)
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
        model: Callable[[Table], Any] | None = None,
        **fit_options: Any,
    ) -> "WhatIf":
        """Drop or coarsen keys, fit again, and set the risk before beside the risk after.

        Parameters
        ----------
        drop
            Keys to leave out.
        bins
            For numeric keys, the edges to cut at.
        recode
            For any keys, a dict from old levels to new ones. Levels left out stay as they are.
        model
            Makes the model from the changed table, such as `Stack`. By default it is the fit's own
            model, which a loaded fit does not have.
        **fit_options
            Passed to `rarecast.fit`.
        """
        bins, recode = per_key("bins", bins), per_key("recode", recode)
        table = recoded(self.fit.table, drop=names(drop), bins=bins, recode=recode)
        if model is not None and not callable(model):
            raise InputError(f"model must make a model of a table, as Stack does, not {model!r}.")
        if model is None and self.fit.model is None:
            raise InputError("This fit has no model to fit again. Pass one, such as model=Stack.")
        options: dict[str, Any] = {"random_seed": self.random_seed} | fit_options
        refit = sampling.fit((model or self.fit.model.on_table)(table), **options)
        return WhatIf(self, disclosure_risk(refit, population_size=self.population_size))

    @override
    def card(self) -> Card:
        facts = {
            "population": f"{self.population_size:,.0f}",
            "sample uniques": f"{self.sample_uniques:,}",
            "of them, population uniques": self.population_uniques,
            "expected correct matches": self.expected_matches,
            **{f"records in cells under {k}": f"{n:,}" for k, n in self.k_anonymity.items()},
        }
        return Card(f"Disclosure risk of {self.fit.table.sample_size:,} records", facts)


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
            "keys before": self.before.fit.table.card().facts["keys"],
            "keys after": self.after.fit.table.card().facts["keys"],
        }
        return Card("Disclosure risk before and after", facts, self.to_frame())


def _estimate(mean: float, draws: Floats) -> Estimate:
    lower, upper = np.quantile(draws, [0.025, 0.975], method="inverted_cdf")
    # A count that is nearly always 0 has a mean above both quantiles, so the interval is widened.
    return Estimate(mean, min(float(lower), mean), max(float(upper), mean))


def _figures(risk: DisclosureRisk) -> dict[str, float]:
    figures: dict[str, float] = {"sample_uniques": risk.sample_uniques}
    for name in _MEASURES:
        mean, lower, upper = getattr(risk, name)
        figures |= {name: mean, f"{name}_lower": lower, f"{name}_upper": upper}
    return figures | {f"records_under_{k}": n for k, n in risk.k_anonymity.items() if k > 2}
