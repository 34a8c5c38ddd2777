"""What else a match gives away: the rest of a household, and sensitive values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from rarecast.models.arrays import Floats, Ints, Json, Numbers
from rarecast.models.errors import InputError
from rarecast.models.frames import column, names
from rarecast.models.tables.data.keys import ANY
from rarecast.models.tables.data.matching import Matcher, company
from rarecast.models.tables.data.table import Table

REVEALED = 0.9
_PRIOR_RECORDS = np.geomspace(0.03, 1000, 10)
_MOST_PREDICTORS = 4
_VALUES_AT_ONCE = 8_000_000


@dataclass(frozen=True)
class Exposure:
    """The column that names each record's `household`, and the `sensitive` columns."""

    household: str | None = None
    sensitive: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: Table, household: str | None, sensitive: str | Sequence[str] | None) -> Self:
        """From a user's options, which are checked against the table's rows if it has them."""
        exposure = cls(household, names(sensitive))
        for name in exposure.columns:
            if name in table.keys:
                raise InputError(
                    f"{name!r} is a key, which an intruder knows. Name another column."
                )
            if isinstance(table.frame, pd.DataFrame):
                column(table.frame, name)
                if len(table.frame) != table.sample_size:
                    raise InputError("Households and sensitive values need one row a record.")
        return exposure

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return (*names(self.household), *self.sensitive)

    def households(self, rows: pd.DataFrame) -> Ints:
        """A number for each row's household. A row that names none lives alone."""
        number = np.full(len(rows), -1)
        if self.household is not None:
            number = _numbered(rows, self.household)
        return np.where(number < 0, number.max(initial=-1) + np.cumsum(number < 0), number)

    def scores(self, rows: pd.DataFrame, patterns: Ints, match_risk: Floats) -> dict[str, Numbers]:
        """For each row, `household_risk`, and each column's `l_diversity_` and `p_reveal_`."""
        scores: dict[str, Numbers] = {}
        if self.household is not None:
            scores["household_risk"] = any_member(self.households(rows), match_risk)
        for name in self.sensitive:
            in_sample = (company(patterns, np.ones(len(rows), np.int64)) * match_risk).clip(max=1)
            value = _numbered(rows, name)
            has = value >= 0
            if not has.any():
                raise InputError(f"The sensitive column {name!r} is empty. Leave it out.")
            scores[f"l_diversity_{name}"] = _distinct_values(patterns, value)
            scores[f"p_reveal_{name}"] = reveal = np.full(len(rows), np.nan)
            reveal[has] = _p_reveal(patterns[has], value[has], in_sample[has])
        return scores

    def summary(self, rows: pd.DataFrame, scores: Mapping[str, Numbers] | pd.DataFrame) -> Json:
        """The `scores` of a whole file, as JSON."""
        summary: Json = {}
        if self.household is not None:
            first = np.unique(self.households(rows), return_index=True)[1]
            risk = np.asarray(scores["household_risk"])
            summary["households"] = {
                "count": len(first),
                "expected_identified": float(risk[first].sum()),
                "expected_members_exposed": float(risk.sum()),
            }
        sensitive = {}
        for name in self.sensitive:
            reveal = np.asarray(scores[f"p_reveal_{name}"])
            distinct = np.asarray(scores[f"l_diversity_{name}"])[~np.isnan(reveal)]
            sensitive[name] = {
                "l_diversity": int(distinct.min()),
                "records_with_one_value": int((distinct == 1).sum()),
                "records_revealed": int((reveal >= REVEALED).sum()),
                "mean_p_reveal": float(np.nanmean(reveal)),
                "p_guess": float((rows[name].value_counts(normalize=True) ** 2).sum()),
            }
        return summary | ({"sensitive": sensitive} if sensitive else {})


def any_member(household: Ints, risk: Floats) -> Floats:
    """For each row, the chance that the risk befalls any of its household, taken as independent."""
    with np.errstate(divide="ignore"):
        spared = np.bincount(household, np.log1p(-risk.clip(max=1)))
    return np.asarray(-np.expm1(spared)[household])


def _numbered(rows: pd.DataFrame, name: str) -> Ints:
    return np.asarray(pd.factorize(column(rows, name))[0], np.int64)


def _distinct_values(patterns: Ints, value: Ints) -> Ints:
    """How many different values the records that match each pattern have."""
    has, kinds = np.flatnonzero(value >= 0), value.max() + 1
    held = sparse.coo_array((np.ones(len(has)), (np.arange(len(has)), value[has])))
    matcher = Matcher.of(patterns[has], held)
    blocks = np.array_split(patterns, len(patterns) * kinds // _VALUES_AT_ONCE + 1)
    return np.concatenate([np.count_nonzero(matcher.totals(some), axis=1) for some in blocks])


def _p_reveal(patterns: Ints, value: Ints, in_sample: Floats) -> Floats:
    """The chance that a random look-alike in the population has the record's value.

    The share `in_sample` of them is known. The others follow a Dirichlet whose mean is the value's
    share among records that agree on a few keys, added in the order that predicts it best.
    """
    ones, keys, used = np.ones(len(value), np.int64), range(patterns.shape[1]), list[int]()
    prior = (np.bincount(value)[value] - 0.5) / (len(value) - 1 + 0.5 * (value.max() + 1))

    def counted(codes: Ints) -> tuple[Ints, Ints]:
        return company(codes, ones), company(np.column_stack([codes, value]), ones)

    for _ in range(min(len(keys) - 1, _MOST_PREDICTORS)):
        # Here a blank is a level, which is enough for a prior and far quicker.
        margins = {key: patterns[:, [*used, key]] - ANY for key in keys if key not in used}
        tried = {key: _left_out(prior, *counted(codes))[0] for key, codes in margins.items()}
        used.append(max(tried, key=lambda key: np.log(tried[key]).sum()))
        prior = tried[used[-1]]
    alike, same = counted(patterns)
    weight = _left_out(prior, alike, same)[1]
    elsewhere = (weight * prior + same) / (weight + alike)
    return np.asarray(in_sample * same / alike + (1 - in_sample) * elsewhere)


def _left_out(prior: Floats, alike: Ints, same: Ints) -> tuple[Floats, float]:
    """The chance of each value given the other records, and the prior's weight that does best."""
    weights = _PRIOR_RECORDS[:, None]
    chances = (weights * prior + same - 1) / (weights + alike - 1)
    best = np.argmax(np.log(chances).sum(axis=1))
    return chances[best], float(_PRIOR_RECORDS[best])
