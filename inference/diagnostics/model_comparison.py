"""Which of several fits to the same data predicts it best."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.inference import sampling
from rarecast.inference.diagnostics.mixing import varies
from rarecast.inference.fit import Fit
from rarecast.inference.hmm.fit import HMMFit
from rarecast.inference.progress import log, showing_progress
from rarecast.inference.tables.dirichlet import DirichletFit
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.population.remainder import Cells
from rarecast.models.arrays import Floats, Seed
from rarecast.models.declared import Model
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError

# Under a difference of 4, its standard error is not to be trusted (Sivula et al., 2025).
_LEAST_DIFFERENCE = 4
_STANDARD_ERRORS = 2
_FORECAST = "forecast"


class _Scores(NamedTuple):
    unit: str
    elpd: Floats
    unreliable: int


@dataclass(frozen=True, repr=False, eq=False)
class ModelComparison(Displayed):
    """Fits ranked by expected log predictive density. `compare_models` makes it.

    Attributes
    ----------
    unit
        What is left out and predicted: an "entity", a "record", or the next step's "forecast".
    pointwise
        The log score of each unit under each model, as (model, unit).
    fits
        The fits, by name.
    """

    unit: str
    pointwise: xr.DataArray
    fits: dict[str, Fit]
    _table: pd.DataFrame

    @property
    def best(self) -> str:
        """The name of the fit that predicts best."""
        return str(self._table.index[0])

    @property
    def simplest(self) -> str:
        """The first fit, in the order given, that is not clearly worse than the best."""
        return next(name for name in self.fits if self._table.loc[name, "verdict"] != "worse")

    def to_frame(self) -> pd.DataFrame:
        """One row a model, the best first.

        `elpd` has the standard error `se`, and `elpd_diff`, its shortfall from the best, has
        `dse`. `weight` is the stacking weight. `unreliable` counts the units whose Pareto k is too
        high for their score to be trusted. The `verdict` is "best", "worse" or "cannot tell".
        """
        return self._table.copy()

    def to_xarray(self) -> xr.Dataset:
        """The same along the dimension `model`, and the `pointwise` scores."""
        return xr.Dataset.from_dataframe(self._table).assign(pointwise=self.pointwise)

    @override
    def card(self) -> Card:
        how = "a rolling forecast" if self.unit == _FORECAST else f"leaving out one {self.unit}"
        facts = {"best": self.best, "scored by": f"{how}, {self.pointwise.shape[1]:,} times"}
        if self._table["unreliable"].any():
            facts["caution"] = "some scores are unreliable, and flatter the more flexible models"
        return Card(f"Comparison of {len(self._table)} models", facts, self._table)


def compare_models[Name: Hashable](
    fits: Mapping[Name, Fit], *, random_seed: Seed = None, progressbar: bool = True
) -> ModelComparison:
    """Rank fits to the same data by how well they predict what they have not seen.

    Hidden Markov models leave out one entity at a time and tables one record, by `az.loo`.
    A single series is forecast one step ahead from its past alone. The emissions must be of one
    kind: a probability of a count or of a zero cannot be set against a density.

    Parameters
    ----------
    fits
        At least two fits, by name.
    random_seed
        For the refits of a rolling forecast. By default, each fit's own seed.
    progressbar
        False prints nothing.
    """
    checked, scores = _comparable(fits), {}
    seed = None if random_seed is None else sampling.whole_seed(random_seed)
    with showing_progress(progressbar):
        for name, fit in checked.items():
            log.info("Scoring %s", name)
            scores[name] = _score(fit, seed)
    unit = next(iter(scores.values())).unit
    elpd = np.array([score.elpd for score in scores.values()])
    pointwise = xr.DataArray(elpd, {"model": list(scores)}, ("model", unit))
    table = _ranked(pointwise)
    table["unreliable"] = [scores[name].unreliable for name in table.index]
    clear = -table["elpd_diff"] > np.maximum(_STANDARD_ERRORS * table["dse"], _LEAST_DIFFERENCE)
    table["verdict"] = ["best", *np.where(clear, "worse", "cannot tell")[1:]]
    return ModelComparison(unit, pointwise, dict(checked), table)


def fit_and_compare[Name: Hashable](
    models: Mapping[Name, Model], stage: str, draws: int | None, seed: Seed, progressbar: bool
) -> ModelComparison:
    """Fit each model from one seed, and rank them. `stage` is the log's format for a name."""
    fits, seed = {}, sampling.whole_seed(seed)
    with showing_progress(progressbar):
        for name, model in models.items():
            log.info(stage, name)
            fits[name] = sampling.fit(model, draws=draws, random_seed=seed, progressbar=False)
        return compare_models(fits, progressbar=False)


def _comparable[Name](fits: Mapping[Name, Fit]) -> dict[str, HMMFit | TableFit]:
    """The fits, once they are known to give probabilities to the same things."""
    named = isinstance(fits, Mapping) and all(isinstance(fit, Fit) for fit in fits.values())
    if not named or len(fits) < 2:
        raise InputError("Give at least two fits by name, as in {'two': fit, 'three': other_fit}.")
    checked = {}
    for name, fit in fits.items():
        if not isinstance(fit, HMMFit | TableFit):
            raise InputError(
                f"{name!r} is no fit of an HMM or a table. Compare it with az.compare."
            )
        checked[str(name)] = fit
    (first, reference, atoms), *others = ((n, *_data(n, fit)) for n, fit in checked.items())
    for other, data, own_atoms in others:
        if not data.equals(reference):
            raise InputError(
                f"{other!r} and {first!r} were fitted to different data, so their scores cannot be "
                "compared. Fit both to the same sequences or table, and with the same `ar`."
            )
        if own_atoms != atoms:
            raise InputError(
                f"One of {other!r} and {first!r} gives some values a probability where the other "
                "gives a density, so the winner would hang on the units. Compare emissions for "
                "counts with each other, and hurdles with each other."
            )
    return checked


def _data(name: str, fit: HMMFit | TableFit) -> tuple[pd.DataFrame, list[bool]]:
    """What the fit scores; and by column, whether its zeros, and all its values, have a mass."""
    if isinstance(fit, TableFit):
        return pd.DataFrame(np.column_stack([fit.table.codes, fit.table.counts])), []
    if fit.model is None:
        raise InputError(f"{name!r} holds no rows, since it was loaded or built. Fit it again.")
    sequences = fit.model.sequences
    values = sequences.frame[list(sequences.columns.value)]
    scored = fit.model.rows.filled(fit.spec, 0)[1]
    if len(sequences.entities) == 1:  # a rolling forecast never scores the first quarter
        scored &= sequences.step >= np.quantile(sequences.step, 0.25, method="lower")
    rows = values.set_axis(range(values.shape[1]), axis=1).assign(
        entity=sequences.entity_index, has_verdict=fit.model.rows.known >= 0, scored=scored
    )
    atoms = []
    for emission, x in zip(fit.spec.emissions, fit.model.rows.values.T, strict=True):
        hurdle = "idle" in emission.parameters and bool((x == 0).any())
        atoms += [emission.discrete or hurdle, emission.discrete]
    order = np.lexsort((sequences.step, sequences.entity_index))
    return rows.iloc[order].reset_index(drop=True), atoms


def _score(fit: HMMFit | TableFit, random_seed: int | None) -> _Scores:
    if isinstance(fit, HMMFit) and fit.model and len(fit.model.sequences.entities) == 1:
        return _Scores(_FORECAST, fit.rolling_forecast(random_seed=random_seed).values, 0)
    if isinstance(fit, DirichletFit):
        # Its closed form. Importance sampling cannot reach what a sample unique's absence does.
        by_cell = fit.log_predictive(Cells.of(fit.table), leave_one_out=True)
        return _Scores("record", np.repeat(by_cell, fit.table.counts), 0)
    return _leave_one_out(fit)


def _leave_one_out(fit: HMMFit | TableFit) -> _Scores:
    import arviz as az

    tree = fit.log_likelihood_draws().copy()
    (draws,) = tree["log_likelihood"].data_vars.values()
    draws = draws.transpose("chain", "draw", ...)
    unit = draws.dims[-1]
    # The records of a cell are alike, so one stands for them all.
    copies = fit.table.counts if isinstance(fit, TableFit) else np.ones(draws.shape[-1], int)
    draws = draws[..., copies.cumsum() - 1]
    elpd, unreliable = draws.values[0, 0].copy(), np.zeros(len(copies), bool)
    # ArviZ cannot smooth constant weights, such as those of an entity with no values.
    moving = varies(np.moveaxis(draws.values, -1, 0))
    if moving.any():
        tree["log_likelihood"] = draws.isel({unit: moving}).to_dataset()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Estimated shape parameter")  # counted instead
            loo = az.loo(tree, pointwise=True)
        elpd[moving], unreliable[moving] = loo.elpd_i, loo.pareto_k > loo.good_k
    return _Scores(str(unit), np.repeat(elpd, copies), int(copies[unreliable].sum()))


def _ranked(pointwise: xr.DataArray) -> pd.DataFrame:
    """`az.compare`, on scores however they were made."""
    import arviz as az
    from arviz_stats.utils import ELPDData

    # An entity's likelihood is too small for a float, and stacking needs only the ratios.
    relative = pointwise - pointwise.max("model")
    estimates = {
        scores["model"].item(): ELPDData(
            elpd=float(scores.sum()),
            se=float(np.sqrt(scores.size * scores.var(ddof=1))),
            p=np.nan,
            n_samples=0,
            n_data_points=scores.size,
            scale="log",
            warning=False,
            good_k=None,
            elpd_i=ratios,
        )
        for scores, ratios in zip(pointwise, relative, strict=True)
    }
    ranked = az.compare(estimates, round_to="none")
    return ranked[["elpd", "se", "elpd_diff", "dse", "weight"]].astype(float).rename_axis("model")
