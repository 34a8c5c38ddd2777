"""Other tools' answers, at their own parameters."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import rarecast as rc


def reference(shared, name):
    return json.loads((shared / "reference" / f"{name}.json").read_text())


def speed(shared):
    frame = pd.read_csv(shared / "data" / "speed.csv")
    return frame.assign(trial=frame.groupby("series").cumcount())


def assert_matches(fit, sequences, expected, tolerance):
    assert fit.log_likelihood(sequences) == pytest.approx(expected["loglik"], abs=tolerance)
    for name, belief in {"filtered": fit.filter, "smoothed": fit.smooth}.items():
        found = belief(sequences).probabilities
        np.testing.assert_allclose(found, expected[name], atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", ["earthquakes2", "earthquakes3", "speed2"])
def test_hmmlearn(shared, name):
    expected = reference(shared, f"{name}_hmmlearn")
    if name == "speed2":
        sequences = rc.Sequences.from_frame(speed(shared), entity="series", value="rt")
    else:
        frame = pd.read_csv(shared / "data" / "earthquakes.csv")
        sequences = rc.Sequences.from_frame(frame, time="year", value="count")
    fit = rc.HMMFit.from_parameters(
        states=len(expected["mean"]),
        emission="normal" if "sd" in expected else "poisson",
        initial=expected["start"],
        transition=expected["trans"],
        mean=expected["mean"],
        sd=expected.get("sd"),
    )
    assert_matches(fit, sequences, expected, 1e-8)
    assert fit.viterbi(sequences).astype(int).values.tolist() == expected["viterbi"]


def test_depmix_with_missing_values(shared):
    expected, frame = reference(shared, "speed2_missing_depmixS4"), speed(shared)
    frame.loc[4::10, "rt"] = np.nan
    pars = np.array(expected["pars"])
    fit = rc.HMMFit.from_parameters(
        states=2,
        emission="normal",
        initial=pars[:2],
        transition=pars[2:6].reshape(2, 2),
        mean=pars[6::2],
        sd=pars[7::2],
    )
    sequences = rc.Sequences.from_frame(frame, entity="series", time="trial", value="rt")
    assert_matches(fit, sequences, expected, 1e-8)


def test_depmix_with_two_responses_and_a_transition_covariate(shared):
    expected, frame = reference(shared, "speed2_multi_cov_depmixS4"), speed(shared)
    scaled = (frame["Pacc"] - frame["Pacc"].mean()) / frame["Pacc"].std()
    # depmixS4's covariate governs the move out of its row, and rarecast's the move into it.
    frame["payoff"] = scaled.shift(fill_value=0)
    pars = np.array(expected["pars"])
    to_second = expit(pars[[3, 7]])
    fit = rc.HMMFit.from_parameters(
        states=2,
        emission={"rt": "normal", "corr": "categorical"},
        initial=pars[:2],
        transition=np.column_stack([1 - to_second, to_second]),
        transition_slope={"payoff": [pars[5], -pars[9]]},
        mean_rt=pars[10::4],
        sd_rt=pars[11::4],
        probabilities_corr={"inc": pars[12::4], "cor": pars[13::4]},
    )
    sequences = rc.Sequences.from_frame(frame, entity="series", time="trial", value=["rt", "corr"])
    assert_matches(fit, sequences, expected, 1e-8)
