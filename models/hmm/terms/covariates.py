"""Covariate columns as a centred design matrix."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError
from rarecast.models.frames import as_text, numbers
from rarecast.models.hmm.data.sequences import Sequences

MAX_COVARIATE_LEVELS = 50


@dataclass(frozen=True)
class Term:
    """One column of a design: a number, or the indicator of one `level` of a text column."""

    column: str
    level: str | None = None
    centre: float = 0.0
    spread: float = 1.0

    @property
    def label(self) -> str:
        """Its name among a fit's coordinates."""
        return self.column if self.level is None else f"{self.column}={self.level}"


def terms_of(sequences: Sequences, columns: tuple[str, ...]) -> tuple[Term, ...]:
    """A term for each numeric column, and for each level of a text column but its commonest."""
    terms = []
    for name in columns:
        if name in sequences.columns.value or columns.count(name) > 1:
            raise InputError(f"Column {name!r} is already in the model. Drop it as a covariate.")
        values = sequences.covariate(name).dropna()
        if values.nunique() < 2:
            raise InputError(f"Covariate {name!r} never varies, so it explains nothing. Drop it.")
        if values.dtype.kind == "f":
            terms.append(Term(name, None, float(values.mean()), float(values.std(ddof=0))))
            continue
        shares = as_text(values).value_counts(normalize=True).sort_index()
        if len(shares) > MAX_COVARIATE_LEVELS:
            raise InputError(
                f"Covariate {name!r} has {len(shares):,} levels; the limit is "
                f"{MAX_COVARIATE_LEVELS}. Merge some, or give it as numbers."
            )
        # An indicator's spread is that of a fair coin, so a rare level gets no wider a prior.
        others = shares.drop(shares.idxmax()).items()
        terms += [Term(name, str(level), float(share), 0.5) for level, share in others]
    return tuple(terms)


def design_matrix(sequences: Sequences, terms: tuple[Term, ...]) -> Floats:
    """(rows, terms), centred. A row added as a zero has no covariates, and sits at the centre."""
    design = np.zeros((len(sequences), len(terms)))
    columns = {name: sequences.covariate(name) for name in {term.column for term in terms}}
    for position, term in enumerate(terms):
        values = columns[term.column]
        if term.level is None:
            x = pd.Series(numbers(values.to_frame(term.column), term.column)).dropna()
        else:
            x = as_text(values.dropna()) == term.level
        design[x.index, position] = x - term.centre
    return design
