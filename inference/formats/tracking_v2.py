"""Format 2 of a tracking fit: its draws, and the model's form as JSON."""

import xarray as xr

from rarecast.inference.formats import fit_v1, sequences_v1, sequences_v2
from rarecast.inference.formats.storage import Contents
from rarecast.inference.hmm.tracking.fit import TrackingFit
from rarecast.models.arrays import Json
from rarecast.models.hmm.terms.covariates import Covariate, Factor
from rarecast.models.hmm.tracking.specification import (
    Layer,
    Pinned,
    Pooled,
    Season,
    TrackingSpecification,
)

_GROUPS = ("posterior", "sample_stats")
# The keys of each part. If a field is ever renamed, these stay, and the reader must translate.
_PLAIN = ("direction", "zone", "prevalence", "duration", "scale", "log_offset", "counts", "signed")
_SEASON = ("name", "shape", "period", "slots", "strength")
_POOLED = (
    "level",
    "level_spread",
    "magnitude",
    "spread",
    "power",
    "zero_share",
    "zero_weight",
    "wait",
)
_LAYER = ("centres", "spreads", "starts", "earlier")
_PINNED = (
    "memory",
    "season_memory",
    "spread_memory",
    "limit",
    "spike_limit",
    "caution",
    "count_noise",
    "relative_floor",
    "clustered",
    "quiet",
)


def write(fit: TrackingFit) -> Contents:
    """The fit without its rows."""
    spec = fit.spec
    model = {
        **_written(spec, _PLAIN),
        "states": spec.states,
        "columns": sequences_v1.write_columns(spec.columns),
        "clock": sequences_v2.write_clock(spec.clock),
        "seasons": [_written(season, _SEASON) for season in spec.seasons],
        "pooled": _written(spec.pooled, _POOLED),
        "pinned": _written(spec.pinned, _PINNED),
        "covariates": [_write_covariate(covariate) for covariate in spec.covariates],
        "layer": spec.layer and _written(spec.layer, _LAYER),
    }
    groups = {name: fit.idata[name].to_dataset() for name in _GROUPS if name in fit.idata}
    return Contents("tracking", 2, fit_v1.describe(fit, model), xr.DataTree.from_dict(groups))


def read(contents: Contents) -> TrackingFit:
    """The inverse of `write`."""
    saved = contents.description["model"]
    layer = saved["layer"] and Layer(
        centres=tuple(saved["layer"]["centres"]),
        spreads=tuple(saved["layer"]["spreads"]),
        starts=tuple(saved["layer"]["starts"]),
        earlier=tuple(map(tuple, saved["layer"]["earlier"])),
    )
    spec = TrackingSpecification(
        **{key: saved[key] for key in _PLAIN},
        states=tuple(saved["states"]),
        columns=sequences_v1.read_columns(saved["columns"]),
        clock=sequences_v2.read_clock(saved["clock"]),
        seasons=tuple(Season(**season) for season in saved["seasons"]),
        pooled=Pooled(**saved["pooled"]),
        pinned=Pinned(**saved["pinned"]),
        covariates=tuple(map(_read_covariate, saved["covariates"])),
        layer=layer,
    )
    return TrackingFit(idata=contents.arrays, spec=spec, **fit_v1.fields(contents.description))


def _write_covariate(covariate: Covariate) -> Json:
    ((factor, position),) = covariate.parts
    named = _written(factor, ("column", "labels", "levels", "reference"))
    return {**named, "position": position, **_written(covariate, ("centre", "spread"))}


def _read_covariate(saved: Json) -> Covariate:
    labels, levels = tuple(saved["labels"]), tuple(saved["levels"])
    factor = Factor(saved["column"], labels, levels, saved["reference"])
    return Covariate(((factor, saved["position"]),), saved["centre"], saved["spread"])


def _written(part: object, keys: tuple[str, ...]) -> Json:
    return {key: getattr(part, key) for key in keys}
