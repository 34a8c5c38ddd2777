"""How far the decisions move when the priors do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack, cast, override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.comparisons.outcome import DecisionOptions, Outcome, decider
from rarecast.inference import sampling
from rarecast.inference.fit import Fit
from rarecast.inference.progress import log, showing_progress
from rarecast.models.arrays import Bools, Seed
from rarecast.models.declared import Model, refuse_edited
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.hmm.maths import Tensor
from rarecast.models.hmm.model import HMM
from rarecast.models.hmm.tracking.model import TrackingHMM
from rarecast.models.tables.model import Prior, TableModel

type Priors = Mapping[str, Tensor] | Prior

_AS_FITTED = "as fitted"
_RESEEDED = "same priors, another seed"


def prior_sensitivity(
    fit: Fit,
    priors: Mapping[str, Priors] | Sequence[Priors] | None = None,
    *,
    draws: int | None = None,
    tune: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    **decision: Unpack[DecisionOptions],
) -> "PriorSensitivity":
    """Fit again under other priors, and count the decisions that change.

    One more fit keeps the priors and changes the seed, to show what chance alone changes.

    Parameters
    ----------
    fit
        A fit of either job that still has its model, as a loaded one does not.
    priors
        The alternatives, as a list or by label, each in the form that `model.with_priors` takes.
        By default wider and narrower priors or, for a `Dirichlet`, the other flattening constants.
    draws, tune, progressbar
        As in `fit`.
    random_seed
        By default, the fit's seed.
    **decision
        How to decide: `costs` and `capacity` for an HMM; `population_size`, `threshold` and `fdr`
        for a table.
    """
    if not isinstance(fit, Fit) or not isinstance(fit.model, HMM | TrackingHMM | TableModel):
        raise InputError(
            "Other priors need the model and its rows. Pass the result of fit(model), "
            "not a model, a loaded fit or the fit of a plain PyMC model."
        )
    refuse_edited(fit.model, "A change of priors", "Build and edit a model for each prior.")
    outcome_of = decider(fit.model, decision)
    others = _labelled(fit.model.alternative_priors() if priors is None else priors)
    models = {_RESEEDED: fit.model} | {label: _under(fit.model, p) for label, p in others.items()}
    seed = sampling.whole_seed(fit.random_seed if random_seed is None else random_seed)
    fits, rng = {_AS_FITTED: fit}, np.random.default_rng(seed)
    with showing_progress(progressbar):
        for label, model in models.items():
            log.info("Fitting again: %s", label)
            supported = fit.method in sampling.samplers_for(model)
            fits[label] = sampling.fit(
                model,
                method=fit.method if supported else "auto",
                draws=draws,
                tune=tune,
                chains=fit.to_xarray().sizes["chain"],
                random_seed=rng,
                progressbar=False,
            )
        outcomes = {label: outcome_of(each) for label, each in fits.items()}
    return PriorSensitivity(fits, outcomes, {label: f.diagnose().ok for label, f in fits.items()})


def _labelled(priors: Mapping[str, Priors] | Sequence[Priors]) -> dict[str, Priors]:
    if isinstance(priors, list | tuple):
        priors = {_label(number, each): each for number, each in enumerate(priors, 1)}
    if not isinstance(priors, Mapping) or not priors:
        raise InputError("Give the other priors as a list, or as a dict from labels to priors.")
    for label in {_AS_FITTED, _RESEEDED} & set(priors):
        raise InputError(f"The label {label!r} is taken. Choose another.")
    return {str(label): alternative for label, alternative in priors.items()}


def _under(model: HMM | TrackingHMM | TableModel, priors: Priors) -> Model:
    if isinstance(model, TableModel):
        return model.with_priors(cast("Prior", priors))
    if not isinstance(priors, Mapping):
        raise InputError(
            "Each alternative is a dict by parameter, as in [{'mean': pm.Gamma.dist(2, 0.1)}]."
        )
    return model.with_priors(priors)


def _label(number: int, alternative: Priors) -> str:
    if isinstance(alternative, Mapping):
        return f"{number}: {', '.join(map(str, alternative))}"
    return str(alternative)


@dataclass(frozen=True, repr=False, eq=False)
class PriorSensitivity(Displayed):
    """What `prior_sensitivity` found.

    Attributes
    ----------
    fits
        By label: the fit as given, the same under another seed, and one for each other prior.
    """

    fits: dict[str, Fit]
    _outcomes: dict[str, Outcome]
    _diagnosis_ok: dict[str, bool]

    @property
    def fragile(self) -> Bools:
        """For each row, or each occupied cell, whether some other prior changes its decision."""
        changed = self.to_xarray()["changed"].drop_sel(prior=[_AS_FITTED, _RESEEDED])
        return np.asarray(changed.any("prior"))

    def to_frame(self) -> pd.DataFrame:
        """One row a prior.

        First come the totals that the decisions add up to. `decisions_changed` is a share of the
        rows or cells. `mean_shift` and `largest_shift` are those of a state's probability, of
        `p_rare`, or of `surprise` where the file is the population.
        """
        base = self._outcomes[_AS_FITTED]
        rows = [
            outcome.totals
            | {
                "decisions_changed": outcome.changed(base).mean(),
                "mean_shift": outcome.shift(base).mean(),
                "largest_shift": outcome.shift(base).max(),
                "diagnosis_ok": self._diagnosis_ok[label],
            }
            for label, outcome in self._outcomes.items()
        ]
        return pd.DataFrame(rows, pd.Index(self._outcomes, name="prior"))

    def to_xarray(self) -> xr.Dataset:
        """The same along `prior`; and by `row` or `cell`, what `changed` and how far it `moved`."""
        base, outcomes = self._outcomes[_AS_FITTED], self._outcomes.values()
        dims = "prior", "cell" if self.fits[_AS_FITTED].kind == "tables" else "row"
        return xr.Dataset.from_dataframe(self.to_frame()).assign(
            changed=(dims, [outcome.changed(base) for outcome in outcomes]),
            moved=(dims, [outcome.shift(base) for outcome in outcomes]),
        )

    @override
    def card(self) -> Card:
        fragile = self.fragile
        return Card(
            f"Other priors change {fragile.sum():,} of {len(fragile):,} decisions",
            {"shifts are in": self._outcomes[_AS_FITTED].measure_name},
            self.to_frame(),
        )
