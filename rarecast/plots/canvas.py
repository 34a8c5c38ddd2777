"""The look that the figures share, and the rule that users' text stays text."""

import math
from collections.abc import Iterable
from io import BytesIO
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from rarecast.models.display import printable
from rarecast.models.errors import InputError

WIDE, NARROW = 7.2, 3.6
INK, GREY, PALE = "#1c2430", "#667080", "#c9cfd8"
BLUE, RED, AMBER = "#1d5fa8", "#c23b16", "#f3b562"

# Colour never tells two series apart alone: each has a dash and a marker of its own as well.
_COLOURS = (BLUE, RED, "#0b8468", "#8a4fa0", "#a87400", INK, "#2b9bd0")
_DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
_CHARACTERS_PER_INCH = 14

styled = mpl.rc_context(
    {
        "font.size": 8.5,
        "text.color": INK,
        "text.usetex": False,
        "text.parse_math": True,
        "figure.facecolor": "white",
        "figure.dpi": 110,
        "axes.facecolor": "white",
        "axes.edgecolor": GREY,
        "axes.labelcolor": INK,
        "axes.linewidth": 0.6,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 8.5,
        "axes.titleweight": "bold",
        "axes.titlelocation": "left",
        "axes.titley": 1.0,
        "axes.titlepad": 4,
        "axes.grid": False,
        "legend.frameon": False,
        "legend.fontsize": 8,
        "legend.columnspacing": 1.2,
        "legend.handletextpad": 0.5,
        "lines.linewidth": 1.4,
    }
)


class _Figure(Figure):
    """Shows in a notebook whether or not pyplot has started."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = BytesIO()
        self.savefig(image, format="png", dpi=150)
        return image.getvalue(), {"width": round(100 * self.get_figwidth())}


def canvas(
    width: float, height: float, rows: int = 1, columns: int = 1, **grid: Any
) -> tuple[Figure, list[Axes]]:
    """A figure, and its panels in reading order."""
    if not 2 <= width <= 100:
        raise InputError(f"width is in inches, from 2 to 100, not {width!r}.")
    figure = _Figure((width, height), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **grid).flat)
    for panel in panels:
        panel.tick_params(labelsize=8, length=2.5, width=0.6, color=GREY, labelcolor=INK)
        for axis in panel.xaxis, panel.yaxis:
            axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
            axis.set_major_formatter(FuncFormatter(lambda tick, _: f"{round(tick, 14) + 0:,.10g}"))
    return figure, panels


def tiles(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """`count` panels, each `height` inches tall, in as many columns as the width allows."""
    columns = max(1, min(count, int(width // 3)))
    rows = math.ceil(count / columns)
    figure, panels = canvas(width, rows * height + 0.3, rows, columns)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def legend(figure: Figure, panels: Iterable[Axes]) -> None:
    """One legend above the panels, in as many columns as fit."""
    entries: dict[str, Any] = {}
    for panel in panels:
        handles, labels = panel.get_legend_handles_labels()
        entries = entries | dict(zip(labels, handles, strict=True))
    if entries:
        longest = max(map(len, entries)) / _CHARACTERS_PER_INCH + 0.45
        columns = max(1, int(figure.get_figwidth() // longest))
        figure.legend(entries.values(), entries, loc="outside upper left", ncols=columns)
        figure.set_figheight(
            figure.get_figheight() + 0.18 * (math.ceil(len(entries) / columns) - 1)
        )


def plain(text: object, inches: float) -> str:
    """A user's text as it is written, cut in the middle to fit. Dollars start no mathematics."""
    shown, room = printable(text), max(int(inches * _CHARACTERS_PER_INCH), 5)
    if len(shown) > room:
        shown = f"{shown[: room // 2]}…{shown[-((room - 1) // 2) :]}"
    # Matplotlib leaves out of a legend whatever starts with an underscore.
    return (" " if shown.startswith("_") else "") + shown.replace("$", r"\$")


def strokes() -> Iterable[dict[str, Any]]:
    """A colour and a dash for each of any number of lines."""
    return ({"color": c, "linestyle": d} for c, d in zip(cycle(_COLOURS), cycle(_DASHES)))


def percent(axis: Axis) -> None:
    """Label shares as percentages."""
    axis.set_major_formatter(FuncFormatter(lambda tick, _: f"{100 * tick:.6g}%"))


def log_odds(panel: Axes, which: str, least: float) -> None:
    """Stretch an axis of probabilities at both ends, out to `least` and 1 - `least`."""
    low = 10.0 ** np.arange(round(math.log10(least)), 0)
    panel.set(**{f"{which}scale": "logit"})
    panel.set(**{f"{which}lim": (least / 1.6, 1 - least / 1.6)})
    axis = panel.xaxis if which == "x" else panel.yaxis
    axis.set_ticks([*low, 0.5, *(1 - low[::-1])])
    axis.set_minor_locator(NullLocator())
    percent(axis)


def labelled_bars(panel: Axes, names: list[str], ends: Any, texts: Iterable[str]) -> None:
    """Name horizontal bars from the top down, and write each one's figure at its end."""
    panel.set_yticks(range(len(names)), names)
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.tick_params(axis="y", length=0)
    for place, (end, text) in enumerate(zip(ends, texts, strict=True)):
        panel.annotate(text, (end, place), (3, 0), textcoords="offset points", va="center", size=8)


def expect[T](given: object, kind: type[T], maker: str) -> T:
    """`given`, if it is what the function called `maker` returns."""
    if not isinstance(given, kind):
        raise InputError(f"Expected the result of {maker}, not {type(given).__name__}.")
    return given
