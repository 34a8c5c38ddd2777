"""Format 1 of the fit of a hidden Markov model: its draws, and the model's form as JSON."""

import xarray as xr

from rarecast.inference.formats import fit_v1, sequences_v1
from rarecast.inference.formats.storage import Contents
from rarecast.inference.hmm.fit import HMMFit
from rarecast.models.arrays import Json
from rarecast.models.hmm.emissions import FAMILIES, Emission
from rarecast.models.hmm.specification import Specification
from rarecast.models.hmm.terms.base import Term
from rarecast.models.hmm.terms.covariates import Covariate, Factor, Slopes

_GROUPS = ("posterior", "sample_stats")


def holds(spec: Specification) -> bool:
    """Whether this format has a place for all of a model's form."""
    same = (_read_terms(_write_terms(t)) == t for t in (spec.terms, spec.transition_terms))
    newer = spec.order_by or spec.duration_shapes
    return all(same) and sequences_v1.holds(spec.clock) and not newer


def write(fit: HMMFit) -> Contents:
    """The fit without its rows."""
    spec = fit.spec
    specification = {
        "states": spec.states,
        "emissions": [_write_emission(emission) for emission in spec.emissions],
        "columns": spec.columns and sequences_v1.write_columns(spec.columns),
        "clock": spec.clock and sequences_v1.write_clock(spec.clock),
        "order": spec.order,
        "level_points": spec.level_points,
        "covariates": _write_terms(spec.terms),
        "transition_covariates": _write_terms(spec.transition_terms),
        "shared": spec.shared,
        "prevalence": spec.prevalence,
        "duration": spec.duration,
        "rare": spec.rare,
    }
    model = {"specification": specification, "belief_draws": fit.belief_draws}
    groups = {name: fit.idata[name].to_dataset() for name in _GROUPS if name in fit.idata}
    return Contents("hmm", 1, fit_v1.describe(fit, model), xr.DataTree.from_dict(groups))


def read(contents: Contents) -> HMMFit:
    """The inverse of `write`."""
    model = contents.description["model"]
    saved = model["specification"]
    spec = Specification(
        states=tuple(saved["states"]),
        emissions=tuple(map(_read_emission, saved["emissions"])),
        columns=saved["columns"] and sequences_v1.read_columns(saved["columns"]),
        clock=saved["clock"] and sequences_v1.read_clock(saved["clock"]),
        order=saved["order"],
        level_points=saved["level_points"],
        terms=_read_terms(saved["covariates"]),
        transition_terms=_read_terms(saved["transition_covariates"]),
        shared=tuple(saved["shared"]),
        prevalence=saved["prevalence"],
        duration=saved["duration"],
        rare=saved["rare"],
    )
    return HMMFit(
        idata=contents.arrays,
        spec=spec,
        belief_draws=model["belief_draws"],
        **fit_v1.fields(contents.description),
    )


def _write_emission(emission: Emission) -> Json:
    return {
        "family": emission.name,
        "centre": emission.centre,
        "spread": emission.spread,
        "categories": emission.categories,
    }


def _read_emission(saved: Json) -> Emission:
    family = FAMILIES[saved["family"]]
    return family(saved["centre"], saved["spread"], tuple(saved["categories"]))


def _write_terms(terms: tuple[Term, ...]) -> list[Json]:
    return [
        {
            "column": factor.column,
            "level": factor.levels[position] if factor.levels else None,
            "centre": covariate.centre,
            "spread": covariate.spread,
        }
        for term in terms
        if isinstance(term, Slopes)
        for covariate in term.covariates
        for factor, position in covariate.parts
    ]


def _read_terms(saved: list[Json]) -> tuple[Term, ...]:
    covariates = []
    for one in saved:
        name, level = one["column"], one["level"]
        levels = tuple(s["level"] for s in saved if s["column"] == name and s["level"] is not None)
        factor = Factor(name, tuple(f"{name}={own}" for own in levels) or (name,), levels)
        part = factor, 0 if level is None else levels.index(level)
        covariates.append(Covariate((part,), one["centre"], one["spread"]))
    return (Slopes(covariates=tuple(covariates)),) if covariates else ()
