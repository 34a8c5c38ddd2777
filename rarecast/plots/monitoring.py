"""Figures of decisions: when they fall, on whom, and where the line is drawn."""

from collections.abc import Iterable
from itertools import cycle

import numpy as np
import pandas as pd

from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.evaluation import Evaluation, threshold_value
from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.errors import InputError, choose
from rarecast.plots.chart import (
    BLUE,
    CHARACTERS_PER_INCH,
    GREY,
    INK,
    RED,
    WIDE,
    Axis,
    Chart,
    Mark,
    Panel,
    plain,
    spanning,
)
from rarecast.plots.deferred import plot
from rarecast.plots.history import History

_MOST_BARS, _MOST_STRIPS, _MOST_TIMELINES = 400, 20, 50
_MOST_POINTS, _LARGEST = 1500, 100
_LEAST_PROBABILITY = 1e-4
_BOUNDARY_BINS = 80
_MARKS = (("^", RED), ("s", "#8a4fa0"), ("D", "#0b8468"), ("v", INK))
_SHADE, _BAND = "#f8d29b", "#d5e2f1"


@plot
def flags(decisions: Decisions | Evaluation, *, width: float = WIDE) -> Chart:
    """Interventions in each time step, over a map of the entities of most expected gain.

    An event that many entities share shows as a spike above a vertical stripe. Past 400 steps,
    neighbours are merged: a bar shows their sum, and a patch their highest probability.
    """
    history = History.of(decisions)
    steps = history.steps
    first, span = steps.index[0], np.ptp(steps.index) + 1
    stride = -(-span // _MOST_BARS)
    edges = history.x(first - 0.5 + stride * np.arange(-(-span // stride) + 1))
    bar = (steps.index - first) // stride
    heights = np.bincount(bar, steps["flags"])

    x = _time_axis(history, (edges[0], edges[-1]))
    unit = "day" if history.by_row and history.is_dated else "step"
    label = f"flags in each {unit}" if stride == 1 else f"flags in {stride:,} {unit}s"
    y = Axis(label, (0, 1.25 * max(heights.max(), 1)), form="whole")
    marks = [Mark("stairs", edges, heights, RED), *_spikes(history, heights[bar], edges, width)]
    panels = [Panel(x, y, marks, 1.15)]
    if history.has_entities:
        leading = history.entities.head(_MOST_STRIPS)
        strip = leading.index.get_indexer(history.entity)
        shown, peaks = strip >= 0, np.full((len(leading), len(heights)), np.nan)
        place = strip[shown], (history.step[shown] - first) // stride
        np.fmax.at(peaks, place, history.probability[shown])
        names = [plain(name, width / 5) for name in history.names(leading["row"])]
        y = Axis(limits=(len(names) - 0.5, -0.5), ticks=dict(enumerate(names)))
        label = f"probability of {plain(history.event, 1)}, 0 to 1"
        heat = Mark("heat", edges, np.arange(len(names) + 1) - 0.5, label=label, z=peaks)
        panels.append(Panel(x, y, [heat], 0.16 * len(names)))
    return Chart(panels, width, stacked=True)


@plot
def timelines(
    decisions: Decisions | Evaluation, entities: int | Iterable[object] = 5, *, width: float = WIDE
) -> Chart:
    """Some entities' values over time, with the event's probability and the interventions.

    Under a tracking model, each has the band in which 95% of its usual values were expected.

    Parameters
    ----------
    decisions
        The result of `decide`, or that of `evaluate`, which adds the true events.
    entities
        How many of those with most expected gain, or a list of names. An entity that several
        columns name is a tuple, such as ``("UA", "EWR")``.
    """
    history = History.of(decisions)
    if not history.has_timeline:
        raise InputError("These decisions cover one time step, so they have no timeline.")
    chosen = _chosen(history, entities)
    own = [np.flatnonzero(history.entity == entity) for entity in chosen.index]
    x = _time_axis(history, spanning(history.row_x(np.concatenate(own)), margin=0.015))
    panels = []
    for rows, name in zip(own, history.names(chosen["row"]), strict=True):
        y, marks = _timeline(history, rows[np.argsort(history.rows.step[rows])], width)
        title = plain(f"{', '.join(history.entity_columns)}: {name}" if name else "", 0.6 * width)
        panels.append(Panel(x, y, marks, 0.9 if len(chosen) > 1 else 1.8, title))
    return Chart(panels, width, stacked=True)


@plot
def boundary(
    decisions: Decisions | Evaluation, value: str | None = None, *, width: float = WIDE
) -> Chart:
    """Rows by value and probability, and the probability above which intervening pays.

    Where that break-even depends on more than the value, the line is its median among rows of
    like value. At most 1,500 rows of each action are drawn, the 100 largest among them.

    Parameters
    ----------
    value
        The column for the horizontal axis. By default the first that the costs read, or else the
        one that was modelled.
    """
    history = History.of(decisions)
    made = history.decisions
    found = threshold_value(made, value or next(iter(made.costs.columns), None))
    if found is None:
        raise InputError(
            "These decisions have no numeric value to plot against. Name one as value."
        )
    name, values = found
    known = np.flatnonzero(np.isfinite(values))
    limits = _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY
    height, shapes, marks = history.probability.clip(*limits), cycle(_MARKS), []
    for position, action in enumerate(made.actions):
        shape, colour = ("o", GREY) if position == made.default_index else next(shapes)
        rows = known[made.chosen[known] == position]
        rows = rows[np.argsort(values[rows], kind="stable")]
        rows = np.union1d(rows[:: len(rows) // (_MOST_POINTS - _LARGEST) + 1], rows[-_LARGEST:])
        size = 2.2 if shape == "o" else 3.5
        look = colour, plain(action, 2), shape, size
        marks.append(Mark("points", values[rows], height[rows], *look, opacity=0.6))
    x = _value_axis(plain(name, 0.7 * width), values[known])
    line = pd.DataFrame({"x": values, "p": _break_even(history).clip(*limits)}).dropna()
    if len(line):
        line = line.groupby(pd.cut(x.stretched(line["x"]), _BOUNDARY_BINS, labels=False)).median()
        marks.append(Mark("line", line["x"], line["p"], INK, "break-even"))
    ends = limits[0] / 1.6, 1 - limits[0] / 1.6
    y = Axis(f"probability of {plain(history.event, 1.5)}", ends, "logit", "percent")
    return Chart([Panel(x, y, marks, 2.7)], width)


def _time_axis(history: History, limits: tuple[float, float]) -> Axis:
    if history.is_dated:
        return Axis(limits=limits, form="date")
    whole = not history.by_row and (history.steps["x"] % 1 == 0).all()
    label = plain(history.time_column or "step", 2.5)
    return Axis(label, limits, form="step" if whole or limits[1] - limits[0] > 9 else "number")


def _value_axis(label: str, values: Floats, margin: float = 0.05) -> Axis:
    """It is logarithmic where a few large values would press the others against its end."""
    positive = values[values > 0]
    if len(positive) and np.nanmin(values) >= 0 and positive.max() > 30 * np.median(positive):
        knee = 10 ** np.floor(np.log10(np.median(positive)))
        return Axis(
            label, (-2 * margin * knee, (1 + 8 * margin) * positive.max()), "asinh", knee=knee
        )
    return Axis(label, spanning(values, margin=margin))


def _spikes(history: History, heights: Floats, edges: Floats, width: float) -> list[Mark]:
    """The dates of the highest shared steps, as many as have room."""
    shared = history.steps.assign(height=heights).query("shared").nlargest(100, "flags")
    in_one_year = history.is_dated and history.steps["when"].dt.year.nunique() == 1
    marks, taken = [], list[float]()
    for step, text in zip(shared.itertuples(), history.when(shared.index), strict=True):
        if in_one_year and step.when == step.when.normalize():
            text = f"{step.when.day} {step.when:%b}"
        room = (len(text) + 2) / CHARACTERS_PER_INCH / max(width - 2, 1) * np.ptp(edges)
        centre = np.clip(step.x, edges[0] + room / 2, edges[-1] - room / 2)
        if all(abs(centre - other) > room for other in taken):
            taken.append(centre)
            marks.append(Mark("text", centre, step.height, INK, plain(text, 2), "above"))
    return marks


def _chosen(history: History, entities: int | Iterable[object]) -> pd.DataFrame:
    every = history.entities
    if isinstance(entities, int | np.integer):
        chosen = every.head(max(int(entities), 0))
    else:
        listed = [entities] if isinstance(entities, str) else entities
        asked = (" ".join(map(str, e)) if isinstance(e, tuple) else str(e) for e in listed)
        names = history.names(every["row"])
        chosen = every.iloc[[names.index(choose("entity", name, names)) for name in asked]]
    if not 1 <= len(chosen) <= _MOST_TIMELINES:
        raise InputError(f"Ask for 1 to {_MOST_TIMELINES} entities, not {len(chosen):,}.")
    return chosen


def _timeline(history: History, rows: Ints, width: float) -> tuple[Axis, list[Mark]]:
    """One entity's rows, in order of time."""
    name, values = history.value or ("probability", history.probability)
    drawn, place = _extremes(rows, values, -values), history.row_x
    band = [
        history.extras[f"expected{end}"][drawn]
        for end in ("", "_low", "_high")
        if "expected" in history.extras
    ]
    # The band is wide before an entity has a history, and must not flatten the rest.
    usual = (np.nanquantile(end, [0.1, 0.9]) for end in band if np.isfinite(end).any())
    axis = _value_axis(plain(name, 2.5), np.concatenate([values[drawn], *usual]), 0.12)
    low, high = axis.limits or (0, 1)
    if band:
        middle, lower, upper = (end.clip(low, high) for end in band)
        marks = [
            Mark("band", place(drawn), lower, _BAND, "usual range (95%)", z=upper),
            Mark("line", place(drawn), middle, GREY, "expected", size=0.6),
        ]
    else:
        likely = _extremes(rows, history.probability)
        sides = history.x((history.step[likely, None] + [-0.5, -0.5, 0.5, 0.5]).ravel())
        sides = np.repeat(place(likely), 4) if history.by_row else sides
        shares = (history.probability[likely, None] * [0, 1, 1, 0]).ravel()
        grid = np.linspace(low, high, 500)
        tops = np.interp(shares * np.ptp(along := axis.stretched(grid)) + along[0], along, grid)
        label = f"probability of {plain(history.event, 1)}, 0 to 1"
        marks = [Mark("band", sides, np.full(len(tops), low), _SHADE, label, z=tops)]
    if not history.by_row:
        marks.append(Mark("line", place(drawn), values[drawn], BLUE, size=0.8))
    if history.by_row or len(drawn) < 12 * width:
        marks.append(Mark("points", place(drawn), values[drawn], BLUE, size=2.2))
    # A flagged row whose value is missing is marked at the foot of the panel.
    level = np.nan_to_num(values, nan=np.nan_to_num(np.fmin.reduce(values[rows])))
    kinds = [
        (history.flagged, (RED, "flagged", "^", 4.5)),
        (history.true_event, (INK, "true event", "O", 7)),
    ]
    for among, look in kinds:
        if among is not None:
            drawn = _extremes(rows[among[rows]], level)
            marks.append(Mark("points", place(drawn), level[drawn], *look))
    return axis, marks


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

    def gains(states: Bools) -> Floats:
        given = (history.rows.probabilities + 1e-300) * states
        risk = made.matrix.expected(given / given.sum(axis=1, keepdims=True))
        return np.asarray(risk[made.default_index] - risk)

    with np.errstate(all="ignore"):
        if_not, if_so = gains(~history.event_states), gains(history.event_states)
        crossing = np.where(if_so > 0, if_not.clip(max=0) / (if_not.clip(max=0) - if_so), np.nan)
    return np.asarray(np.fmin.reduce(crossing))
