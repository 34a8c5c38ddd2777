"""Format 1 of the fit of a table: its draws, the table's counts, and its family's own JSON."""

import numpy as np
import xarray as xr

from rarecast.inference.formats import fit_v1
from rarecast.inference.formats.storage import Contents
from rarecast.inference.tables.dirichlet import DirichletFit
from rarecast.inference.tables.fit import Parts, TableFit
from rarecast.inference.tables.own_model import OwnFit
from rarecast.inference.tables.rates import fit as rates
from rarecast.models.arrays import Json
from rarecast.models.tables.data.keys import Key
from rarecast.models.tables.data.resolution import resolutions
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.loglinear.model import LogLinear
from rarecast.models.tables.model import RateModel
from rarecast.models.tables.network.model import Network
from rarecast.models.tables.network.search import Node

_OF_RATES = {"loglinear": rates.LogLinearFit, "network": rates.NetworkFit, "stack": rates.StackFit}


def write(fit: TableFit) -> Contents:
    """The fit without its rows, and without the log-likelihood of its records."""
    arrays = fit.idata.copy()  # `drop_nodes` would copy a stack's many groups twice
    if "log_likelihood" in arrays:
        del arrays["log_likelihood"]
    if fit.family == "own" or fit.method == "own sampler":
        # A user's trace may hold their rows, and attributes that netCDF cannot.
        kept = [name for name in ("posterior", "sample_stats") if name in arrays.children]
        arrays = xr.DataTree.from_dict({n: arrays[n].to_dataset().drop_attrs() for n in kept})
    arrays["table"], table = _write_table(fit.table)
    match fit:
        case DirichletFit():
            particulars: Json = {"alpha": fit.alpha}
        case OwnFit():
            particulars = {"var_name": fit.var_name}
        case rates.RateFit():
            particulars = {"members": [_write_model(member.model) for member in fit.members]}
        case _:
            raise TypeError(f"Format 1 has no family {fit.family!r}.")
    model = {"family": fit.family, "table": table, "particulars": particulars}
    return Contents("tables", 1, fit_v1.describe(fit, model), arrays)


def read(contents: Contents) -> TableFit:
    """The inverse of `write`."""
    model, arrays = contents.description["model"], contents.arrays
    family, particulars, idata = model["family"], model["particulars"], arrays.drop_nodes("table")
    table = _read_table(arrays["table"].to_dataset(), model["table"])
    parts = Parts(idata=idata, table=table, model=None, **fit_v1.fields(contents.description))
    if family == "dirichlet":
        return DirichletFit(alpha=particulars["alpha"], **parts)
    if family == "own":
        return OwnFit(var_name=particulars["var_name"], **parts)
    draws = (
        [t for _, t in sorted(idata["members"].children.items())] if family == "stack" else [idata]
    )
    models = [_read_model(saved, table) for saved in particulars["members"]]
    for model in models:
        model.remnants = np.empty((2, 0))  # a clump that was cut short was a solitary row
    members = tuple(rates.member_class(m)(m, own) for m, own in zip(models, draws, strict=True))
    return _OF_RATES[family](members=members, **parts)


def _write_table(table: Table) -> tuple[xr.Dataset, Json]:
    codes = table.codes.astype(np.min_scalar_type(max(table.shape)))
    arrays = xr.Dataset(
        {"codes": (("cell", "key"), codes), "counts": ("cell", table.counts)},
        attrs={"notice": "Confidential: these are the counts of every cell of the sample."},
    )
    if table.weights is not None:
        arrays["weights"] = ("cell", table.weights)
    keys = [
        {"name": key.name, "levels": key.levels, "ordinal": key.ordinal, "edges": key.edges}
        for key in table.key_list
    ]
    zeros = [[np.flatnonzero(mask).tolist() for mask in region] for region in table.structural]
    return arrays, {"keys": keys, "structural_zeros": zeros}


def _read_table(arrays: xr.Dataset, description: Json) -> Table:
    """The table, which has no rows."""
    keys = tuple(
        Key(k["name"], tuple(k["levels"]), k["ordinal"], k["edges"] and tuple(k["edges"]))
        for k in description["keys"]
    )
    structural = tuple(
        tuple(np.isin(range(len(k.levels)), codes) for k, codes in zip(keys, region, strict=True))
        for region in description["structural_zeros"]
    )
    codes, counts = (arrays[name].to_numpy().astype(np.int64) for name in ("codes", "counts"))
    weights = arrays["weights"].to_numpy() if "weights" in arrays else None
    return Table(key_list=keys, codes=codes, counts=counts, weights=weights, structural=structural)


def _write_model(model: RateModel) -> Json:
    """A log-linear structure is each key's group. A network's is each node's target and parents."""
    options: Json = {"prior": model.prior, "clumps": model.clumps}
    if isinstance(model, LogLinear):
        options["terms"] = model.order or [term for term in model.terms if term]
        return {"kind": "loglinear", "options": options, "structure": model.design.groups.tolist()}
    assert isinstance(model, Network)
    options["parents"] = model.parents
    nodes = [[(part.key, part.rank) for part in (n.target, *n.parents)] for n in model.nodes]
    return {"kind": "network", "options": options, "structure": nodes}


def _read_model(saved: Json, table: Table) -> LogLinear | Network:
    options, ladders = saved["options"], resolutions(table)
    prior, clumps = options["prior"], options["clumps"]
    if saved["kind"] == "loglinear":
        loglinear = LogLinear(table, options["terms"], prior=prior, clumps=clumps)
        loglinear.design = loglinear.lay_out(saved["structure"])
        return loglinear
    network = Network(table, parents=options["parents"], prior=prior, clumps=clumps)
    nodes = [[ladders[key][rank] for key, rank in node] for node in saved["structure"]]
    network.nodes = [Node(target, tuple(parents)) for target, *parents in nodes]
    return network
