"""Plot functions that load Matplotlib only when a figure is asked for."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING

from rarecast.plots.chart import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot[**P](describe: Callable[P, Chart]) -> "Callable[P, Figure]":
    """Make a function that describes a chart return a figure. `__wrapped__` gives the chart."""

    @wraps(describe)
    def drawn(*subjects: P.args, **options: P.kwargs) -> "Figure":
        chart = describe(*subjects, **options)
        from rarecast.plots.figures import figure_of

        return figure_of(chart)

    drawn.__annotations__ = {**describe.__annotations__, "return": "matplotlib.figure.Figure"}
    return drawn
