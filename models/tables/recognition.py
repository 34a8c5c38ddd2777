"""Which of rarecast's own models some draws are of, read from their variables and labels."""

import re

import xarray as xr

from rarecast.models.errors import InputError
from rarecast.models.tables.clumps.model import PARAMETERS
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.dirichlet import Dirichlet
from rarecast.models.tables.loglinear.model import LogLinear
from rarecast.models.tables.model import Prior, TableModel
from rarecast.models.tables.network.model import Network


def model_behind(idata: xr.DataTree, table: Table) -> TableModel | None:
    """The model that these draws are of, or None if it is not one of ours."""
    posterior, prior = idata["posterior"], _prior(idata)
    clumps = PARAMETERS[0] in posterior
    if "effect" in posterior.coords and "total" in posterior:
        if prior is None and "coefficient" in posterior:
            raise InputError(
                "These draws do not record their prior. Pass the model, not its table."
            )
        terms = dict.fromkeys(
            tuple(key for key in table.keys if re.search(f"(^|, ){re.escape(key)}=", label))
            for label in posterior["effect"].to_numpy()
        )
        return LogLinear(table, filter(None, terms), prior=prior or "learned", clumps=clumps)
    if "layer" in posterior.coords and "log_concentration" in posterior:
        layers = posterior["layer"].to_numpy().tolist()
        learned = Network(table, prior=prior or "learned", clumps=clumps)
        if learned.layer_names() == layers:
            return learned
        named = (layer.partition(" | ") for layer in layers)
        parents = {
            key: [parent for parent in given.split(", ") if parent in table.keys]
            for key, _, given in named
            if key in table.keys
        }
        return Network(table, parents=parents, prior=learned.prior, clumps=clumps)
    if isinstance(prior, float) and set(posterior.dims) >= {"cell"} and "p" in posterior:
        return Dirichlet(table, prior=prior)
    return None


def in_order(idata: xr.DataTree, model: TableModel) -> xr.DataTree:
    """The draws, with their labels in the model's order. Those of another model are refused."""
    for dim, labels in model.coords().items():
        given = idata["posterior"].coords.get(dim)
        if given is None or given.dtype.kind not in "OUT" or list(given.values) == list(labels):
            continue
        if set(given.values) != set(labels):
            raise InputError(
                f"The labels of {dim!r} in these draws are not those of this table's "
                f"{type(model).__name__}. Pass the model that was sampled."
            )
        idata = idata.copy()
        idata["posterior"] = idata["posterior"].to_dataset().sel({dim: list(labels)})
    return idata


def _prior(idata: xr.DataTree) -> Prior | None:
    if "constant_data" not in idata or "prior" not in idata["constant_data"]:
        return None
    values = idata["constant_data"]["prior"].to_numpy().ravel().tolist()
    return (values[0], values[1]) if len(values) == 2 else values[0] if len(values) == 1 else None
