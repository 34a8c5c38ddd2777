"""Categories."""

import warnings

import numpy as np
import pandas as pd
from scipy import special

from rarecast.models.arrays import Bools, Floats
from rarecast.models.errors import InputError
from rarecast.models.frames import as_text, column, level_codes
from rarecast.models.hmm.emissions.base import Emission, is_count
from rarecast.models.hmm.maths import LOGIT, Namespace, Parameters, Random, Tensor
from rarecast.models.hmm.priors import Prior

MAX_CATEGORIES = 200


class Categorical(Emission):
    """One of `categories`, the commonest first.

    `mean` is the probability of any but the first, so that states can be ordered and levels and
    covariates can act on it. `shares` divides it among them, where there are several.
    """

    name = "categorical"
    link = LOGIT
    support = "categories"
    discrete = True

    @classmethod
    def of(cls, values: pd.Series) -> "Categorical":
        """The family over the categories that occur in `values`."""
        counts = as_text(values.dropna()).value_counts().sort_index()
        if len(counts) > MAX_CATEGORIES:
            raise InputError(
                f"Column {values.name!r} has {len(counts):,} categories; the limit is "
                f"{MAX_CATEGORIES}. Merge the rare ones or, if they are numbers, name an emission."
            )
        return cls(categories=tuple(counts.sort_values(ascending=False, kind="stable").index))

    @property
    def priors(self) -> dict[str, Prior]:
        shares = Prior("Dirichlet", (np.ones(len(self.categories[1:])),), ("category",))
        return super().priors | ({"shares": shares} if len(self.categories) > 2 else {})

    def read(self, frame: pd.DataFrame, name: str, trials: Floats) -> Floats:
        """Each category's position. One that the fit never saw says nothing about the state."""
        labels = column(frame, name)
        codes = level_codes(labels, self.categories)
        if len(unseen := as_text(labels[(codes < 0) & labels.notna()])):
            warnings.warn(
                f"Column {name!r} has {len(unseen):,} values in categories that the fit never "
                f"saw, such as {unseen.iloc[0]!r}. They are read as missing.",
                stacklevel=2,
            )
        return np.where(codes < 0, np.nan, codes)

    def allows(self, x: Floats, trials: Floats) -> Bools:
        return is_count(x) & (x < len(self.categories))

    def amount(self, x: Floats) -> Floats:
        return np.minimum(x, 1)

    def log_density(self, xp: Namespace, x: Floats, eta: Tensor, p: Parameters) -> Tensor:
        other = xp.log(xp.sigmoid(eta))
        if self.parameters:
            other = other + _of_category(xp.log(p["shares"]), x)
        return xp.where(x > 0, other, xp.log(xp.sigmoid(-eta)))

    def cdf(self, x: Floats, eta: Floats, p: Parameters) -> Tensor:
        shares = p["shares"] if self.parameters else np.ones((1, 1, 1))
        later = _of_category(1 - shares.cumsum(axis=-1), x)
        return 1 - special.expit(eta) * np.where(x > 0, later, 1)

    def draw(self, xp: Namespace, random: Random, eta: Tensor, p: Parameters) -> Tensor:
        other = random.binomial(1, xp.sigmoid(eta))
        if not self.parameters:
            return other
        pick = random.uniform(xp.zeros_like(eta), 1)
        passed = xp.cumsum(p["shares"], axis=-1)[..., :-1] < pick[..., None]
        return other * (1 + passed.sum(axis=-1))


def _of_category(shares: Tensor, x: Floats) -> Tensor:
    """(..., rows, 1, states), from (..., 1, states, shares) and `x` of shape (rows, 1, 1)."""
    shares = shares[..., 0, 0, :, :] if shares.ndim > 3 else shares[0]
    return shares.swapaxes(-1, -2)[..., np.maximum(x[..., 0] - 1, 0).astype(int), :]
