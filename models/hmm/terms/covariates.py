"""Covariates: centred design columns, each with a slope."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import override

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError
from rarecast.models.frames import as_text, level_codes, refuse
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.priors import Prior
from rarecast.models.hmm.terms.base import Term, measure
from rarecast.models.hmm.terms.bases import expand

MAX_COVARIATE_LEVELS = 50


@dataclass(frozen=True)
class Factor:
    """A column of the data as design columns: itself, a `basis`, or an indicator for each level.

    The `reference` level has no indicator. Fits of the first format did not record it.
    """

    column: str
    labels: tuple[str, ...]
    levels: tuple[str, ...] = ()
    reference: str | None = None
    basis: str | None = None

    @classmethod
    def of(cls, sequences: Sequences, name: str, *, text: bool = False) -> "Factor":
        """A numeric column as it is, and any other by its levels, against the commonest."""
        if name in sequences.columns.value:
            raise InputError(f"Column {name!r} is already in the model. Drop it as a covariate.")
        values = sequences.covariate(name).dropna()
        if values.nunique() < 2:
            raise InputError(f"Covariate {name!r} never varies, so it explains nothing. Drop it.")
        if values.dtype.kind == "f" and not text:
            return cls(name, (name,))
        counts = as_text(values).value_counts().sort_index()
        if len(counts) > MAX_COVARIATE_LEVELS:
            raise InputError(
                f"Covariate {name!r} has {len(counts):,} levels; the limit is "
                f"{MAX_COVARIATE_LEVELS}. Merge some, or give it as numbers."
            )
        levels = tuple(counts.drop(reference := counts.idxmax()).index)
        return cls(name, tuple(f"{name}={level}" for level in levels), levels, reference)

    def read(self, sequences: Sequences) -> Floats:
        """(rows, labels). NaN marks a row with no value, or with a level that the fit never saw."""
        if not self.levels:
            x = measure(sequences, self.column)
            columns = x[:, None] if self.basis is None else expand(x, self.basis)[0]
            problem = f"{self.labels[0]} is not a finite number here. Correct the value."
            refuse(self.column, np.isinf(columns).any(axis=1), lambda _: problem)
            return columns
        values = sequences.covariate(self.column)
        codes = level_codes(values, [*self.levels, *filter(None, [self.reference])])
        other = as_text(values[(codes < 0) & values.notna()])
        if other.nunique() > (self.reference is None):
            listed = ", ".join(map(repr, other.unique()[:5]))
            which = "never saw" if self.reference else "knows at most one of"
            fate = "get the average effect" if self.reference else "count as the commonest level"
            warnings.warn(
                f"Covariate {self.column!r} has levels that the fit {which}: {listed}. Their "
                f"{len(other):,} rows {fate}. Fit again to learn their effects.",
                stacklevel=2,
            )
        unknown = np.asarray(codes < 0 if self.reference else values.isna())
        return np.where(unknown[:, None], np.nan, codes[:, None] == np.arange(len(self.levels)))


@dataclass(frozen=True)
class Covariate:
    """One design column: a product of one column from each of some factors, less its `centre`."""

    parts: tuple[tuple[Factor, int], ...]
    centre: float = 0.0
    spread: float = 1.0

    @property
    def label(self) -> str:
        """Its name among a fit's coordinates."""
        return ":".join(factor.labels[position] for factor, position in self.parts)

    def values(self, read: Callable[[Factor], Floats]) -> Floats:
        """By row, not yet centred."""
        return np.asarray(np.prod([read(factor)[:, at] for factor, at in self.parts], axis=0))


def interaction(sequences: Sequences, factors: Sequence[Factor]) -> list[Covariate]:
    """Every product of one column from each factor, centred on these rows."""
    read, covariates = cache(partial(Factor.read, sequences=sequences)), []
    for positions in product(*(range(len(factor.labels)) for factor in factors)):
        covariate = Covariate(tuple(zip(factors, positions, strict=True)))
        x = covariate.values(read)
        x = x[~np.isnan(x)]
        # An indicator or a spline goes by its range, so a rare level gets no wider a prior.
        plain = len(factors[0].labels) == len(factors) == 1 and not factors[0].levels
        if np.ptp(x) > 1e-9 * np.abs(x).max() or plain:
            spread = x.std() if plain else np.ptp(x) / 2
            covariates.append(replace(covariate, centre=float(x.mean()), spread=float(spread)))
    return covariates


@dataclass(frozen=True, kw_only=True)
class Slopes(Term):
    """A slope for each covariate. A row with no value of one sits at its centre."""

    covariates: tuple[Covariate, ...]

    @property
    @override
    def inputs(self) -> tuple[str, ...]:
        return tuple(factor.column for one in self.covariates for factor, _ in one.parts)

    @property
    @override
    def coords(self) -> dict[str, list[str]]:
        return {"covariate": [covariate.label for covariate in self.covariates]}

    @override
    def columns(self, sequences: Sequences) -> Floats:
        read = cache(partial(Factor.read, sequences=sequences))
        centred = [one.values(read) - one.centre for one in self.covariates]
        return np.nan_to_num(np.column_stack(centred), copy=False)

    @override
    def priors(self, spread: float) -> dict[str, Prior]:
        spreads = np.array([covariate.spread for covariate in self.covariates])
        return {"slope": Prior("Normal", (0, spread / spreads), ("covariate",))}
