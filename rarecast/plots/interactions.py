"""The interactions of a log-linear model."""

import numpy as np

from rarecast.inference.tables.effects import Effects
from rarecast.plots.chart import BLUE, GREY, WIDE, Axis, Chart, Mark, Panel, expect, plain
from rarecast.plots.deferred import plot

_MOST_SHOWN = 40


@plot
def effects(result: Effects, *, width: float = WIDE) -> Chart:
    """Each interaction's log odds ratio with its 95% interval. Of many, the 40 clearest."""
    frame = expect(result, Effects, "fit.effects").to_frame().dropna()
    clearness = (frame["mean"] / frame["sd"]).abs().rank(ascending=False, method="first")
    shown = frame[clearness <= _MOST_SHOWN]
    place, clear = np.arange(len(shown)), (shown["lower"] * shown["upper"] > 0).to_numpy()
    limits = len(shown) - 0.4, -0.6
    marks = [Mark("line", [0, 0], limits, GREY, style="--", size=0.8)]
    for row, ends in enumerate(shown[["lower", "upper"]].to_numpy()):
        marks.append(Mark("line", ends, [row, row], BLUE if clear[row] else GREY))
    kinds = (clear, BLUE, "interval excludes 0", "o"), (~clear, GREY, "interval includes 0", "O")
    for own, colour, label, style in kinds:
        if own.any():
            marks.append(Mark("points", shown["mean"][own], place[own], colour, label, style, 5))
    names = {float(row): plain(label, 0.45 * width) for row, label in enumerate(shown.index)}
    against = ", ".join(f"{key}={level}" for key, level in result.reference.items())
    x = Axis(plain(f"log odds ratio against {against}", 0.8 * width))
    y = Axis("", limits, ticks=names)
    title = f"The {len(shown)} clearest of {len(frame):,}" if len(shown) < len(frame) else ""
    return Chart([Panel(x, y, marks, 0.19 * len(shown) + 0.3, title)], width)
