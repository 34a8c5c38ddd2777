"""Autoregression: the first column's own earlier values, on the scale of its link."""

from dataclasses import dataclass
from typing import override

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.priors import Prior
from rarecast.models.hmm.terms.base import Term


@dataclass(frozen=True, kw_only=True)
class Lags(Term):
    """The last `order` values, each less `centre` or, in the `form` "mean", less its state's mean.

    It is always a model's last term.
    """

    order: int
    form: str = "intercept"
    centre: float = 0.0

    @property
    @override
    def coords(self) -> dict[str, list[str]]:
        return {"lag": [f"lag {lag}" for lag in range(1, self.order + 1)]}

    @override
    def columns(self, sequences: Sequences) -> Floats:
        """Not yet known: `Observations.with_lags` fills them in."""
        return np.full((len(sequences), self.order), np.nan)

    @override
    def priors(self, spread: float) -> dict[str, Prior]:
        return {"ar": Prior("Normal", (0, 1), ("lag",))}

    def __str__(self) -> str:
        return f"ar({self.order}{', about the means' * (self.form == 'mean')})"
