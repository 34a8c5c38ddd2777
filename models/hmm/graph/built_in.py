"""The observed variable of an `HMM`, with its labels and the data that `pm.set_data` can change."""

import pymc as pm

from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.graph.distribution import HiddenMarkov
from rarecast.models.hmm.graph.emitters import OwnEmission
from rarecast.models.hmm.graph.observed import Grid, as_data, check_padding
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.specification import Specification
from rarecast.models.hmm.terms.covariates import Slopes


def observe(likelihood: Likelihood, sequences: Sequences) -> None:
    """Add the variable to the model in context, which has the parameters already.

    The values, and each covariate that enters by one slope alone, are data named "<column>_data".
    """
    model, spec, rows = pm.modelcontext(None), likelihood.spec, likelihood.rows
    check_padding(likelihood.lengths, len(rows))
    grid = Grid.of(sequences) if len(sequences) == len(rows) else None  # else they are a part
    plain = _plain_covariates(spec) if grid else {}
    batched = grid is None or bool(sequences.columns.entity)
    emission = OwnEmission(likelihood, batched, tuple(plain.values()))
    values, first = emission.observed(), 1 - batched
    dims = ("entity", "step", "column")[first:][: values.ndim]
    labels = (*grid.coords(), sequences.columns.value)[first:] if grid else map(range, values.shape)
    model.add_coords(dict(zip(dims, labels, strict=False)))
    covariates = []
    for name, (column, centre) in plain.items():
        x = emission.spread(rows.design[:, column] + centre, centre)
        covariates.append(as_data(f"{name}_data", x, dims[: 2 - first]))
    initial, transition, *others = (model[name] for name in spec.dims)
    observed = as_data(f"{spec.observed_name}_data", values, dims)
    parts = (emission, *others, *covariates)
    HiddenMarkov(spec.observed_name, initial, transition, parts, observed=observed, dims=dims)


def _plain_covariates(spec: Specification) -> dict[str, tuple[int, float]]:
    """By name, the column of the design and the centre of each number that is used just once."""
    used = [name for term in (*spec.terms, *spec.transition_terms) for name in term.inputs]
    plain, first = {}, 0
    for term in () if spec.lags else spec.terms:
        for column, one in enumerate(term.covariates if isinstance(term, Slopes) else (), first):
            if one.label.isidentifier() and used.count(one.label) == 1:
                plain[one.label] = column, one.centre
        first += term.width
    return plain
