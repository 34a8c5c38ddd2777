"""A chart as a Matplotlib figure."""

import math
from dataclasses import replace
from io import BytesIO
from typing import Any  # noqa: TID251 (settings and keywords passed on to Matplotlib)

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from rarecast.plots.chart import CHARACTERS_PER_INCH, HEAT, INK, Axis, Chart, Mark, plain

_STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "text.color": INK,
    "text.usetex": False,
    "text.parse_math": True,
    "figure.dpi": 110,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": False,
    "legend.frameon": False,
}


class _Figure(Figure):
    """Shows in a notebook whether or not pyplot has started."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = BytesIO()
        self.savefig(image, format="png", dpi=150)
        return image.getvalue(), {"width": round(100 * self.get_figwidth())}


@mpl.rc_context(_STYLE)
def figure_of(chart: Chart) -> Figure:
    """The figure, which is not registered with pyplot."""
    count = len(chart.panels)
    columns = 1 if chart.stacked else max(1, min(count, int(chart.width // 3)))
    heights = [panel.height for panel in chart.panels[::columns]]
    height = sum(heights) + len(heights) * (0.25 if chart.stacked else 0.5) + 0.4
    figure = _Figure((chart.width, height), layout="constrained", facecolor="white")
    grid = figure.subplots(
        len(heights), columns, sharex=chart.stacked, squeeze=False, height_ratios=heights
    )
    for spare in grid.flat[count:]:
        spare.remove()
    keys = {}
    for axes, panel in zip(grid.flat, chart.panels, strict=False):
        axes.set_title(_text(panel.title), loc="left", size=8.5, weight="bold", y=1, pad=4)
        axes.tick_params(labelsize=8, length=2.5, width=0.6)
        _axis(axes, "x", panel.x, int(chart.width / columns * 1.3) + 1)
        upright = replace(panel.y, label=plain(panel.y.label, panel.height + 0.3))
        _axis(axes, "y", upright, int(2 * panel.height) + 2)
        for order, mark in enumerate(panel.marks):
            if (artist := _mark(axes, mark, 1 + order / 1000)) is not None and mark.label:
                keys[_text(mark.label)] = artist
        if chart.stacked:
            axes.label_outer()
    if keys:
        fitting = max(1, int(chart.width // (max(map(len, keys)) / CHARACTERS_PER_INCH + 0.5)))
        figure.legend(keys.values(), keys, loc="outside upper left", ncols=fitting, fontsize=8)
        figure.set_figheight(height + 0.18 * math.ceil(len(keys) / fitting))
    return figure


def _text(text: str) -> str:
    """Dollars start no mathematics, and a leading underscore hides nothing from a legend."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def _axis(axes: Axes, which: str, axis: Axis, most: int) -> None:
    options = {"linear_width": axis.knee} if axis.scale == "asinh" else {}
    getattr(axes, f"set_{which}scale")(axis.scale, **options)
    own = getattr(axes, f"{which}axis")
    own.set_minor_locator(NullLocator())
    if axis.ticks is not None or axis.scale != "linear":
        ticks = axis.labelled(most)
        own.set_ticks(list(ticks), [_text(label) for label in ticks.values()])
    elif axis.form == "date":
        locator = AutoDateLocator(minticks=3, maxticks=max(7, most))
        own.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        whole = axis.form in ("whole", "step")
        own.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole))
        own.set_major_formatter(FuncFormatter(lambda tick, _: axis.worded(tick)))
    axes.set(**{f"{which}lim": axis.limits, f"{which}label": _text(axis.label)})


def _mark(axes: Axes, mark: Mark, order: float) -> Artist | None:
    """Draw a mark, and return what stands for it in a legend."""
    x, y, z = (np.asarray(values, float) for values in (mark.x, mark.y, mark.z))
    look: dict[str, Any] = {"color": mark.colour, "label": _text(mark.label), "zorder": order}
    look["alpha"] = mark.opacity
    match mark.kind:
        case "line":
            return axes.plot(x, y, mark.style or "-", lw=mark.size or 1.4, **look)[0]
        case "points":
            look |= {"mfc": "none", "mew": 0.6} if mark.style == "O" else {"mew": 0}
            marker = mark.style.replace("O", "o") or "o"
            return axes.plot(x, y, marker, ms=mark.size or 3.5, **look)[0]
        case "band":
            return axes.fill_between(x, y, z, lw=0.3, **look)
        case "rules":
            return axes.vlines(x, y, z, lw=mark.size or 0.9, **look)
        case "stairs":
            return axes.stairs(y, x, fill=True, lw=0.4, **look)
        case "bars":
            axes.barh(y, x, 0.65, **look)
        case "heat":
            colours = LinearSegmentedColormap.from_list("heat", HEAT)
            mesh = axes.pcolormesh(x, y, z, cmap=colours, vmin=0, vmax=1, rasterized=True)
            axes.hlines(y, x[0], x[-1], color="white", lw=0.7)
            scale = axes.figure.colorbar(mesh, ax=axes, ticks=[0, 0.5, 1], aspect=30, pad=0.01)
            scale.formatter = PercentFormatter(1)
            scale.set_label(look["label"] if len(z) > 10 else "", size=8)
        case "text":
            above = mark.style == "above"
            look = {"ha": "center", "va": "bottom"} if above else {"va": "center"}
            place, shift = (float(x), float(y)), (0, 1) if above else (3, 0)
            axes.annotate(
                _text(mark.label), place, shift, textcoords="offset points", size=8, **look
            )
    return None
