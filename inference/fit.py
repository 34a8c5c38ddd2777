"""What every fit has: draws, the way they were drawn, a diagnosis, and a file."""

from dataclasses import dataclass, field
from typing import ClassVar

import pandas as pd
import xarray as xr

from rarecast.inference import formats
from rarecast.inference.diagnostics.diagnosis import Check, Diagnosis
from rarecast.inference.formats.atomic import PathLike
from rarecast.models.arrays import Json
from rarecast.models.declared import Model
from rarecast.models.display import Displayed


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Displayed):
    """A posterior, and what is needed to use it without its model.

    Attributes
    ----------
    idata
        The draws, as the DataTree that ArviZ takes.
    method
        The sampler that drew them.
    random_seed
        The seed that repeats the run.
    model
        The model that was fitted. A loaded fit has none.
    settings
        Plain JSON that is saved with the fit. The command line keeps its options here.
    """

    kind: ClassVar[str]

    idata: xr.DataTree
    method: str
    random_seed: int | None = None
    model: Model | None = None
    settings: Json = field(default_factory=dict)
    # Checks that needed the rows: they run once, when fitting, and are saved.
    data_checks: tuple[Check, ...] = ()

    def diagnose(self) -> Diagnosis:
        """Check that the sampler converged and that the model suits the data."""
        return Diagnosis((*self.sampler_checks(), *self.data_checks))

    def save(self, path: PathLike) -> None:
        """Write the fit as netCDF that `rarecast.load` and ArviZ open, whole or not at all."""
        formats.save(self, path)

    def to_xarray(self) -> xr.Dataset:
        """The posterior draws."""
        return self.idata["posterior"].to_dataset()

    def to_frame(self) -> pd.DataFrame:
        """ArviZ's summary of each parameter, with 95% intervals."""
        import arviz as az

        return az.summary(self.idata, ci_prob=0.95, round_to="none")

    def sampler_checks(self) -> list[Check]:
        """The checks of convergence, which need only the draws."""
        from rarecast.inference.diagnostics.convergence import convergence_checks

        return convergence_checks(self.idata)


def draws_in_words(fit: Fit) -> str:
    """Such as "4 chains of 1,000 by nuts"."""
    sizes = fit.idata["posterior"].sizes
    return f"{sizes['chain']} chains of {sizes['draw']:,} by {fit.method}"
