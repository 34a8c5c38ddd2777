"""Figures of a table: its rare cells, its disclosure risk, and the keys behind it."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rarecast.decisions.cells.protection.result import Protection
from rarecast.decisions.cells.rare import RareCells
from rarecast.decisions.cells.risk import DisclosureRisk
from rarecast.plots.canvas import (
    BLUE,
    INK,
    NARROW,
    PALE,
    RED,
    canvas,
    expect,
    labelled_bars,
    legend,
    percent,
    plain,
    styled,
)

_BINS = 40


@styled
def cells(result: RareCells, *, width: float = NARROW) -> Figure:
    """Records by the probability that their cell is rare, and the cutoff for calling it so.

    Where the file is the population that probability is 0 or 1, so they go by surprise instead.
    """
    table = expect(result, RareCells, "rare_cells").fit.table
    figure, (panel,) = canvas(width, 2.7)
    if result.population_size == table.sample_size:
        scores, cutoff, label = result.statistics["surprise"], 0.0, "as independence predicts"
        edges = np.histogram_bin_edges(scores[np.isfinite(scores)], _BINS)
        panel.set_xlabel("surprise (bits)")
    else:
        scores, cutoff, label = (
            result.statistics["p_rare"],
            result.cutoff,
            "called rare from here up",
        )
        edges = np.linspace(0, 1, _BINS + 1)
        panel.set_xlabel(f"chance of fewer than {result.threshold:,g} alike")
        percent(panel.xaxis)
    records, _ = np.histogram(scores.clip(edges[0], edges[-1]), edges, weights=table.counts)
    panel.stairs(records, edges, fill=True, color=BLUE)
    panel.axvline(cutoff, color=RED, linestyle="--", linewidth=1.1, label=label)
    formatter = panel.yaxis.get_major_formatter()
    panel.set(yscale="log", ylim=(0.6, max(1.5 * records.max(), 10)), ylabel="records")
    panel.yaxis.set_major_formatter(formatter)
    panel.minorticks_off()
    legend(figure, [panel])
    return figure


@styled
def risk(result: DisclosureRisk, *, width: float = NARROW) -> Figure:
    """The records with little company in the file, then those at risk, with 95% intervals."""
    expect(result, DisclosureRisk, "disclosure_risk")
    counted = {
        "unique in file" if k == 2 else f"under {k} in file": records
        for k, records in sorted(result.k_anonymity.items(), reverse=True)
    }
    estimated = {}
    if result.population_size > result.table.sample_size:
        estimated["expected matches"] = result.expected_matches
        estimated["population uniques"] = result.population_uniques
    means = [*counted.values(), *(estimate.mean for estimate in estimated.values())]
    ends = [*counted.values(), *(estimate.upper for estimate in estimated.values())]

    figure, (panel,) = canvas(width, 0.3 * len(means) + 0.6)
    colours = [PALE] * len(counted) + [BLUE] * len(estimated)
    panel.barh(range(len(means)), means, 0.65, color=colours)
    for place, (_, lower, upper) in enumerate(estimated.values(), len(counted)):
        panel.plot([lower, upper], [place, place], "|-", color=INK, linewidth=1, markersize=7)
    texts = (f"{mean:,.0f}" if mean >= 10 else f"{mean:.2g}" for mean in means)
    labelled_bars(panel, [*counted, *estimated], ends, texts)
    panel.set(xlabel="records", xlim=(0, 1.25 * max(*ends, 1)))
    panel.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    return figure


@styled
def keys(result: DisclosureRisk, *, width: float = NARROW) -> Figure:
    """For each key, the share of the risk that dropping it would remove, at the least."""
    shares = expect(result, DisclosureRisk, "disclosure_risk").by_key()["share_of_risk"]
    figure, (panel,) = canvas(width, 0.26 * len(shares) + 0.6)
    panel.barh(range(len(shares)), shares, 0.65, color=BLUE)
    names = [plain(key, width / 3) for key in shares.index]
    labelled_bars(panel, names, shares, (f"{share:.0%}" for share in shares))
    panel.set(xlabel="risk removed with the key", xlim=(0, 1.18), xticks=[0, 0.5, 1])
    percent(panel.xaxis)
    return figure


@styled
def protection(result: Protection, *, width: float = NARROW) -> Figure:
    """The records left at risk against the values blanked, with the point that was chosen."""
    curve, left = expect(result, Protection, "protect").curve, result.at_risk[1]
    figure, (panel,) = canvas(width, 2.9)
    panel.plot(
        curve["blanks"], curve["at_risk"], "o-", color=BLUE, markersize=3, label="other limits"
    )
    reach = [[left.mean - left.lower], [left.upper - left.mean]]
    panel.errorbar(
        result.blanks,
        left.mean,
        reach,
        fmt="D",
        color=RED,
        markersize=5,
        label="this file",
        zorder=3,
    )
    widest, tallest = (
        max(curve["blanks"].max(), result.blanks, 1),
        max(curve["at_risk"].max(), left.upper, 1),
    )
    last = -widest
    for limit, blanks, records in curve.itertuples():
        if limit < 1 and blanks - last > 0.11 * widest and blanks:
            panel.annotate(
                f"{limit:.0%}", (blanks, records), (3, 6), textcoords="offset points", size=7.5
            )
            last = blanks
    panel.set(xlabel="values blanked", ylabel="rare records left")
    panel.set(xlim=(-0.03 * widest, 1.15 * widest), ylim=(-0.03 * tallest, 1.1 * tallest))
    panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    legend(figure, [panel])
    return figure
