"""hmmlearn's answers on the earthquakes, at its own parameters."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rarecast as rc

FILE = Path(__file__).parents[3] / "reference" / "earthquakes_hmmlearn.json"


@pytest.mark.parametrize("states", [2, 3])
def test_hmmlearn(states):
    reference = json.loads(FILE.read_text("utf-8"))
    expected = reference[str(states)]
    counts = rc.Sequences.from_frame(pd.DataFrame({"n": reference["counts"]}), value="n")
    chain = {"initial": expected["start"], "transition": expected["trans"]}
    fit = rc.HMMFit.from_parameters(
        states=states, emission="poisson", mean=expected["mean"], **chain
    )
    assert fit.log_likelihood(counts) == pytest.approx(expected["loglik"], abs=1e-8)
    for name, belief in {"filtered": fit.filter, "smoothed": fit.smooth}.items():
        np.testing.assert_allclose(belief(counts).probabilities, expected[name], atol=1e-8, rtol=0)
    assert fit.viterbi(counts).astype(int).values.tolist() == expected["viterbi"]
