"""Figures of decisions: when they fall, on whom, and where the line is drawn."""

from collections.abc import Iterable
from itertools import cycle
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.evaluation import Evaluation, _value
from rarecast.inference.hmm.parameters import evenly
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError, choose
from rarecast.plots.canvas import (
    AMBER,
    BLUE,
    GREY,
    INK,
    RED,
    WIDE,
    canvas,
    legend,
    log_odds,
    percent,
    plain,
    styled,
)
from rarecast.plots.history import History

_MOST_BARS, _MOST_STRIPS, _MOST_TIMELINES = 400, 20, 50
_MOST_POINTS, _LARGEST = 1500, 100
_LEAST_PROBABILITY = 1e-4
_BOUNDARY_BINS = 80
_MARKS = (("^", RED), ("s", "#8a4fa0"), ("D", "#0b8468"), ("v", INK), ("P", "#a87400"))
_SHADE = "#f8d29b"
# It darkens steadily, so it reads in grey too.
_HEAT = LinearSegmentedColormap.from_list("heat", ["#eef1f5", AMBER, RED, "#6b1606"])


@styled
def flags(decisions: Decisions | Evaluation, *, width: float = WIDE) -> Figure:
    """Interventions in each time step, over a map of the entities of most expected gain.

    An event that many entities share shows as a spike above a vertical stripe. Past 400 steps,
    neighbours are merged: a bar shows their sum, and a patch their highest probability.
    """
    history = History(decisions)
    steps = history.steps
    first, span = steps.index[0], np.ptp(steps.index) + 1
    stride = -(-span // _MOST_BARS)
    edges = history.x(first - 0.5 + stride * np.arange(-(-span // stride) + 1))
    bar = (steps.index - first) // stride
    heights = np.bincount(bar, steps["flags"])

    leading = history.entities.head(_MOST_STRIPS if history.has_entities else 0)
    sizes = [1.15, 0.125 * len(leading) + 0.1] if len(leading) else [1.6]
    figure, panels = canvas(width, sum(sizes) + 0.6, len(sizes), sharex=True, height_ratios=sizes)
    bars = panels[0]
    bars.stairs(heights, edges, fill=True, color=RED, linewidth=0.4, edgecolor=RED)
    bars.set(xlim=edges[[0, -1]], ylim=(0, 1.25 * max(heights.max(), 1)))
    bars.set_ylabel("flagged" if stride == 1 else f"flagged in\n{stride:,} steps")
    bars.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    _date_the_spikes(bars, history, heights[bar], width)
    _time_axis(panels[-1], history, width)
    if len(leading):
        strip = leading.index.get_indexer(history.entity)
        shown, peaks = strip >= 0, np.full((len(leading), len(heights)), np.nan)
        place = strip[shown], (history.rows.step[shown] - first) // stride
        np.fmax.at(peaks, place, history.probability[shown])
        _heat_map(panels[1], edges, peaks, history.names(leading["row"]), history.event, width)
    return figure


@styled
def timelines(
    decisions: Decisions | Evaluation, entities: int | Iterable[Any] = 5, *, width: float = WIDE
) -> Figure:
    """Some entities' values over time, with the event's probability and the interventions.

    Parameters
    ----------
    decisions
        The result of `decide`, or that of `evaluate`, which adds the true events.
    entities
        How many of those with most expected gain, or a list of names. An entity that several
        columns name is a tuple, such as ``("UA", "EWR")``.
    """
    history = History(decisions)
    if len(history.steps) < 2:
        raise InputError("These decisions cover one time step, so they have no timeline.")
    chosen = _chosen(history, entities)
    each = 1.0 if len(chosen) > 1 else 1.9
    figure, panels = canvas(width, each * len(chosen) + 0.7, len(chosen), sharex=True)
    name, values = history.value or ("probability", history.probability)
    for panel, entity, title in zip(
        panels, chosen.index, history.names(chosen["row"]), strict=True
    ):
        rows = np.flatnonzero(history.entity == entity)
        _timeline(panel, history, rows[np.argsort(history.rows.step[rows])], values, width)
        panel.set_title(
            plain(f"{', '.join(history.entity_columns)}: {title}" if title else "", 0.6 * width)
        )
    figure.supylabel(plain(name, 0.8 * figure.get_figheight()), size=8.5)
    _time_axis(panels[-1], history, width)
    legend(figure, panels)
    return figure


@styled
def boundary(
    decisions: Decisions | Evaluation, value: str | None = None, *, width: float = WIDE
) -> Figure:
    """Rows by value and probability, and the probability above which intervening pays.

    Where that break-even depends on more than the value, the line is its median among rows of
    like value. At most 1,500 rows of each action are drawn, the 100 largest among them.

    Parameters
    ----------
    value
        The column for the horizontal axis. By default the first that the costs read, or else the
        one that was modelled.
    """
    history = History(decisions)
    made = history.decisions
    found = _value(made, value or next(iter(made.costs.columns), None))
    if found is None:
        raise InputError(
            "These decisions have no numeric value to plot against. Name one as value."
        )
    name, values = found
    known = np.flatnonzero(np.isfinite(values))
    figure, (panel,) = canvas(width, 3.4)
    limits = _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY
    height = history.probability.clip(*limits)
    marks = cycle(_MARKS)
    for position, action in enumerate(made.actions):
        idle = position == made.default_index
        marker, colour = (".", GREY) if idle else next(marks)
        rows = known[made.chosen[known] == position]
        rows = rows[np.argsort(values[rows], kind="stable")]
        rows = np.union1d(rows[evenly(len(rows), _MOST_POINTS - _LARGEST)], rows[-_LARGEST:])
        look: dict[str, Any] = {"ms": 3.5, "mew": 0, "alpha": 0.6, "rasterized": True}
        panel.plot(values[rows], height[rows], marker, c=colour, label=plain(action, 2), **look)
    _stretch_if_skewed(panel, values[known])
    line = _by_bin(panel, values, _break_even(history).clip(*limits))
    if len(line):
        panel.plot(line["x"], line["p"], c=INK, label="break-even")
    log_odds(panel, "y", _LEAST_PROBABILITY)
    panel.set(xlabel=plain(name, 0.7 * width), ylabel=f"probability of {plain(history.event, 1.5)}")
    legend(figure, [panel])
    return figure


def _time_axis(panel: Axes, history: History, width: float) -> None:
    if history.is_dated:
        locator = AutoDateLocator(minticks=3, maxticks=max(7, int(1.8 * width)))
        panel.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        panel.xaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{tick:.10g}"))
        panel.set_xlabel(plain(history.time_column or "step", 0.7 * width))


def _date_the_spikes(panel: Axes, history: History, heights: Floats, width: float) -> None:
    """Name the highest of the shared steps, as many as have room."""
    shared = history.steps.assign(height=heights).query("shared").nlargest(100, "flags")
    (left, right), taken = panel.get_xlim(), list[float]()
    in_one_year = history.is_dated and history.steps["when"].dt.year.nunique() == 1
    for step, text in zip(shared.itertuples(), history.when(shared.index), strict=True):
        if in_one_year and step.when == step.when.normalize():
            text = f"{step.when.day} {step.when:%b}"
        room = (len(text) + 1) / 14 / max(width - 1.5, 1) * (right - left)
        if all(abs(step.x - other) > room for other in taken):
            taken.append(step.x)
            centre = np.clip(step.x, left + room / 2, right - room / 2)
            panel.text(centre, step.height, plain(text, 2), ha="center", va="bottom", size=7.5)


def _heat_map(
    panel: Axes, edges: Floats, peaks: Floats, names: list[str], event: str, width: float
) -> None:
    strips = np.arange(len(names) + 1) - 0.5
    mesh = panel.pcolormesh(edges, strips, peaks, cmap=_HEAT, vmin=0, vmax=1, rasterized=True)
    panel.hlines(strips, edges[0], edges[-1], color="white", linewidth=0.7)
    panel.set_yticks(range(len(names)), [plain(name, width / 4) for name in names], size=7)
    panel.set_ylim(strips[-1], strips[0])
    panel.tick_params(axis="y", length=0)
    panel.spines[["left", "bottom"]].set_visible(False)
    scale = panel.figure.colorbar(mesh, ax=panel, ticks=[0, 0.5, 1], aspect=30, pad=0.01)
    scale.outline.set_visible(False)
    scale.ax.tick_params(labelsize=7, length=0)
    if len(names) > 10:
        scale.set_label(f"probability of {plain(event, 1.0)}", size=8, labelpad=0)
    percent(scale.ax.yaxis)


def _chosen(history: History, entities: int | Iterable[Any]) -> pd.DataFrame:
    every = history.entities
    if isinstance(entities, Integral):
        chosen = every.head(max(int(entities), 0))
    else:
        listed: Any = [entities] if isinstance(entities, str) else entities
        asked = (" ".join(map(str, e)) if isinstance(e, tuple) else str(e) for e in listed)
        names = history.names(every["row"])
        chosen = every.iloc[[names.index(choose("entity", name, names)) for name in asked]]
    if not 1 <= len(chosen) <= _MOST_TIMELINES:
        raise InputError(f"Ask for 1 to {_MOST_TIMELINES} entities, not {len(chosen):,}.")
    return chosen


def _timeline(panel: Axes, history: History, rows: Ints, values: Floats, width: float) -> None:
    step, probability, flagged = history.rows.step, history.probability, history.flagged
    drawn = _extremes(rows, values, -values)
    dots = "." if len(drawn) < 25 * width else ""
    panel.plot(history.x(step[drawn]), values[drawn], c=BLUE, lw=0.8, marker=dots, ms=2.5)

    drawn = _extremes(rows, probability)
    sides = history.x((step[drawn, None] + [-0.5, -0.5, 0.5, 0.5]).ravel())
    tops = (probability[drawn, None] * [0, 1, 1, 0]).ravel()
    label, across = f"P({plain(history.event, 1)}), 0 to 1", panel.get_xaxis_transform()
    look: dict[str, Any] = {"color": _SHADE, "linewidth": 0.3, "zorder": 0, "rasterized": True}
    panel.fill_between(sides, tops, transform=across, label=label, **look)

    # A flagged row whose value is missing is marked at the foot of the panel.
    level = np.nan_to_num(values, nan=np.nan_to_num(np.fmin.reduce(values[rows])))
    drawn = _extremes(rows[flagged[rows]], level)
    panel.plot(history.x(step[drawn]), level[drawn], "^", c=RED, ms=4, mew=0, label="flagged")
    if history.true_event is not None:
        drawn = _extremes(rows[history.true_event[rows]], level)
        ring: dict[str, Any] = {"mfc": "none", "mec": INK, "mew": 0.6, "ms": 7}
        panel.plot(history.x(step[drawn]), level[drawn], "o", label="true event", **ring)
    panel.margins(x=0.01, y=0.12)
    panel.yaxis.set_major_locator(MaxNLocator(3))


def _extremes(rows: Ints, *scores: Floats) -> Ints:
    """The rows or, if there are too many to see, the highest by each score in each short run."""
    if len(rows) <= _MOST_POINTS:
        return rows
    run = np.arange(len(rows)) * (_MOST_POINTS // 2) // len(rows)
    kept = [pd.Series(score[rows]).fillna(-np.inf).groupby(run).idxmax() for score in scores]
    return rows.take(np.unique(kept))


def _break_even(history: History) -> Floats:
    """For each row, the least probability of the event at which some intervention pays.

    The states within the event, and those outside it, keep their proportions. NaN if none pays.
    """
    made = history.decisions

    def gains(states: Any) -> Floats:
        given = (history.rows.probabilities + 1e-300) * states
        risk = made.matrix.expected(given / given.sum(axis=1, keepdims=True))
        return np.asarray(risk[made.default_index] - risk)

    with np.errstate(all="ignore"):
        if_not, if_so = gains(~history.event_states), gains(history.event_states)
        crossing = np.where(if_so > 0, if_not.clip(max=0) / (if_not.clip(max=0) - if_so), np.nan)
    return np.asarray(np.fmin.reduce(crossing))


def _stretch_if_skewed(panel: Axes, values: Floats) -> None:
    """Go logarithmic where a few large values would press the others against the axis."""
    positive = values[values > 0]
    if len(positive) and values.min() >= 0 and positive.max() > 30 * np.median(positive):
        knee = 10 ** np.floor(np.log10(np.median(positive)))
        formatter = panel.xaxis.get_major_formatter()
        panel.set_xscale("symlog", linthresh=knee, linscale=0.6)
        panel.xaxis.set(major_formatter=formatter, minor_locator=NullLocator())
        panel.set_xlim(-0.05 * knee, 1.3 * positive.max())


def _by_bin(panel: Axes, values: Floats, probabilities: Floats) -> pd.DataFrame:
    """The medians `x` and `p` in bins of equal width on the panel's axis."""
    points = pd.DataFrame({"x": values, "p": probabilities}).dropna()
    if points.empty:
        return points
    place = panel.xaxis.get_transform().transform(points["x"].to_numpy())
    return points.groupby(pd.cut(place, _BOUNDARY_BINS, labels=False)).median()
