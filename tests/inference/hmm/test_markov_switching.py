"""Hamilton's model of GNP and a switching regression of the federal funds rate, by statsmodels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rarecast as rc

REFERENCE = json.loads((Path(__file__).parents[2] / "reference/markov_switching.json").read_text())
OPTIONS = {"gnp": {"ar": 4, "ar_form": "mean"}, "federal_funds": {"ar": 1, "switching": "ar"}}


def series(name):
    return rc.Sequences.from_frame(pd.DataFrame({"y": REFERENCE[name]["values"]}), value="y")


@pytest.mark.parametrize("name", OPTIONS)
def test_the_likelihood_and_the_smoothed_states_at_its_parameters(name):
    reference = REFERENCE[name]
    leaving, entering = np.fliplr(reference["parameters"]["transition"]).diagonal()
    known = rc.HMMFit.from_parameters(
        states=2,
        emission="normal",
        initial=np.array([entering, leaving]) / (entering + leaving),
        ar_form=OPTIONS[name].get("ar_form"),
        **reference["parameters"],
    )
    assert known.log_likelihood(series(name)) == pytest.approx(
        reference["log_likelihood"], abs=1e-6
    )
    smoothed = known.smooth(series(name)).probabilities[OPTIONS[name]["ar"] :, 0]
    np.testing.assert_allclose(smoothed, reference["smoothed"], atol=1e-8)


@pytest.mark.parametrize("name", ["federal_funds", pytest.param("gnp", marks=pytest.mark.slow)])
def test_its_estimates_lie_inside_our_intervals(name):
    model = rc.HMM(series(name), states=2, emission="normal", shared="sd", **OPTIONS[name])
    fit = rc.fit(model, random_seed=1, progressbar=False)
    posterior = fit.to_xarray()
    if name == "federal_funds":  # its intercepts hold at a lag of zero, and ours at the mean lag
        lag = np.mean(REFERENCE[name]["values"])
        posterior["mean"] = posterior["mean"] - lag * posterior["switching_ar"].squeeze(drop=True)
    low, high = (posterior.quantile(share, ["chain", "draw"]) for share in (0.05, 0.95))
    for parameter, estimate in REFERENCE[name]["parameters"].items():
        assert ((low[parameter] < estimate) & (high[parameter] > estimate)).all(), parameter
    assert all(check.status != "failed" for check in fit.sampler_checks())
