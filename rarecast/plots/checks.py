"""Figures of predictive checks: the data beside what the model expects of it."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from rarecast.models.arrays import Floats
from rarecast.plots.chart import BLUE, PALE, WIDE, Axis, Chart, Mark, Panel, expect, plain
from rarecast.plots.deferred import plot

_MOST_COLUMNS = 4
_MOST_MARGINS = 2000
_QUANTILES = 101


@plot
def predictive(check: object, *, width: float = WIDE) -> Chart:
    """The data beside what the model expects of it.

    For an HMM these are the quantiles and the autocorrelation of one-step-ahead residuals, of up
    to four columns. For a table they are the cells of each count, and the margins.

    Parameters
    ----------
    check
        A fit, or the result of its `predictive_check`.
    """
    check = check.predictive_check() if hasattr(check, "predictive_check") else check
    if hasattr(check, "residuals") and hasattr(check, "autocorrelation"):
        panels = []
        for name in check.residuals["column"].to_numpy()[:_MOST_COLUMNS]:
            panels.append(_quantiles(name, check.residuals.sel(column=name).to_numpy()))
            panels.append(_autocorrelation(check.autocorrelation.sel(column=name)))
        return Chart(panels, width)
    from rarecast.inference.tables.predictive import PredictiveCheck

    rows = expect(check, PredictiveCheck, "predictive_check").to_frame()
    frequencies, margins = (rows[rows["statistic"] == kind] for kind in ("frequency", "margin"))
    return Chart([_frequencies(frequencies), _margins(margins)], width)


def _quantiles(name: str, residuals: Floats) -> Panel:
    ordered = np.sort(residuals[np.isfinite(residuals)])
    reach = -ndtri(0.5 / max(len(ordered), 2))
    expected = ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    places = np.searchsorted(expected, np.linspace(-reach, reach, _QUANTILES))
    shown = np.unique(places.clip(max=len(ordered) - 1)) if len(ordered) else places[:0]
    marks = [
        Mark("line", [-reach, reach], [-reach, reach], PALE, "expected", size=4),
        Mark("points", expected[shown], ordered[shown], BLUE, "observed", size=2.8),
    ]
    return Panel(
        Axis("quantile under the model"), Axis(), marks, 1.7, f"Residuals of {plain(name, 1.5)}"
    )


def _autocorrelation(correlation: xr.DataArray) -> Panel:
    lags, error = correlation["lag"].to_numpy(), 1.96 * correlation["standard_error"].to_numpy()
    reach = 1.15 * np.nanmax([0.1, *np.abs(correlation.to_numpy()), *error])
    marks = [Mark("band", lags, -error, PALE, z=error), Mark("points", lags, correlation)]
    x, y = Axis("lag in steps", form="whole"), Axis(limits=(-reach, reach))
    return Panel(x, y, marks, 1.7, "Their autocorrelation")


def _frequencies(rows: pd.DataFrame) -> Panel:
    places, top = np.arange(len(rows)), max(rows["upper"].max(), rows["observed"].max(), 10)
    marks = [
        Mark("rules", places, rows["lower"], PALE, "expected (95%)", size=10, z=rows["upper"]),
        Mark("points", places, rows["observed"], BLUE, "observed"),
    ]
    x = Axis("records in the cell", (-0.6, len(rows) - 0.4), ticks=dict(enumerate(rows["level"])))
    return Panel(x, Axis("", (-1, 1.5 * top), "asinh", knee=10), marks, 1.7, "Cells of each count")


def _margins(rows: pd.DataFrame) -> Panel:
    """Each level's count less the simulated mean, in half-widths of the simulated interval."""
    half_width = ((rows["upper"] - rows["lower"]) / 2).clip(0.5)
    gap = ((rows["observed"] - rows["mean"]) / half_width).to_numpy()
    shown = np.argsort(-np.abs(gap), kind="stable")[:_MOST_MARGINS]
    ends, reach = (0.6, 1.5 * max(rows["observed"].max(), 10)), 1.15 * max(2, np.abs(gap).max())
    marks = [
        Mark("band", ends, [-1, -1], PALE, z=[1, 1]),
        Mark("points", rows["observed"].to_numpy()[shown].clip(0.7), gap[shown], size=2.8),
    ]
    y = Axis("excess, in half-widths", (-reach, reach))
    return Panel(Axis("records", ends, "log"), y, marks, 1.7, "Each level of each key")
