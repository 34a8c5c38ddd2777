"""What the Gibbs sampler of a model's rates provides, whichever the model."""

from abc import ABC, abstractmethod

import numpy as np
import xarray as xr

from rarecast.models.arrays import Array, Floats, Ints


class RateSampler(ABC):
    """One chain.

    Attributes
    ----------
    rates, total
        The rates of the occupied cells, and the sum of the rates of all cells.
    cost
        Roughly the seconds that a sweep takes. It is worked out from the model's size and never
        timed, so that a seed repeats a run.
    """

    rates: Floats
    total: float
    cost: float

    @abstractmethod
    def sweep(self, counts: Ints, exposure: float, gain: float) -> None:
        """Update every parameter, given that `counts` are Poisson(`exposure` * rates)."""

    @abstractmethod
    def scale_prior(self) -> tuple[float, float]:
        """(a, b) such that multiplying all rates by u multiplies the prior by u^a exp(-b u)."""

    def scale(self, u: float) -> None:
        """Multiply all rates by u."""
        self.rates, self.total = u * self.rates, u * self.total

    @abstractmethod
    def state(self) -> dict[str, Array]:
        """A copy of the parameters."""

    @abstractmethod
    def values_per_draw(self, whole: bool) -> int:
        """How many numbers `gather` keeps of a state."""

    @abstractmethod
    def gather(self, draws: dict[str, Array], whole: bool, rng: np.random.Generator) -> xr.DataTree:
        """Label the chains' states. `whole` asks for all the variables of a small `pymc_model`."""
