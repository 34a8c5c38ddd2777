"""A chart as plain data: panels of marks on two axes.

A plot is described once. `figures` draws the description with Matplotlib, and a report draws it
as SVG that fits any screen, without the time that Matplotlib takes to load.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import cycle
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from rarecast.models.arrays import Floats
from rarecast.models.display import printable
from rarecast.models.errors import InputError

WIDE, NARROW = 7.2, 3.6
INK, GREY, PALE = "#1c2430", "#667080", "#c9cfd8"
BLUE, RED, AMBER = "#1d5fa8", "#c23b16", "#f3b562"
HEAT = ("#eef1f5", AMBER, RED, "#6b1606")  # it darkens steadily, so it reads in grey too
CHARACTERS_PER_INCH = 14

_COLOURS = (BLUE, RED, "#0b8468", "#8a4fa0", "#a87400", INK, "#2b9bd0")
_DATE_STEPS = (
    ("s", 1 / 86_400, (1, 5, 15, 30), "%H:%M:%S"),
    ("m", 1 / 1_440, (1, 5, 15, 30), "%H:%M"),
    ("h", 1 / 24, (1, 3, 6, 12), "%H:%M"),
    ("D", 1, (1, 2, 7, 14), "%d %b"),
    ("M", 30.4, (1, 2, 3, 6), "%b %Y"),
    ("Y", 365.25, (1, 2, 5, 10, 20, 50, 100, 500, 2000), "%Y"),
)


@dataclass
class Axis:
    """One direction of a panel. Dates are days since 1970.

    Without `limits` it spans the marks, and without `ticks` it has round ones. An "asinh" scale
    is linear up to about `knee`, and logarithmic beyond.
    """

    label: str = ""
    limits: tuple[float, float] | None = None
    scale: Literal["linear", "log", "asinh", "logit"] = "linear"
    form: Literal["number", "whole", "step", "percent", "date"] = "number"
    ticks: Mapping[float, str] | None = None
    knee: float = 1

    def stretched(self, values: ArrayLike) -> Floats:
        """Values on the axis's own scale, on which equal differences look equal."""
        x = np.asarray(values, float)
        with np.errstate(all="ignore"):
            if self.scale in ("log", "logit"):
                return np.log(x / (1 - x) if self.scale == "logit" else x)
        return np.arcsinh(x / self.knee) if self.scale == "asinh" else x

    def worded(self, tick: float) -> str:
        """A tick's label."""
        if self.form == "percent":
            return f"{100 * tick:.6g}%"
        return f"{round(tick, 14) + 0:{'' if self.form == 'step' else ','}.10g}"

    def labelled(self, most: int) -> Mapping[float, str]:
        """The ticks and their labels: those given, or else at most about so many round ones."""
        if self.ticks is not None:
            return self.ticks
        low, high = sorted(self.limits or (0, 1))
        if self.form == "date":
            return _date_ticks(low, high, most)
        ticks = np.zeros(0)
        if self.scale == "logit":
            small = 10.0 ** np.arange(math.ceil(math.log10(low)), 0)
            small = small[:: math.ceil((2 * len(small) + 1) / (most + 2))]
            ticks = np.array([*small, 0.5, *(1 - small[::-1])])
        elif self.scale != "linear":
            least = low if self.scale == "log" else self.knee
            powers = 10.0 ** np.arange(math.ceil(math.log10(least)), math.log10(high) + 1e-9)
            powers = powers[:: math.ceil(len(powers) / most) or 1]
            ticks = powers
            if self.scale == "asinh":  # it has a zero, which the first power must not crowd
                ticks = np.append(
                    0, powers[self.stretched(powers) > self.stretched(high) / (most + 2)]
                )
        if len(ticks) < 2:
            rough = max((high - low) / most, self.form in ("whole", "step"))
            power = 10 ** math.floor(math.log10(rough))
            step = next(n * power for n in (1, 2, 5, 10) if n * power >= rough)
            ticks = step * np.arange(math.ceil(low / step), high / step + 1e-9)
        return {tick: self.worded(tick) for tick in ticks.tolist() if low <= tick <= high}


@dataclass(frozen=True)
class Mark:
    """Something drawn, at `x` and `y` in the units of the axes. A `label` puts it in the legend.

    ====== ===========================================================================
    line   through the points; `style` is "-", "--", ":" or "-.", and `size` its width
    points `style` is one of o ^ v s D, or O for a ring, and `size` its width
    band   from `y` up to `z`
    rules  vertical lines from `y` up to `z`
    stairs filled, between the edges `x`
    bars   horizontal, from 0 to `x`
    heat   the matrix `z` of shares, between the edges `x` and `y`
    text   the `label`, to the right of its place, or above it if `style` is "above"
    ====== ===========================================================================
    """

    kind: Literal["line", "points", "band", "rules", "stairs", "bars", "heat", "text"]
    x: ArrayLike
    y: ArrayLike
    colour: str = BLUE
    label: str = ""
    style: str = ""
    size: float = 0
    z: ArrayLike = ()
    opacity: float = 1


@dataclass
class Panel:
    """Marks on two axes, `height` inches tall. Later marks lie on top."""

    x: Axis
    y: Axis
    marks: list[Mark]
    height: float = 2.2
    title: str = ""

    def __post_init__(self) -> None:
        heights = [values for mark in self.marks for values in (mark.y, mark.z)]
        self.x.limits = self.x.limits or spanning(*(mark.x for mark in self.marks))
        self.y.limits = self.y.limits or spanning(*heights)


@dataclass
class Chart:
    """Panels that are `stacked` on one horizontal axis, or else set side by side as fits."""

    panels: list[Panel]
    width: float
    stacked: bool = False
    legend: dict[str, Mark] = field(init=False)

    def __post_init__(self) -> None:
        if not 2 <= self.width <= 100:
            raise InputError(f"width is in inches, from 2 to 100, not {self.width!r}.")
        marks = (mark for panel in self.panels for mark in panel.marks)
        self.legend = {mark.label: mark for mark in marks if mark.label and mark.kind != "text"}


def spanning(*values: ArrayLike, margin: float = 0.05) -> tuple[float, float]:
    """Limits that hold all the finite values, with a margin."""
    joined = np.concatenate([np.ravel(np.asarray(some, float)) for some in ((), *values)])
    joined = joined[np.isfinite(joined)]
    low, high = (float(joined.min()), float(joined.max())) if joined.size else (0.0, 1.0)
    room = margin * (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1)
    return low - room, high + room


def named_bars(
    bars: Mapping[str, tuple[float, str]], colours: Iterable[str], axis: Axis, *others: Mark
) -> Panel:
    """Horizontal bars from the top down, each with a name, a length, and a text at its end.

    The text stands clear of any `others`, such as the line of an interval, at the same height.
    """
    marks, lengths = [], [length for length, _ in bars.values()]
    ends = np.maximum(lengths, 0.0)
    for mark in others:
        np.maximum.at(ends, np.asarray(mark.y, int), np.asarray(mark.x, float))
    for place, ((length, text), colour) in enumerate(zip(bars.values(), colours, strict=False)):
        marks += [
            Mark("bars", [length], [place], colour),
            Mark("text", ends[place], place, INK, text),
        ]
    low, high = min(*lengths, 0), max(ends.max(), axis.limits[1] if axis.limits else 0) or 1
    axis.limits = low, high
    axis.ticks, axis.limits = axis.labelled(4), (low, max(high, ends.max() + 0.3 * (high - low)))
    names = Axis(
        limits=(len(bars) - 0.5, -0.5), ticks={n: plain(name, 1.4) for n, name in enumerate(bars)}
    )
    return Panel(axis, names, [*marks, *others], 0.28 * len(bars))


def strokes() -> Iterator[tuple[str, str]]:
    """A colour and a dash for each of any number of lines, so that colour is never the only cue."""
    return zip(cycle(_COLOURS), cycle(("-", "--", ":", "-.")))


def plain(text: object, inches: float) -> str:
    """A user's text as it is written, cut in the middle to fit."""
    shown, room = printable(text), max(int(inches * CHARACTERS_PER_INCH), 5)
    return shown if len(shown) <= room else f"{shown[: room // 2]}…{shown[-((room - 1) // 2) :]}"


def expect[T](given: object, kind: type[T], maker: str) -> T:
    """`given`, if it is what the function called `maker` returns."""
    if not isinstance(given, kind):
        raise InputError(f"Expected the result of {maker}, not {type(given).__name__}.")
    return given


def _date_ticks(low: float, high: float, most: int) -> dict[float, str]:
    steps = ((u, n, n * days, form) for u, days, counts, form in _DATE_STEPS for n in counts)
    unit, count, _, form = next(step for step in steps if (high - low) / step[2] <= most)
    first, last = (
        np.datetime64(round(end * 86_400), "s").astype(f"M8[{unit}]") for end in (low, high)
    )
    units = np.arange(first.astype(int), last.astype(int) + 1)
    since = {"Y": 1970, "D": 3}.get(unit, 0)  # round years, and Mondays
    times = units[(units + since) % count == 0].astype(f"M8[{unit}]").astype("M8[s]")
    return {
        day: time.strftime("%d %b" if unit == "h" and day % 1 == 0 else form).removeprefix(
            "0" * (unit == "D")
        )
        for day, time in zip((times.astype(int) / 86_400).tolist(), times.tolist(), strict=True)
        if low <= day <= high
    }
