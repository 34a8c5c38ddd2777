"""The officer's rule, and the blanks that meet it at the least expected cost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Self

import numpy as np
import pandas as pd

from rarecast.decisions.actions.choice import least_cost
from rarecast.decisions.cells.exposure import any_member
from rarecast.decisions.cells.protection.search import Actions, search
from rarecast.inference.tables.margins.population import Population
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError, choose
from rarecast.models.tables.data.cells import group
from rarecast.models.tables.data.keys import per_key
from rarecast.models.tables.data.matching import Matcher, blanked, company
from rarecast.models.tables.data.table import Table

DEFAULT_MAX_RISK = 0.1
_BATCHES = 16


@dataclass(frozen=True)
class Rule:
    """The options of `protect` that say how safe is safe enough. `importance` has each key's."""

    max_risk: float | None
    harm: float | None
    k: int | None
    threshold: float
    importance: Floats

    @classmethod
    def of(
        cls,
        table: Table,
        population_size: float,
        max_risk: float | None,
        harm: float | None,
        k: int | None,
        threshold: float,
        importance: Mapping[str, float] | None,
    ) -> Self:
        """From a user's options, which are checked."""
        if max_risk is not None and harm is not None:
            raise InputError("Give a largest risk or a harm, not both.")
        if max_risk is not None and not (isinstance(max_risk, Real) and 0 < max_risk <= 1):
            raise InputError(f"The largest risk is a chance such as 0.2, not {max_risk!r}.")
        if k is not None and not (isinstance(k, Integral) and 1 <= k <= table.sample_size):
            raise InputError(
                f"k must be a whole number from 1 to the {table.sample_size:,} records, not {k!r}."
            )
        weights = dict.fromkeys(table.keys, 1.0)
        for name, weight in per_key("importance", importance).items():
            weights[choose("key", name, table.keys)] = _positive(f"importance of {name!r}", weight)
        if _positive("threshold", threshold) > population_size:
            raise InputError(
                f"No blanks can hide a record among {threshold:g} people, since the population "
                f"has {population_size:,.0f}. Give its size, or lower the threshold."
            )
        # k-anonymity alone leaves many rare records, since others' blanks count as their company.
        # Where the file is the population, though, k is the officer's own definition of rare.
        if max_risk is None and harm is None and (k is None or population_size > table.sample_size):
            max_risk = DEFAULT_MAX_RISK
        harm = None if harm is None else _positive("harm", harm)
        return cls(max_risk, harm, k, threshold, np.array(list(weights.values())))

    def enough(self, household: int = 1) -> float:
        """The risk below which no further blank is called for, in a household of this size."""
        if self.harm is not None:
            return float(self.importance.min() / (self.harm * household))
        return 1.0 if self.max_risk is None else self.max_risk / household

    def expected_costs(self, actions: Actions, household: Ints | int = 1) -> Floats:
        """The cost of each of the `efficient` actions: infinite where the rule forbids it."""
        if self.harm is not None:
            return actions.loss + self.harm * household * actions.risk
        limit = np.maximum(self.max_risk or 1, actions.risk[-1])
        return np.where(actions.risk <= limit, actions.loss, np.inf)

    def steps(self, actions: Actions, household: Ints) -> Ints:
        """For each row, which of its `efficient` actions to take.

        To identify one member is to identify a household. So the harm counts once for each member,
        and the largest risk holds for the chance that any member is rare.
        """
        step = least_cost(self.expected_costs(actions, np.bincount(household)[household]))
        rows = np.arange(len(step))
        while self.max_risk is not None:
            risk = actions.risk[step, rows]
            is_over = any_member(household, risk) > self.max_risk + 1e-12
            if not (movable := is_over & (risk > actions.risk[-1])).any():
                break
            step[pd.Series(risk)[movable].groupby(household[movable]).idxmax().to_numpy()] += 1
        return step


def anonymity_masks(rule: Rule, patterns: Ints, records: Floats, population: Population) -> Ints:
    """The further blanks after which at least k records match each row. A blank matches anything.

    The rows that are rarest in the population go first. Each takes the safest of its cheapest ways,
    and its blanks then lend company to the commoner rows, many of which need none.
    """
    distinct, position = group(patterns)
    counts = np.bincount(position, records).round().astype(np.int64)
    masks = np.zeros(len(distinct), np.int64)
    short = np.flatnonzero(company(distinct, counts) < (k := rule.k or 1))
    short = short[np.argsort(population.risk(distinct[short], rule.threshold)[1], kind="stable")]
    for batch in filter(len, np.array_split(short, _BATCHES)):
        file = Matcher.of(blanked(distinct, masks), counts[:, None])
        tried = search(distinct[batch], rule.importance, partial(shortfall, file, k), 0)
        ways = tried.take((tried.risk == 0) & (tried.loss <= tried.cheapest(0)[tried.pattern]))
        if (ways := ways.take(ways.mask > 0)).mask.any():
            results = blanked(distinct[batch[ways.pattern]], ways.mask)
            risk, people = population.risk(results, rule.threshold)
            ways = ways.take(np.lexsort((-people, risk, ways.pattern)))
            best = ways.take(np.diff(ways.pattern, prepend=-1) > 0)
            masks[batch[best.pattern]] = best.mask
    return masks[position]


def shortfall(file: Matcher, k: int, patterns: Ints) -> tuple[Floats, Floats]:
    """A judge for `search`: a risk of 1 where fewer than k records match, and those records."""
    alike = file.totals(patterns)[:, 0]
    return np.where(alike < k, 1.0, 0.0), alike


def _positive(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"The {name} must be a positive number, not {value!r}.")
    return float(value)
