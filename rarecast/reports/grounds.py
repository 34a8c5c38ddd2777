"""What every report on a fit ends with: the posterior, the checks, and how to repeat the run."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from rarecast.inference.diagnostics.mixing import mixing
from rarecast.inference.fit import Fit
from rarecast.plots.draws import leading
from rarecast.reports.page import render

_MOST_PARAMETERS = 24


def fit_page(fit: Fit) -> str:
    """The page for a fit that has draws and nothing more."""
    facts = {"diagnosis": fit.diagnose(), "run": {"Sampling": sampling_facts(fit)}}
    return render("fit.html", fit=fit, parameters=parameters(fit), **facts)


def parameters(fit: Fit) -> pd.DataFrame | None:
    """The leading parameters' means and 95% intervals, with their R-hat and ESS, if any vary."""
    labels, draws = leading(fit, _MOST_PARAMETERS)
    if not labels:
        return None
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=(1, 2))
    summary = {"average": draws.mean(axis=(1, 2)), "lower": lower, "upper": upper}
    return pd.DataFrame(summary, labels).join(mixing(labels, draws))


def sampling_facts(fit: Fit) -> dict[str, object]:
    """The arguments of `fit`, and any options with which a file was read."""
    sizes = fit.to_xarray().sizes
    facts: dict[str, object] = {"method": fit.method}
    if fit.method != "given":
        facts |= {"chains": sizes["chain"], "draws in each chain": sizes["draw"]}
        facts["random seed"] = "not recorded" if fit.random_seed is None else fit.random_seed
    return facts | stated(fit.settings.get("reading", {}).get("options", {}))


def stated(options: Mapping[str, object]) -> dict[str, object]:
    """The options that were set, with lists written out."""
    return {
        name: ", ".join(map(str, option)) if isinstance(option, list | tuple) else option
        for name, option in options.items()
        if option
    }
