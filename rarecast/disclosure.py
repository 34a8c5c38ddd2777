"""Measuring and lowering the disclosure risk of a file.

The work is in `decisions`, which runs no sampler. It is handed one here, for the changed tables
that a user asks to have fitted anew.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Unpack

import pandas as pd

from rarecast.decisions.cells.exposure import Exposure
from rarecast.decisions.cells.protection import protect as protecting
from rarecast.decisions.cells.protection.coarsening import Hierarchies, alternatives
from rarecast.decisions.cells.protection.result import Protection
from rarecast.decisions.cells.protection.rule import Rule
from rarecast.decisions.cells.rare import population_of
from rarecast.decisions.cells.records import fitted_rows
from rarecast.decisions.cells.risk import DisclosureRisk, assess
from rarecast.inference import sampling
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.margins.population import Population
from rarecast.models.arrays import Seed
from rarecast.models.frames import as_pandas
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.model import TableModel
from rarecast.models.tables.stack import Stack


def disclosure_risk(
    fit: TableFit,
    *,
    population_size: float | None = None,
    random_seed: Seed = None,
    missing: str = "level",
) -> DisclosureRisk:
    """Estimate how many of a sample's records an intruder could identify in the population.

    Parameters
    ----------
    fit
        A fit of any table model.
    population_size
        The size of the population that was sampled. By default it is the sum of the survey
        weights. With neither, the file is the population.
    random_seed
        For what is simulated. By default the fit's seed.
    missing
        "level" if a missing key is a value like any other, or "wildcard" if it matches any value.
    """
    return risk_in(population_of(fit, population_size, random_seed, missing))


def risk_in(population: Population) -> DisclosureRisk:
    """The risk of a fitted file, in a population that another result may have simulated already."""
    return assess(population, partial(_refit, population.fit, random_seed=population.random_seed))


def protect(
    fit: TableFit,
    frame: pd.DataFrame | None = None,
    *,
    population_size: float | None = None,
    max_risk: float | None = None,
    harm: float | None = None,
    k: int | None = None,
    threshold: float = 3,
    importance: Mapping[str, float] | None = None,
    recode: Hierarchies | None = None,
    missing: str = "wildcard",
    household: str | None = None,
    sensitive: str | Sequence[str] | None = None,
    random_seed: Seed = None,
) -> Protection:
    """Blank and coarsen the keys of a file until it is safe to release, at the least cost.

    A record's risk is the chance that fewer than `threshold` people in the population match the
    keys that it has left.

    Parameters
    ----------
    fit, frame
        A fit of any table model, and the rows that its table was built from.
    population_size, missing, random_seed
        As in `disclosure_risk`, except that a missing key matches any value by default.
    max_risk
        The largest risk that a record may keep: 0.1 unless `harm` is given.
    harm
        In place of `max_risk`: how many blanks it is worth to avoid releasing one rare record.
    k
        At least this many records of the file must match each record, as sdcMicro counts them.
        In a sample this comes on top of `max_risk`, which 1 turns off.
    importance
        For some keys, the cost of blanking one value. It is 1 for the others.
    recode
        Allows global recoding, which is used where it saves more than it loses. For some keys, a
        dict from levels to groups, a list of ever coarser dicts, or the edges of bins. Other
        ordinal keys may be put in bands, so `{}` allows that alone.
    household
        A column that names each record's household. The risk is then that of any of its members.
    sensitive
        Columns for which to report how surely the keys reveal them.

    Examples
    --------
    >>> people = rc.datasets.adult().head(300)
    >>> table = rc.Table.from_frame(people, ["sex", "race", "marital"])
    >>> safe = rc.protect(rc.fit(rc.Dirichlet(table), progressbar=False), people, k=3)
    >>> safe.after.k_anonymity[3]
    0
    """
    population = population_of(fit, population_size, random_seed, missing)
    rule = Rule.of(fit.table, population.size, max_risk, harm, k, threshold, importance)
    forms = alternatives(fit.table, recode)
    exposure = Exposure.of(fit.table, household, sensitive)
    rows = fitted_rows(fit.table) if frame is None else frame
    rows = rows if isinstance(rows, pd.DataFrame) else as_pandas(rows)
    return protecting.protect(risk_in(population), rows, rule, forms, exposure)


def _refit(
    fit: TableFit,
    table: Table,
    model: Callable[[Table], TableModel] | None = None,
    **options: Unpack[sampling.FitOptions],
) -> TableFit:
    """The fit of another table, by the same model. A loaded fit has none, so it takes `Stack`."""
    model = model or (Stack if fit.model is None else fit.model.on_table)
    return sampling.fit(model(table), **options)
