"""One-step-ahead residuals: how surprising each value was, given its entity's earlier ones."""

from dataclasses import dataclass
from typing import override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from rarecast.inference.hmm.filtering.paths import forecasts
from rarecast.models.arrays import Floats
from rarecast.models.display import Card, Displayed
from rarecast.models.hmm.data.observations import Observations, value_names
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import NUMPY, Parameters
from rarecast.models.hmm.specification import Specification

_WORK = 2_000_000  # rows x levels x states, beyond which a random share of the entities is used
_LAGS = 14
_TAIL = 1e-12


@dataclass(frozen=True, repr=False, eq=False)
class Residuals(Displayed):
    """Each value's rank in its forecast, as a normal score.

    Under the right model they are independent standard normals. Ties in a count, or at a hurdle,
    are broken at random.

    Attributes
    ----------
    residuals
        (row, column); NaN where a value is missing, or its entity was not among those sampled.
    autocorrelation
        (lag, column), within entities. Its coordinate `standard_error` holds under the model.
    """

    residuals: xr.DataArray
    autocorrelation: xr.DataArray

    def to_frame(self) -> pd.DataFrame:
        """One row a `column` and `statistic`: `observed`, `expected`, and their distance `z`."""
        table = []
        for name in self.residuals["column"].to_numpy():
            z = self.residuals.sel(column=name).dropna("row").to_numpy()
            if not z.size:
                continue
            own = self.autocorrelation.sel(column=name).dropna("lag")
            statistics = [
                ("mean", z.mean(), 0, len(z) ** -0.5),
                ("sd", z.std(), 1, (2 * len(z)) ** -0.5),
                ("share in the top 1%", (z > ndtri(0.99)).mean(), 0.01, (0.0099 / len(z)) ** 0.5),
            ]
            for lag, r, error in zip(
                own["lag"].data, own.data, own["standard_error"].data, strict=True
            ):
                statistics.append((f"autocorrelation at lag {lag}", r, 0, error))
            table += [(name, what, x, due, (x - due) / error) for what, x, due, error in statistics]
        return pd.DataFrame(table, columns=["column", "statistic", "observed", "expected", "z"])

    def to_xarray(self) -> xr.Dataset:
        """`residuals` and `autocorrelation`."""
        return xr.Dataset({"residuals": self.residuals, "autocorrelation": self.autocorrelation})

    @override
    def card(self) -> Card:
        facts = {"values": f"{int(self.residuals.count()):,}"}
        return Card("One-step-ahead residuals", facts, self.to_frame())


def residuals(
    sequences: Sequences, spec: Specification, parameters: Parameters, rng: np.random.Generator
) -> Residuals:
    """The residuals under one set of parameters."""
    everything, n_entities = Observations.of(sequences, spec), len(sequences.entities)
    count = n_entities * _WORK / (len(everything) * spec.level_points * len(spec.states))
    chosen = rng.permutation(n_entities) < count
    likelihood = Likelihood(spec, everything.of_entities(chosen))
    rows, (predicted, _) = likelihood.rows, forecasts(likelihood, parameters)
    scores = np.full(rows.values.shape, np.nan)
    for position, emission in enumerate(spec.emissions):
        x, present = rows.filled(spec, position)
        eta = rows.linked_means(NUMPY, spec, parameters, position)
        own = spec.own(parameters, position) | {"trials": rows.trials[:, None, None]}
        bounds = emission.interval(x[:, None, None], eta, own)
        below, up_to = ((bound * predicted).sum(axis=(1, 2)) for bound in bounds)
        rank = below + rng.random(len(rows)) * (up_to - below)
        scores[present, position] = ndtri(rank[present].clip(_TAIL, 1 - _TAIL))
    by_row = np.full(everything.values.shape, np.nan)
    by_row[chosen[everything.entity_index]] = scores
    coords = {"column": list(value_names(sequences, spec))}
    correlation, error = _autocorrelation(likelihood, scores)
    lags = {"lag": np.arange(1, _LAGS + 1), "standard_error": (("lag", "column"), error)}
    return Residuals(
        xr.DataArray(by_row, coords, ("row", "column")),
        xr.DataArray(correlation, {**coords, **lags}, ("lag", "column")),
    )


def _autocorrelation(likelihood: Likelihood, scores: Floats) -> tuple[Floats, Floats]:
    matrix, row_step = likelihood.steps
    entity, grid = (matrix < 0).cumsum(), np.full((len(matrix), scores.shape[1]), np.nan)
    columns = pd.DataFrame(scores)  # quiet, unlike NumPy, where a column has one value or none
    grid[row_step] = (columns - columns.mean()) / columns.std(ddof=0)
    products = [
        (grid[lag:] * grid[:-lag])[entity[lag:] == entity[:-lag]] for lag in range(1, _LAGS + 1)
    ]
    pairs = np.array([np.isfinite(product).sum(axis=0) for product in products], float)
    pairs[pairs == 0] = np.nan
    return np.array([np.nansum(product, axis=0) for product in products]) / pairs, pairs**-0.5
