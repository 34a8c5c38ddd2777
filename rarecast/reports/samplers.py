"""The report on a comparison of samplers."""

from rarecast.comparisons.samplers import SamplerComparison
from rarecast.inference.diagnostics.differences import FALSE_ALARMS
from rarecast.plots.chart import expect
from rarecast.reports.page import render

_LISTED = 10


def samplers_page(subject: object) -> str:
    """The page on the result of `compare_samplers`."""
    comparison = expect(subject, SamplerComparison, "compare_samplers")
    gaps, samplers = comparison.differences, comparison.to_frame()
    sizes = {name: tree["posterior"].sizes for name, tree in comparison.draws.items()}
    lengths = {name: f"{size['chain']} chains of {size['draw']:,}" for name, size in sizes.items()}
    return render(
        "samplers.html",
        comparison=comparison,
        samplers=samplers,
        reference=samplers.index[0],
        differing=list(samplers.index[samplers["verdict"] == "differs"]),
        largest=gaps.loc[gaps["z"].abs().nlargest(_LISTED).index],
        false_alarms=FALSE_ALARMS,
        run={"Draws": lengths, "Sampling": {"random seed": comparison.random_seed}},
    )
