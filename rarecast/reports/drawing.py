"""A chart as HTML and SVG that stretch to any width, while text and strokes keep their size."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from rarecast.models.arrays import Floats
from rarecast.plots.chart import HEAT, Axis, Chart, Mark, Panel

_UNITS = 2000  # across a panel, each way
_PIXELS_AN_INCH, _PIXELS_A_POINT = 96, 4 / 3
_PHONE_CHARACTERS = 38
_SHADES = 12
_DASHES = {"--": "6 3", ":": "1.5 3", "-.": "7 3 1.5 3"}
_SHAPES = {
    "^": "M0-1L1 1H-1Z",
    "v": "M0 1L1-1H-1Z",
    "s": "M-.8-.8H.8V.8H-.8Z",
    "D": "M0-1L1 0L0 1L-1 0Z",
    "O": "M-1 0A1 1 0 0 0 1 0A1 1 0 0 0-1 0",
}


def html(chart: Chart, description: str) -> Markup:
    """The chart, which page.css lays out. `description` stands for it in a screen reader."""
    keys = "".join(f"<span>{_key(m)}{escape(label)}</span>" for label, m in chart.legend.items())
    across = chart.width / (1 if chart.stacked or len(chart.panels) == 1 else 2)
    rows = [panel.y.labelled(int(2 * panel.height) + 3) for panel in chart.panels]
    margins = [max(map(_width, ticks.values()), default=0) for ticks in rows]
    panels = []
    for place, (panel, margin) in enumerate(zip(chart.panels, margins, strict=True)):
        margin = max(margins) if chart.stacked else margin
        ends = not chart.stacked or place == len(chart.panels) - 1
        ticks = panel.x.labelled(int(across) + 2) if ends else {}
        crowded = len(ticks) * (1 + max(map(len, ticks.values()), default=0)) + margin
        sparse = crowded > _PHONE_CHARACTERS
        labels = [
            *_labels("left", panel.x, ticks, cycle(["x", "x spare"] if sparse else ["x"])),
            *_labels("bottom", panel.y, rows[place], cycle(["y"])),
        ]
        panels.append(
            f'<div class="panel"><p><b>{escape(panel.title)}</b> {escape(panel.y.label)}</p>'
            f'<div class="plot{" ticked" * bool(ticks)}" style="--names:{margin};'
            f'height:{panel.height * _PIXELS_AN_INCH:.0f}px"><svg>'
            f"{''.join(_svg(mark, panel) for mark in panel.marks)}</svg>{''.join(labels)}"
            f"{''.join(_texts(panel))}</div>"
            f'<p class="axis">{escape(panel.x.label * ends)}</p></div>'
        )
    layout = "stacked" if chart.stacked or len(panels) == 1 else "tiled"
    return Markup(
        f'<div class="chart" role="img" aria-label="{escape(description)}">'
        f'<p class="legend">{keys}</p><div class="{layout}">{"".join(panels)}</div></div>'
    )


def _width(text: str) -> int:
    """About how many digits wide a text is."""
    return round(sum(1.6 if c in "MWmw%@" or c > "~" else 1.2 if c.isupper() else 1 for c in text))


def _labels(side: str, axis: Axis, ticks: Mapping[float, str], kinds: Iterable[str]) -> list[str]:
    placed = zip(kinds, _along(axis, list(ticks)), ticks.values(), strict=False)
    return [f'<span class="{k}" style="{side}:{at:.1%}">{escape(t)}</span>' for k, at, t in placed]


def _along(axis: Axis, values: ArrayLike) -> Floats:
    """How far along an axis each value lies, from 0 to 1."""
    low, high = axis.stretched(axis.limits or (0, 1))
    return np.asarray(np.clip((axis.stretched(values) - low) / (high - low), -9, 9))


def _texts(panel: Panel) -> Iterator[str]:
    for mark in panel.marks:
        if mark.kind == "text":
            place = f"left:{_along(panel.x, mark.x):.1%};bottom:{_along(panel.y, mark.y):.1%}"
            kind = "above spare" if mark.style == "above" else "beside"
            yield f'<span class="{kind}" style="{place}">{escape(mark.label)}</span>'


def _svg(mark: Mark, panel: Panel) -> str:
    x, y = _UNITS * _along(panel.x, mark.x), _UNITS * (1 - _along(panel.y, mark.y))
    z = _UNITS * (1 - _along(panel.y, mark.z))
    match mark.kind:
        case "points" if mark.style in _SHAPES:
            shown = np.isfinite(x + y)
            places = zip((x[shown] / _UNITS).tolist(), (y[shown] / _UNITS).tolist(), strict=True)
            shape = _shape(mark)
            return "".join(
                f'<svg x="{a:.2%}" y="{b:.2%}" class="pin">{shape}</svg>' for a, b in places
            )
        case "points":
            paths = _stroked(mark, _joined("M{} {}h.01", x, y))
        case "line":  # it breaks where a value is missing
            runs = np.split(np.arange(len(x)), np.flatnonzero(np.isnan(x + y)))
            paths = _stroked(
                mark, "".join("M" + d for r in runs if (d := _joined("{} {} ", x[r], y[r])))
            )
        case "rules":
            paths = _stroked(mark, _joined("M{} {}V{}", x, y, z))
        case "band":
            outline = _joined("{} {} ", np.append(x, x[::-1]), np.append(y, z[::-1]))
            paths = _filled(mark.colour, f"M{outline}Z" if outline else "")
        case "stairs":
            steps = _joined("V{}H{}", y.clip(max=_UNITS), x[1:])
            paths = _filled(mark.colour, f"M{x[0]:.0f} {_UNITS}{steps}V{_UNITS}Z")
        case "bars":
            zero, half = _UNITS * _along(panel.x, 0), 0.33 * _UNITS / np.ptp(panel.y.limits or 1)
            paths = _filled(
                mark.colour,
                _joined(f"M{zero:.0f} {{}}H{{}}V{{}}H{zero:.0f}Z", y - half, x, y + half),
            )
        case "heat":
            paths = _heat(x, y, np.round(np.asarray(mark.z) * _SHADES))
        case _:
            return ""
    return f'<svg viewBox="0 0 {_UNITS} {_UNITS}" preserveAspectRatio="none">{paths}</svg>'


def _joined(form: str, *coordinates: Floats) -> str:
    points = np.column_stack(coordinates)
    points = points[np.isfinite(points).all(axis=1)].round().astype(int)
    return (form * len(points)).format(*points.ravel().tolist())


def _stroked(mark: Mark, path: str) -> str:
    is_dot = mark.kind == "points"
    width = _PIXELS_A_POINT * (mark.size or {"points": 3.5, "line": 1.4}.get(mark.kind, 0.9))
    return (
        f'<path d="{path}" fill="none" stroke="{mark.colour}" stroke-width="{width:.1f}" '
        f'stroke-linecap="{"round" if is_dot else "butt"}" opacity="{mark.opacity}" '
        f'stroke-dasharray="{_DASHES.get(mark.style, "none")}"/>'
    )


def _filled(colour: str, path: str) -> str:
    return f'<path d="{path}" fill="{colour}" stroke="{colour}" stroke-width=".5"/>'


def _shape(mark: Mark) -> str:
    paint = f'fill="none" stroke="{mark.colour}"' if mark.style == "O" else f'fill="{mark.colour}"'
    scale = _PIXELS_A_POINT * (mark.size or 3.5) / 2
    return f'<path d="{_SHAPES[mark.style]}" {paint} transform="scale({scale:.1f})"/>'


def _heat(x: Floats, y: Floats, shades: Floats) -> str:
    """One path for each shade, in which a run of like cells is one rectangle."""
    edges = np.diff(np.nan_to_num(shades, nan=-1), axis=1, prepend=-2, append=-2) != 0
    row, start = np.nonzero(edges[:, :-1])
    end, gap = np.nonzero(edges[:, 1:])[1] + 1, 0.06 * (y[1] - y[0])
    corners = x[start], y[row] + gap, x[end], y[row + 1] - gap, x[start]
    return "".join(
        _filled(
            _shade(n / _SHADES),
            _joined("M{} {}H{}V{}H{}Z", *(c[shades[row, start] == n] for c in corners)),
        )
        for n in range(_SHADES + 1)
    )


def _shade(share: float) -> str:
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in HEAT]).T
    stops = np.linspace(0, 1, len(HEAT))
    return "#" + bytes(round(np.interp(share, stops, channel)) for channel in channels).hex()


def _key(mark: Mark) -> str:
    """What stands for a mark in the legend."""
    if mark.kind == "heat":
        drawn = "".join(_filled(_shade(n / 5), f"M{4 * n} 1h4v10h-4Z") for n in range(6))
    elif mark.style in _SHAPES:
        drawn = f'<svg x="12" y="6" class="pin">{_shape(mark)}</svg>'
    elif mark.kind in ("points", "line"):
        drawn = _stroked(mark, "M12 6h.01" if mark.kind == "points" else "M0 6H24")
    else:
        drawn = _filled(mark.colour, "M4 1h16v10H4Z")
    return f'<svg width="24" height="12">{drawn}</svg>'
