"""Figures of predictive checks: the data beside what the model expects of it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from rarecast.inference.hmm.residuals import Residuals
from rarecast.inference.tables.predictive import PredictiveCheck
from rarecast.models.arrays import Floats
from rarecast.plots.canvas import BLUE, GREY, PALE, WIDE, expect, legend, plain, styled, tiles

_MOST_COLUMNS = 4
_MOST_MARGINS = 2000
_QUANTILES = 101


@styled
def predictive(check: Any, *, width: float = WIDE) -> Figure:
    """The data beside what the model expects of it.

    For an HMM these are the quantiles and the autocorrelation of one-step-ahead residuals, of up
    to four columns. For a table they are the cells of each count, and the margins.

    Parameters
    ----------
    check
        A fit, or the result of its `predictive_check`.
    """
    check = check.predictive_check() if hasattr(check, "predictive_check") else check
    if isinstance(check, Residuals):
        columns = check.residuals["column"].to_numpy()[:_MOST_COLUMNS]
        figure, panels = tiles(2 * len(columns), width, 2.2)
        for name, left, right in zip(columns, panels[::2], panels[1::2], strict=True):
            _quantiles(left, check.residuals.sel(column=name).dropna("row").to_numpy())
            _autocorrelation(right, check.autocorrelation.sel(column=name))
            left.set_title(f"Residuals of {plain(name, 1.5)}")
    else:
        statistics = expect(check, PredictiveCheck, "fit or predictive_check").to_frame()
        figure, panels = tiles(2, width, 2.2)
        _frequencies(panels[0], statistics[statistics["statistic"] == "frequency"])
        _margins(panels[1], statistics[statistics["statistic"] == "margin"])
    legend(figure, panels)
    return figure


def _observed(panel: Axes, x: Any, y: Any, size: float = 3.5) -> None:
    panel.plot(x, y, "o", color=BLUE, markersize=size, markeredgewidth=0, label="observed")


def _quantiles(panel: Axes, residuals: Floats) -> None:
    reach = -ndtri(0.5 / max(len(residuals), 2))
    ordered = np.sort(residuals)
    expected = ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    marks = np.searchsorted(expected, np.linspace(-reach, reach, _QUANTILES))
    shown = np.unique(marks.clip(max=len(ordered) - 1)) if len(ordered) else marks[:0]
    panel.plot([-reach, reach], [-reach, reach], color=PALE, linewidth=4, label="expected")
    _observed(panel, expected[shown], ordered[shown], 2.8)
    panel.set(xlabel="quantile under the model", ylabel="residual")


def _autocorrelation(panel: Axes, correlation: Any) -> None:
    lags, error = correlation["lag"].to_numpy(), 1.96 * correlation["standard_error"].to_numpy()
    panel.fill_between(lags, -error, error, color=PALE, linewidth=0)
    panel.axhline(0, color=GREY, linewidth=0.5)
    _observed(panel, lags, correlation)
    reach = 1.15 * np.nanmax([0.1, *np.abs(correlation.to_numpy()), *error])
    panel.set(title="Their autocorrelation", xlabel="lag (steps)", ylim=(-reach, reach))
    panel.xaxis.set_major_locator(MaxNLocator(7, integer=True))


def _frequencies(panel: Axes, rows: Any) -> None:
    places = np.arange(len(rows))
    look: dict[str, Any] = {"color": PALE, "edgecolor": PALE, "label": "expected (95%)"}
    panel.bar(places, rows["upper"] - rows["lower"], 0.7, rows["lower"], **look)
    _observed(panel, places, rows["observed"])
    formatter = panel.yaxis.get_major_formatter()
    panel.set_yscale("symlog", linthresh=10, linscale=0.5)
    panel.yaxis.set_major_formatter(formatter)
    panel.set_ylim(-0.5, 1.5 * max(rows["upper"].max(), rows["observed"].max(), 10))
    panel.set_xticks(places, rows["level"])
    panel.set(title="Cells of each count", xlabel="records in the cell", ylabel="cells")


def _margins(panel: Axes, rows: Any) -> None:
    """Each level's count less the simulated mean, in half-widths of the simulated interval."""
    half_width = ((rows["upper"] - rows["lower"]) / 2).clip(0.5)
    gap = ((rows["observed"] - rows["mean"]) / half_width).to_numpy()
    shown = np.argsort(-np.abs(gap), kind="stable")[:_MOST_MARGINS]
    panel.axhspan(-1, 1, color=PALE, linewidth=0)
    _observed(panel, rows["observed"].to_numpy()[shown].clip(0.7), gap[shown], 2.8)
    formatter, reach = panel.xaxis.get_major_formatter(), 1.15 * max(2, np.abs(gap).max())
    panel.set(xscale="log", xlim=(0.6, 1.5 * max(rows["observed"].max(), 10)), ylim=(-reach, reach))
    panel.xaxis.set_major_formatter(formatter)
    panel.minorticks_off()
    panel.set(title="Each level of each key", xlabel="records", ylabel="excess, in half-widths")
