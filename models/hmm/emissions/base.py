"""What an emission family provides.

In every formula `x` is a NumPy array, `eta` is the linked mean, and `p` holds the other parameters
by name, with the rows' "trials" among them. They broadcast against each other, with the states on
the last axis.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from rarecast.models.arrays import Bools, Floats
from rarecast.models.frames import numbers, refuse
from rarecast.models.hmm.maths import LOG, LOGIT, NUMPY, Link, Namespace, Parameters, Random, Tensor
from rarecast.models.hmm.priors import Prior


@dataclass(frozen=True)
class Emission(ABC):
    """The distribution of one observed column in each state.

    `centre` and `spread` place the data on the scale of the link. The priors are written in terms
    of them, which is why a change of units changes no belief.
    """

    name: ClassVar[str]
    link: ClassVar[Link] = LOG
    support: ClassVar[str]
    discrete: ClassVar[bool] = False
    needs_trials: ClassVar[bool] = False

    centre: float = 0.0
    spread: float = 1.0
    categories: tuple[str, ...] = ()

    @abstractmethod
    def allows(self, x: Floats, trials: Floats) -> Bools:
        """Which values lie in the support."""

    @abstractmethod
    def log_density(self, xp: Namespace, x: Floats, eta: Tensor, p: Parameters) -> Tensor:
        """The log-density of `x`."""

    @abstractmethod
    def cdf(self, x: Floats, eta: Floats, p: Parameters) -> Tensor:
        """P(X <= x)."""

    @abstractmethod
    def draw(self, xp: Namespace, random: Random, eta: Tensor, p: Parameters) -> Tensor:
        """One value for each entry of `eta`. `random` has the methods of a NumPy generator."""

    @property
    def priors(self) -> dict[str, Prior]:
        """The parameters, `mean` first, each with its default prior."""
        return {
            "mean": Prior("LogitNormal" if self.link is LOGIT else "LogNormal", (self.centre, 2))
        }

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters other than `mean`."""
        return tuple(self.priors)[1:]

    def conjugate(self, name: str, x: Floats, size: Floats) -> tuple[str, float, float] | None:
        """The prior family that is conjugate for `name`, and what `x` adds to its two parameters.

        `size` is each value's trials or exposure.
        """
        return None

    def interval(self, x: Floats, eta: Floats, p: Parameters) -> tuple[Floats, Floats]:
        """P(X < x) and P(X <= x)."""
        up_to = self.cdf(x, eta, p)
        return self.cdf(np.maximum(x - 1, 0), eta, p) * (x > 0) if self.discrete else up_to, up_to

    def read(self, frame: pd.DataFrame, name: str, trials: Floats) -> Floats:
        """A column as numbers in the support, NaN where missing."""
        x = numbers(frame, name)
        if not (allowed := self.allows(x, trials)).all():
            refuse(name, ~np.isnan(x) & ~allowed, lambda row: self._outside(x[row]))
        return x

    def informative(self, x: Floats) -> Bools:
        """Which values bear on the mean."""
        return ~np.isnan(x)

    def amount(self, x: Floats) -> Floats:
        """The quantity of which `mean` is the mean."""
        return x

    def linked_mean(self, total: Tensor, size: Tensor) -> Tensor:
        """A finite estimate of the linked mean, from a sum of values and of their sizes."""
        if self.discrete:  # half a count is added to each outcome, so that zero has a log
            total = total + 0.5
            return np.log(total / (size + 1 - total if self.link is LOGIT else size))
        return self.link.apply(NUMPY, total / size)

    def scaled_to(self, x: Floats, size: Floats) -> Self:
        """The family, placed on the informative values `x`."""
        return replace(self, centre=float(self.linked_mean(self.amount(x).sum(), size.sum())))

    def _outside(self, value: float) -> str:
        return (
            f"{value:g} cannot come from the {self.name} emission, which takes {self.support}. "
            "Correct it, or fit with another emission."
        )


class ExponentialFamily(Emission):
    """A family whose log-density is a sum of statistics times natural parameters.

    The kernel forms that sum as it goes, so no array of rows by states ever exists.
    """

    @abstractmethod
    def statistics(
        self, xp: Namespace, x: Floats, trials: Floats, offset: Tensor | None
    ) -> list[Tensor]:
        """Functions of the row alone. `offset` adds to the linked mean."""

    @abstractmethod
    def natural(self, xp: Namespace, eta: Tensor, p: Parameters) -> list[Tensor]:
        """The coefficient of each statistic. Those that only an offset needs come last."""

    def fuses(self, has_offset: bool) -> bool:
        """Whether the sum still holds where each row adds an offset to the linked mean."""
        return True

    def log_density(self, xp: Namespace, x: Floats, eta: Tensor, p: Parameters) -> Tensor:
        """The sum of the products."""
        pairs = zip(
            self.natural(xp, eta, p), self.statistics(xp, x, p["trials"], None), strict=False
        )
        return sum(coefficient * statistic for coefficient, statistic in pairs)


def is_count(x: Floats) -> Bools:
    """Which values are whole and not negative."""
    return np.asarray((x >= 0) & (x == np.floor(x)))
