"""Format 2 of the fit of a plain PyMC model: its draws and the sampler's statistics."""

import xarray as xr

from rarecast.inference.formats import fit_v1
from rarecast.inference.formats.storage import Contents
from rarecast.inference.plain import PyMCFit

_GROUPS = ("posterior", "sample_stats")


def write(fit: PyMCFit) -> Contents:
    """The fit without its data. Labels that netCDF cannot hold, such as tuples, become text."""
    groups = {name: fit.idata[name].to_dataset() for name in _GROUPS if name in fit.idata}
    for name, group in groups.items():
        objects = {dim: group[dim].values for dim in group.dims if group[dim].dtype == object}
        plain = group.drop_vars([c for c in group.coords if set(group[c].dims) & set(objects)])
        groups[name] = plain.assign_coords({d: [*map(str, v)] for d, v in objects.items()})
    return Contents("pymc", 2, fit_v1.describe(fit, {}), xr.DataTree.from_dict(groups))


def read(contents: Contents) -> PyMCFit:
    """The inverse of `write`."""
    return PyMCFit(idata=contents.arrays, **fit_v1.fields(contents.description))
