"""Which interactions a table supports."""

from collections.abc import Iterable, Mapping

from rarecast.inference.diagnostics.model_comparison import ModelComparison, fit_and_compare
from rarecast.models.arrays import Seed
from rarecast.models.errors import InputError
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.loglinear.model import LogLinear
from rarecast.models.tables.model import Prior

type Terms = int | Iterable[str | Iterable[str]]


def compare_terms(
    table: Table,
    terms: Mapping[str, Terms] | Iterable[Terms] | None = None,
    *,
    prior: Prior = "learned",
    clumps: bool = False,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> ModelComparison:
    """Fit a `LogLinear` with each set of terms, and rank them by leaving out one record.

    `simplest` names the first that predicts about as well as the best, and `fits` has them all.

    Parameters
    ----------
    terms
        The models' `terms`, simplest first, as a list or by name. By default they are independence,
        all two-way terms but one for each of those terms, and all two-way terms.
    prior, clumps
        As for `LogLinear`. Clumps are off, since they can stand in for a missing term.
    draws, random_seed, progressbar
        As in `fit`.
    """
    if terms is None:
        pairs = [term for term in LogLinear(table).terms if len(term) == 2]
        fewer = {f"without {' x '.join(p)}": [q for q in pairs if q != p] for p in pairs}
        usual: dict[str, Terms] = {"independence": 1, **(fewer if len(pairs) > 1 else {})}
        terms = usual | {"all 2-way terms": 2}
    listed = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else []
    candidates = terms.values() if isinstance(terms, Mapping) else listed
    models = [LogLinear(table, own, prior=prior, clumps=clumps) for own in candidates]
    names = listed if isinstance(terms, Mapping) else map(_name, models)
    named = dict(zip(map(str, names), models, strict=True))
    if len(named) < 2:
        raise InputError("Give at least two sets of terms, such as [1, [('hair', 'eye')], 2].")
    return fit_and_compare(named, "Fitting the model: %s", draws, random_seed, progressbar)


def _name(model: LogLinear) -> str:
    interactions = [" x ".join(term) for term in model.terms if len(term) > 1]
    if interactions and model.order:
        return f"all {model.order}-way terms"
    return ", ".join(interactions) or "independence"
