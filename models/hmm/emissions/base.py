"""What an emission family provides.

In every formula `x` and `trials` are NumPy arrays, `eta` is the linked mean, and `p` holds the
other parameters by name. They broadcast against each other, states on the last axis.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from rarecast.models.arrays import Bools, Floats
from rarecast.models.frames import numbers, refuse
from rarecast.models.hmm.maths import LOG, NUMPY, Link, Namespace, Parameters, Random, Tensor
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
    def log_density(
        self, xp: Namespace, x: Floats, trials: Floats, eta: Tensor, p: Parameters
    ) -> Tensor:
        """The log-density of `x`."""

    @abstractmethod
    def interval(
        self, x: Floats, trials: Floats, eta: Floats, p: Parameters
    ) -> tuple[Floats, Floats]:
        """P(X < x) and P(X <= x)."""

    @abstractmethod
    def draw(
        self, xp: Namespace, random: Random, trials: Floats, eta: Tensor, p: Parameters
    ) -> Tensor:
        """One value for each entry of `eta`. `random` has the methods of a NumPy generator."""

    @property
    def priors(self) -> dict[str, Prior]:
        """The parameters, `mean` first, each with its default prior."""
        return {"mean": Prior("LogNormal", (self.centre, 2))}

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters other than `mean`."""
        return tuple(self.priors)[1:]

    def conjugate(self, name: str, x: Floats, size: Floats) -> tuple[str, float, float] | None:
        """The prior family that is conjugate for `name`, and what `x` adds to its two parameters.

        `size` is each value's trials or exposure.
        """
        return None

    def fuses(self, has_offset: bool) -> bool:
        """Whether the kernel can compute the log-density itself; see `ExponentialFamily`."""
        return False

    def read(self, frame: pd.DataFrame, name: str, trials: Floats) -> Floats:
        """A column as numbers in the support, NaN where missing."""
        x = numbers(frame, name)
        refuse(name, ~np.isnan(x) & ~self.allows(x, trials), lambda row: self._outside(x[row]))
        return x

    def informative(self, x: Floats) -> Bools:
        """Which values bear on the mean."""
        return ~np.isnan(x)

    def amount(self, x: Floats) -> Floats:
        """The quantity of which `mean` is the mean."""
        return x

    def linked_mean(self, total: Tensor, size: Tensor) -> Tensor:
        """A finite estimate of the linked mean, from a sum of values and of their sizes."""
        return self.link.apply(NUMPY, total / size)

    def scaled_to(self, x: Floats, size: Floats) -> Self:
        """The family, placed on the informative values `x`."""
        return replace(self, centre=float(self.linked_mean(self.amount(x).sum(), size.sum())))

    def _outside(self, value: float) -> str:
        return (
            f"{value:g} cannot come from the {self.name} emission, which takes {self.support}. "
            "Correct it, or fit with another emission."
        )


@dataclass(frozen=True)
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
        """It does."""
        return True

    def log_density(
        self, xp: Namespace, x: Floats, trials: Floats, eta: Tensor, p: Parameters
    ) -> Tensor:
        """The sum of the products."""
        pairs = zip(self.natural(xp, eta, p), self.statistics(xp, x, trials, None), strict=False)
        return sum(coefficient * statistic for coefficient, statistic in pairs)


def is_count(x: Floats) -> Bools:
    """Which values are whole and not negative."""
    return np.asarray((x >= 0) & (x == np.floor(x)))
