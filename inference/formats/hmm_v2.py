"""Format 2 of the fit of a hidden Markov model, which adds terms and expanded states."""

from dataclasses import replace

from rarecast.inference.formats import hmm_v1, sequences_v2
from rarecast.inference.formats.storage import Contents
from rarecast.inference.hmm.fit import HMMFit
from rarecast.models.arrays import Json
from rarecast.models.errors import InputError
from rarecast.models.hmm.terms import TERMS
from rarecast.models.hmm.terms.base import FormulaTerm, Term
from rarecast.models.hmm.terms.covariates import Covariate, Factor, Slopes
from rarecast.models.hmm.terms.lags import Lags


def write(fit: HMMFit) -> Contents:
    """Format 1 where that can hold the fit. Otherwise its keys, and the new ones beside them."""
    spec = fit.spec
    if hmm_v1.holds(spec):
        return hmm_v1.write(fit)
    rest = replace(spec, clock=None, terms=(), transition_terms=())
    contents = hmm_v1.write(replace(fit, spec=rest))
    contents.description["model"]["specification"] |= {
        "clock": spec.clock and sequences_v2.write_clock(spec.clock),
        "terms": [_write_term(term) for term in spec.terms],
        "transition_terms": [_write_term(term) for term in spec.transition_terms],
        "order_by": spec.order_by,
        "duration_shapes": spec.duration_shapes,
    }
    return replace(contents, version=2)


def read(contents: Contents) -> HMMFit:
    """The inverse of `write`."""
    fit, saved = hmm_v1.read(contents), contents.description["model"]["specification"]
    spec = replace(
        fit.spec,
        clock=saved["clock"] and sequences_v2.read_clock(saved["clock"]),
        terms=tuple(map(_read_term, saved["terms"])),
        transition_terms=tuple(map(_read_term, saved["transition_terms"])),
        order_by=saved["order_by"],
        duration_shapes=tuple(saved["duration_shapes"]),
    )
    return replace(fit, spec=spec)


def _write_term(term: Term) -> Json:
    own: Json
    if isinstance(term, Slopes):
        factors = [*dict.fromkeys(factor for one in term.covariates for factor, _ in one.parts)]
        own = {
            "kind": "slopes",
            "factors": [
                {
                    "column": factor.column,
                    "labels": factor.labels,
                    "levels": factor.levels,
                    "reference": factor.reference,
                    "basis": factor.basis,
                }
                for factor in factors
            ],
            "covariates": [
                {
                    "parts": [(factors.index(factor), at) for factor, at in one.parts],
                    "centre": one.centre,
                    "spread": one.spread,
                }
                for one in term.covariates
            ],
        }
    elif isinstance(term, Lags):
        own = {"kind": "lags", "order": term.order, "form": term.form, "centre": term.centre}
    else:
        assert isinstance(term, FormulaTerm)
        own = {"kind": "call", "name": term.name, "column": term.column}
        own |= {"arguments": term.arguments, "low": term.low, "high": term.high}
    return own | {"switching": term.switching}


def _read_term(saved: Json) -> Term:
    switching = saved["switching"]
    if saved["kind"] == "slopes":
        factors = [
            Factor(f["column"], tuple(f["labels"]), tuple(f["levels"]), f["reference"], f["basis"])
            for f in saved["factors"]
        ]
        covariates = (
            Covariate(tuple((factors[i], at) for i, at in c["parts"]), c["centre"], c["spread"])
            for c in saved["covariates"]
        )
        return Slopes(covariates=tuple(covariates), switching=switching)
    if saved["kind"] == "lags":
        order, form, centre = saved["order"], saved["form"], saved["centre"]
        return Lags(order=order, form=form, centre=centre, switching=switching)
    if saved["name"] not in TERMS:
        raise InputError(f"The fit has a term {saved['name']!r}, which is new. Upgrade rarecast.")
    return TERMS[saved["name"]](
        column=saved["column"],
        arguments=tuple(saved["arguments"]),
        low=saved["low"],
        high=saved["high"],
        switching=switching,
    )
