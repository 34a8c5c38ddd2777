"""Opening a saved fit of any kind."""

from typing import cast

from rarecast.inference import formats
from rarecast.inference.fit import Fit
from rarecast.inference.formats.atomic import PathLike


def load(path: PathLike) -> Fit:
    """Open a fit that `fit.save` wrote. Nothing in the file is run, and PyMC is not imported."""
    return cast("Fit", formats.load(path, "fit", formats.FITS))
