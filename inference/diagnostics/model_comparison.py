"""Which of several fits to the same data predicts it best."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.inference.diagnostics.mixing import varies
from rarecast.inference.fit import Fit
from rarecast.inference.progress import log, showing_progress
from rarecast.inference.sampling import whole_seed
from rarecast.inference.tables.population.remainder import Cells
from rarecast.models.arrays import Floats, Seed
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


def compare_models(
    fits: Mapping[Any, Any], *, random_seed: Seed = None, progressbar: bool = True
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
    _check(fits)
    seed = None if random_seed is None else whole_seed(random_seed)
    scores = {}
    with showing_progress(progressbar):
        for name, fit in fits.items():
            log.info("Scoring %s", name)
            scores[str(name)] = _score(fit, seed)
    unit = next(iter(scores.values())).unit
    pointwise = xr.DataArray(
        np.array([score.elpd for score in scores.values()]),
        {"model": list(scores)},
        ("model", unit),
    )
    table = _ranked(pointwise)
    table["unreliable"] = [scores[name].unreliable for name in table.index]
    clear = -table["elpd_diff"] > np.maximum(_STANDARD_ERRORS * table["dse"], _LEAST_DIFFERENCE)
    table["verdict"] = ["best", *np.where(clear, "worse", "cannot tell")[1:]]
    return ModelComparison(unit, pointwise, {str(name): fit for name, fit in fits.items()}, table)


def _check(fits: Mapping[Any, Any]) -> None:
    named = isinstance(fits, Mapping) and all(isinstance(fit, Fit) for fit in fits.values())
    if not named or len(fits) < 2:
        raise InputError("Give at least two fits by name, as in {'two': fit, 'three': other_fit}.")
    (first, reference), *others = ((name, _data(name, fit)) for name, fit in fits.items())
    for name, data in others:
        if not data.equals(reference):
            raise InputError(
                f"{name!r} and {first!r} were fitted to different data, so their scores cannot be "
                "compared. Fit both to the same sequences or table, and with the same `ar`."
            )
        if _atoms(fits[name]) != _atoms(fits[first]):
            raise InputError(
                f"One of {name!r} and {first!r} gives some values a probability where the other "
                "gives a density, so the winner would hang on the units. Compare emissions for "
                "counts with each other, and hurdles with each other."
            )


def _data(name: object, fit: Any) -> pd.DataFrame:
    """What the fit's likelihood is a likelihood of."""
    if fit.kind == "tables":
        return pd.DataFrame(np.column_stack([fit.table.codes, fit.table.counts]))
    if fit.kind != "hmm":
        raise InputError(f"{name!r} is no fit of an HMM or a table. Compare it with az.compare.")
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
    return rows.iloc[np.lexsort((sequences.step, sequences.entity_index))].reset_index(drop=True)


def _atoms(fit: Any) -> list[bool]:
    """For each value column, whether its zeros, and whether all its values, have a probability."""
    if fit.kind == "tables":
        return []
    kinds = []
    for emission, x in zip(fit.spec.emissions, fit.model.rows.values.T, strict=True):
        hurdle = "idle" in emission.parameters and bool((x == 0).any())
        kinds += [emission.discrete or hurdle, emission.discrete]
    return kinds


def _score(fit: Any, random_seed: int | None) -> _Scores:
    if fit.kind == "hmm" and len(fit.model.sequences.entities) == 1:
        return _Scores(_FORECAST, fit.rolling_forecast(random_seed=random_seed).values, 0)
    if fit.kind == "tables" and fit.family == "dirichlet":
        # Its closed form. Importance sampling cannot reach what a sample unique's absence does.
        by_cell = fit.log_predictive(Cells.occupied(fit.table), leave_one_out=True)
        return _Scores("record", np.repeat(by_cell, fit.table.counts), 0)
    return _leave_one_out(fit)


def _leave_one_out(fit: Any) -> _Scores:
    import arviz as az

    tree = fit.log_likelihood_draws().copy()
    (draws,) = tree["log_likelihood"].data_vars.values()
    draws = draws.transpose("chain", "draw", ...)
    unit = draws.dims[-1]
    # The records of a cell are alike, so one stands for them all.
    copies = fit.table.counts if fit.kind == "tables" else np.ones(draws.shape[-1], int)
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
