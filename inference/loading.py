"""Opening a saved fit of either job."""

from importlib import import_module

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.fit import Fit
from rarecast.inference.formats.storage import PathLike, reading
from rarecast.models.errors import InputError

_FITS = {"hmm": "HMMFit", "tables": "TableFit"}


def load(path: PathLike) -> Fit:
    """Open a fit that `fit.save` wrote. Nothing in the file is run, and PyMC is not imported."""
    with reading(path, "fit") as (tree, description):
        kind = description["kind"]
        if kind not in _FITS:
            raise InputError(f"{str(path)!r} holds a {kind!r}, not a fit. Give the fit's file.")
        fit_class: type[Fit] = getattr(import_module(f"rarecast.inference.{kind}.fit"), _FITS[kind])
        return fit_class.restore(
            tree,
            description["model"],
            method=description["method"],
            random_seed=description["random_seed"],
            settings=description["settings"],
            data_checks=tuple(Check(**check) for check in description["data_checks"]),
        )
