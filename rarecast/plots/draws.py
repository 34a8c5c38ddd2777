"""Figures of posterior draws: the chains of one fit, and several samplers overlaid."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from rarecast.inference.diagnostics.mixing import scalars, variables, varies
from rarecast.inference.fit import Fit
from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError
from rarecast.plots.chart import WIDE, Axis, Chart, Mark, Panel, expect, plain, strokes
from rarecast.plots.deferred import plot

if TYPE_CHECKING:
    from rarecast.comparisons.samplers import SamplerComparison

_PANELS, _MOST_PANELS = 6, 24
_MOST_CHAINS, _MOST_TRACED = 6, 200
_GRID = 160


@plot
def posterior(
    fit: Fit, var_names: str | Iterable[str] | None = None, *, width: float = WIDE
) -> Chart:
    """Each chain's path, with its density at the right. Chains that agree lie on one another.

    Parameters
    ----------
    var_names
        The variables to draw, up to 24 numbers in all. By default, six that decisions rest on.
    """
    expect(fit, Fit, "fit")  # type: ignore[type-abstract]
    labels, draws = leading(fit, _PANELS if var_names is None else _MOST_PANELS, var_names)
    if not labels:
        raise InputError("No parameter of this fit varies, so there is no posterior to draw.")
    length, panels = draws.shape[2], []
    traced = np.arange(0, length, -(-length // _MOST_TRACED))
    for label, chains in zip(labels, draws[:, :_MOST_CHAINS], strict=True):
        grid, densities = _densities(list(chains))
        beside, marks = length * (1.04 + 0.3 * densities / (densities.max() or 1)), []
        for number, (chain, (colour, dash)) in enumerate(zip(chains, strokes(), strict=False)):
            marks.append(Mark("line", traced, chain[traced], colour, size=0.4, opacity=0.6))
            marks.append(Mark("line", beside[number], grid, colour, f"chain {number}", dash, 1))
        x = Axis(limits=(0, 1.36 * length), ticks={0: "0", length: f"{length:,}"})
        panels.append(Panel(x, Axis(limits=(grid[0], grid[-1])), marks, 0.85, plain(label, 2.6)))
    return Chart(panels, width)


@plot
def samplers(
    comparison: "SamplerComparison",
    var_names: str | Iterable[str] | None = None,
    *,
    width: float = WIDE,
) -> Chart:
    """Each sampler's posterior overlaid, for the parameters on which they differ most.

    A title gives the largest difference from the reference, in Monte Carlo standard errors.

    Parameters
    ----------
    var_names
        The variables to choose among, up to 24 numbers in all. By default, six among all.
    """
    from rarecast.comparisons.samplers import SamplerComparison

    gaps = expect(comparison, SamplerComparison, "compare_samplers").differences
    posteriors = {name: tree["posterior"].to_dataset() for name, tree in comparison.draws.items()}
    wanted = variables(next(iter(posteriors.values())), var_names)
    gaps = gaps[gaps["parameter"].str.partition("[")[0].isin(wanted)] if len(gaps) else gaps
    if gaps.empty:
        raise InputError("None of these parameters was compared. Name some that vary.")
    worst = gaps["z"].abs().fillna(0).groupby(gaps["parameter"]).max()
    worst = worst.nlargest(_PANELS if var_names is None else _MOST_PANELS)
    needed = {label.partition("[")[0] for label in worst.index}
    draws = {
        name: dict(zip(*scalars(own, sorted(needed & set(own))), strict=True))
        for name, own in posteriors.items()
    }
    look, panels = dict(zip(draws, strokes(), strict=False)), []
    for label, z in worst.items():
        having = [name for name in draws if label in draws[name]]
        grid, densities = _densities([draws[name][label].ravel() for name in having])
        marks = [
            Mark("line", grid, density, look[name][0], plain(name, 2), look[name][1])
            for name, density in zip(having, densities, strict=True)
        ]
        y = Axis(limits=(0, 1.05 * densities.max()), ticks={})
        panels.append(Panel(Axis(), y, marks, 1, f"{plain(label, 2.2)}, z = {z:,.1f}"))
    return Chart(panels, width)


def leading(
    fit: Fit, count: int, var_names: str | Iterable[str] | None = None
) -> tuple[list[str], Floats]:
    """The labels and draws (parameter, chain, draw) of the first `count` parameters that vary.

    Unless they are named, they are those that convergence is judged on, the most telling first.
    """
    source = fit.to_xarray()
    names = variables(source, var_names)
    if var_names is None:
        source = fit.idata["monitors"].to_dataset() if "monitors" in fit.idata else source
        names = sorted(variables(source, None), key=lambda name: _rank(source[name]))
    labels: list[str] = []
    blocks = []
    for name in names:
        own_dims = set(source[name].dims) - {"chain", "draw"}
        part = source[[name]].isel(dict.fromkeys(own_dims, slice(count)))
        own, draws = scalars(part)
        kept = varies(draws) if len(own) else np.zeros(0, bool)
        if var_names is None and part[name].dims[2:] == ("state", "next_state"):
            kept &= ~np.eye(part.sizes["state"], dtype=bool).ravel()  # staying is what is left
        labels += [label for label, keep in zip(own, kept, strict=True) if keep]
        blocks.append(draws[kept])
        if len(labels) >= count:
            break
    return labels[:count], np.concatenate(blocks or [np.zeros((0, 1, 1))])[:count]


def _rank(variable: xr.DataArray) -> tuple[bool, bool, bool, int]:
    name = str(variable.name)
    return not name.startswith("mean"), name != "transition", "initial" in name, variable.size


def _densities(samples: list[Floats]) -> tuple[Floats, Floats]:
    """Kernel estimates on one grid, reflected at its ends since a parameter may be bounded there.

    All take one bandwidth, so that only the draws make them differ.
    """
    ends = np.array([np.quantile(sample, [0.001, 0.25, 0.75, 0.999]) for sample in samples])
    low, high = ends.min(), ends.max()
    margin = 0 if high - low > 1e-9 * abs(high) else 0.05 * (abs(high) or 1)
    edges = np.linspace(low - margin, high + margin, _GRID + 1)
    shares = np.array([np.histogram(sample, edges)[0] / len(sample) for sample in samples])
    # Silverman's rule, from the interquartile range.
    bandwidth = 0.79 * np.median(ends[:, 2] - ends[:, 1]) * min(map(len, samples)) ** -0.2
    step = edges[1] - edges[0]
    cells = np.arange(_GRID)
    images = np.array([cells, -1 - cells, 2 * _GRID - 1 - cells])[:, :, None]
    kernel = np.exp(-0.5 * ((images - cells) / max(bandwidth / step, 1)) ** 2).sum(axis=0)
    smooth = shares @ (kernel / kernel.sum(axis=1, keepdims=True))
    return edges[1:] - step / 2, smooth / step
