"""Figures of a table: its rare cells, its disclosure risk, and the keys behind it."""

from itertools import repeat

import numpy as np

from rarecast.decisions.cells.protection.result import Protection
from rarecast.decisions.cells.rare import RareCells
from rarecast.decisions.cells.risk import DisclosureRisk
from rarecast.plots.chart import (
    BLUE,
    INK,
    NARROW,
    PALE,
    RED,
    Axis,
    Chart,
    Mark,
    Panel,
    expect,
    named_bars,
    spanning,
)
from rarecast.plots.deferred import plot

_BINS = 40


@plot
def cells(result: RareCells, *, width: float = NARROW) -> Chart:
    """Records by the probability that their cell is rare, and the cutoff for calling it so.

    Where the file is the population that probability is 0 or 1, so they go by surprise instead.
    """
    table = expect(result, RareCells, "rare_cells").fit.table
    if not result.population.is_sampled:
        scores, cutoff, label = result.statistics["surprise"], 0.0, "as independence predicts"
        edges = np.histogram_bin_edges(scores[np.isfinite(scores)], _BINS)
        x = Axis("surprise in bits", spanning(edges, [cutoff]))
    else:
        scores, cutoff = result.statistics["p_rare"], result.cutoff
        edges, label = np.linspace(0, 1, _BINS + 1), "called rare from here up"
        x = Axis(f"chance of fewer than {result.threshold:,g} alike", (-0.02, 1.02), form="percent")
    records, _ = np.histogram(scores.clip(edges[0], edges[-1]), edges, weights=table.counts)
    limits = 0.6, max(1.5 * records.max(), 10)
    marks = [
        Mark("stairs", edges, records),
        Mark("line", [cutoff] * 2, limits, RED, label, "--", 1.1),
    ]
    return Chart([Panel(x, Axis("records", limits, "log"), marks, 1.9)], width)


@plot
def risk(result: DisclosureRisk, *, width: float = NARROW) -> Chart:
    """The records with few look-alikes in the file, then those at risk, with 95% intervals."""
    expect(result, DisclosureRisk, "disclosure_risk")
    means: dict[str, float] = {
        "unique in file" if k == 2 else f"under {k} in file": records
        for k, records in sorted(result.k_anonymity.items(), reverse=True)
    }
    colours, intervals = [PALE] * len(means) + [BLUE] * 2, []
    estimates = {
        "expected matches": result.expected_matches,
        "population uniques": result.population_uniques,
    }
    for name, (mean, *ends) in estimates.items():
        if result.population.is_sampled:
            intervals.append(Mark("line", ends, [len(means)] * 2, INK))
            means[name] = mean
    bars = {name: (n, f"{n:,.0f}" if n >= 10 else f"{n:.2g}") for name, n in means.items()}
    axis = Axis("records", (0, 1), form="whole")
    return Chart([named_bars(bars, colours, axis, *intervals)], width)


@plot
def keys(result: DisclosureRisk, *, width: float = NARROW) -> Chart:
    """For each key, the share of the risk that dropping it would remove, at the least."""
    shares = expect(result, DisclosureRisk, "disclosure_risk").by_key()["share_of_risk"]
    bars = {str(key): (share, f"{share:.0%}") for key, share in shares.items()}
    axis = Axis("risk removed with the key", (0, 1), form="percent")
    return Chart([named_bars(bars, repeat(BLUE), axis)], width)


@plot
def protection(result: Protection, *, width: float = NARROW) -> Chart:
    """The records left at risk against the values blanked, with the point that was chosen."""
    curve, left = expect(result, Protection, "protect").curve, result.at_risk[1]
    widest, tallest = max(*curve["blanks"], result.blanks, 1), max(*curve["at_risk"], left.upper, 1)
    marks = [
        Mark("line", curve["blanks"], curve["at_risk"], BLUE, "other limits"),
        Mark("points", curve["blanks"], curve["at_risk"]),
        Mark("rules", [result.blanks], [left.lower], RED, size=1.4, z=[left.upper]),
        Mark("points", [result.blanks], [left.mean], RED, "this file", "D", 7),
    ]
    last = -widest
    for limit, blanks, records in curve.itertuples():
        if limit < 1 and blanks - last > 0.16 * widest and blanks:
            marks.append(Mark("text", blanks, records + 0.05 * tallest, INK, f"{limit:.0%}"))
            last = blanks
    x = Axis("values blanked", (-0.03 * widest, 1.15 * widest), form="whole")
    y = Axis("rare records left", (-0.03 * tallest, 1.1 * tallest))
    return Chart([Panel(x, y, marks)], width)
