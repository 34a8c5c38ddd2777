"""Posterior predictive checks for a table: its margins, and its frequencies of frequencies."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import gammaln, xlogy

from rarecast.inference.tables.population.remainder import Cells
from rarecast.models.arrays import Floats, Ints
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError
from rarecast.models.tables.data.cells import every_cell, group, total
from rarecast.models.tables.data.table import Table, along
from rarecast.models.tables.model import MAX_LABELLED_CELLS, cell_labels

if TYPE_CHECKING:
    from rarecast.inference.tables.fit import TableFit

_LARGEST_FREQUENCY = 10
_MOST_PAIRS = 66
_PREDICTED_VALUES = 20_000_000
_FEWEST_REPLICATES, _MOST_REPLICATES = 40, 200
_REPLICATED_CELLS = 100_000


@dataclass(frozen=True, repr=False, eq=False)
class PredictiveCheck(Displayed):
    """Statistics of the sample, beside those of samples simulated from the posterior."""

    _statistics: pd.DataFrame
    _replicated: Ints

    def to_frame(self) -> pd.DataFrame:
        """One row a statistic.

        Returns
        -------
        pandas.DataFrame
            `statistic` is "frequency" (the cells that hold `level` records), "margin" (the records
            at one `level` of a `key`) or "pair" (the occupied cells in the margin of two keys).
            Then `observed`; the simulated `mean`, with `lower` and `upper` (95%); and `p_value`,
            the chance of a simulated value above the observed one, ties counting half.
        """
        observed, replicated = self._statistics["observed"].to_numpy(), self._replicated
        lower, upper = np.quantile(replicated, [0.025, 0.975], axis=0, method="inverted_cdf")
        above: Floats = (replicated > observed).mean(0) + (replicated == observed).mean(0) / 2
        return self._statistics.assign(
            mean=replicated.mean(axis=0), lower=lower, upper=upper, p_value=above
        )

    def to_xarray(self) -> xr.Dataset:
        """The same along the dimension `check`, and the simulated values as `replicated`."""
        replicated = (("draw", "check"), self._replicated)
        return along("check", self.to_frame()).assign(replicated=replicated)

    @override
    def card(self) -> Card:
        frame = self.to_frame()
        within = frame["observed"].between(frame["lower"], frame["upper"])
        facts = {
            f"{name} statistics within their 95% interval": f"{ok.sum():,} of {len(ok):,}"
            for name, ok in within.groupby(frame["statistic"])
        }
        frequencies = frame[frame["statistic"] == "frequency"].set_index("level")
        shown = frequencies.drop(columns=["statistic", "key"]).rename_axis("cells of count")
        return Card(f"Predictive check on {len(self._replicated)} simulated samples", facts, shown)


def predictive_check(fit: "TableFit", rng: np.random.Generator) -> PredictiveCheck:
    """Simulate samples from a fit, and take the same statistics of each as of its table."""
    table = fit.table
    pairs = list(combinations(range(len(table.keys)), 2))[:_MOST_PAIRS]
    sizes = [*map(str, range(1, _LARGEST_FREQUENCY)), f"{_LARGEST_FREQUENCY}+"]
    labels = [
        *(("frequency", "", size) for size in sizes),
        *(
            ("margin", key, "(missing)" if level is None else str(level))
            for key, levels in table.levels.items()
            for level in levels
        ),
        *(("pair", f"{table.keys[a]}, {table.keys[b]}", "") for a, b in pairs),
    ]
    statistics = pd.DataFrame(labels, columns=["statistic", "key", "level"])
    statistics["observed"] = _measure(table, pairs, table.codes, table.counts)
    affordable = _REPLICATED_CELLS // len(table.counts)
    replicates = min(max(affordable, _FEWEST_REPLICATES), _MOST_REPLICATES)
    replicated = [
        _measure(table, pairs, *fit.replicate(int(draw), rng))
        for draw in fit.some_draws(replicates, repeat=True)
    ]
    return PredictiveCheck(statistics, np.array(replicated))


def predictive_draws(fit: "TableFit", rng: np.random.Generator) -> xr.DataTree:
    """`TableFit.predictive_draws`. The draws are thinned for a large table."""
    table, posterior = fit.table, fit.to_xarray()
    if math.prod(table.shape) > MAX_LABELLED_CELLS:
        raise InputError(
            f"The table has {math.prod(table.shape):,} cells, and the limit for predicting each is "
            f"{MAX_LABELLED_CELLS:,}. Use predictive_check(), which takes any table."
        )
    codes = every_cell(table.shape)
    cells = Cells.of(table, codes=codes[~table.impossible(codes)])
    step = math.ceil(fit.draw_count * len(cells) / _PREDICTED_VALUES)
    kept = np.arange(fit.draw_count).reshape(posterior.sizes["chain"], -1)[:, ::step]
    posterior = posterior.isel(draw=slice(None, None, step))
    shares = fit.cell_probabilities(cells, kept.ravel(), rng).T.reshape(*kept.shape, -1)
    means, counts = table.sample_size * shares.clip(1e-300), cells.counts
    labels = {"cell": cell_labels(table, cells.codes)}
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], **labels}
    drawn = {
        "posterior_predictive": rng.poisson(means),
        "log_likelihood": xlogy(counts, means) - means - gammaln(counts + 1),
    }
    groups = {name: xr.Dataset({"counts": (list(coords), x)}, coords) for name, x in drawn.items()}
    observed = xr.Dataset({"counts": ("cell", counts)}, labels)
    return xr.DataTree.from_dict({"posterior": posterior, "observed_data": observed, **groups})


def _measure(table: Table, pairs: list[tuple[int, int]], codes: Ints, counts: Ints) -> Ints:
    codes, position = group(codes[counts > 0])
    counts, keys = total(position, counts[counts > 0]), np.ascontiguousarray(codes.T)
    frequencies = np.bincount(counts.clip(max=_LARGEST_FREQUENCY), minlength=_LARGEST_FREQUENCY + 1)
    margins = (total(key, counts, levels) for key, levels in zip(keys, table.shape, strict=True))
    occupied = [len(pd.unique(keys[a] * table.shape[b] + keys[b])) for a, b in pairs]
    return np.concatenate([frequencies[1:], *margins, np.array(occupied, dtype=np.int64)])
