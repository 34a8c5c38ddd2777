"""Rows taken in a few at a time, and the few draws that stand for a posterior."""

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.inference.hmm.filtering.balanced import balanced_draws
from rarecast.inference.hmm.filtering.rows import RowFilter
from rarecast.inference.samplers.chains import as_tree
from tests.hmm import oracle


def fit_of(frame, every=None, **options):
    """A fit of this model to the frame, with made-up draws."""
    roles = {"entity": "who", "time": "day", "value": "x", "known_state": "seen", "every": every}
    sequences = rc.Sequences.from_frame(frame, **roles)
    spec, rng = rc.HMM(sequences, emission="poisson", **options).spec, np.random.default_rng(0)
    draws = {name: rng.uniform(0.2, 0.6, (1, 3, *spec.shape(d))) for name, d in spec.dims.items()}
    draws["mean"] = draws["mean"] * [5, 15]
    for name in ("initial", "transition"):
        draws[name] /= draws[name].sum(axis=-1, keepdims=True)
    idata = as_tree(draws, dims=spec.dims, coords=spec.coords)
    return rc.HMMFit(idata=idata, method="given", spec=spec, belief_draws=3), sequences


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    rows = oracle.panel([9, 4, 7], x=lambda n: rng.poisson(4, n), z=rng.random)
    rows["seen"] = rng.choice([None, None, None, "normal", "rare"], len(rows))
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows["day"], "D")
    return rows.drop([2, 3, 15]).reset_index(drop=True)


@pytest.mark.parametrize(
    "options", [{"every": "row"}, {"entity_level": True, "covariates": ["z", "weekend"]}]
)
def test_any_split_of_the_rows_equals_one_pass(frame, options):
    fit, sequences = fit_of(frame, **options)
    rows, expected = RowFilter(fit), fit.filter(sequences).to_frame()
    states = np.tile(rows.start, (3, 1))
    for _, part in frame.groupby(frame["day"].dt.day // 3):
        found = rows.advance(
            states,
            np.searchsorted(part["who"], range(4)),
            sequences.step[part.index],
            part["day"].to_numpy("M8[us]").astype(float),
            part[["x", "z"]].astype(float).to_dict("list"),
            pd.Index(fit.states).get_indexer(part["seen"]),
        )
        np.testing.assert_allclose(found, expected.loc[part.index, list(rows.outputs)], atol=1e-12)


def test_a_row_that_cannot_be_scored_is_told_why(frame):
    rows = RowFilter(fit_of(frame, covariates="z")[0])
    assert rows.refusal({"x": 3.0, "z": 1.0}) is rows.refusal({"x": np.nan, "z": 1.0}) is None
    assert "whole numbers" in rows.refusal({"x": -1.0, "z": 1.0})
    assert "'z' is missing" in rows.refusal({"x": 1.0, "z": np.nan})


@pytest.mark.parametrize("options", [{"ar": 2}, {"ar": 1, "switching": ["z"]}])
def test_a_checkpoint_keeps_the_lags(frame, options, tmp_path):
    fit, sequences = fit_of(frame, **options)
    expected, resume = fit.filter(sequences).probabilities, None
    for _, part in frame.groupby(frame["day"].dt.day // 2):
        belief = fit.filter(fit.sequences(part), resume=resume)
        np.testing.assert_allclose(belief.probabilities, expected[part.index], atol=1e-12)
        resume = belief.checkpoint


def test_balanced_draws_average_a_smooth_function_better_than_two_hundred_in_turn():
    rng, errors = np.random.default_rng(2), []
    for _ in range(10):
        draws = rng.normal(size=(2000, 8))
        belief = 1 / (1 + np.exp(1 + draws @ rng.normal(0, 0.12, (8, 30))))
        chosen = balanced_draws({"initial": draws})
        errors += [[(belief[at].mean(0) - belief.mean(0)).std() for at in (chosen, slice(200))]]
        assert len(set(chosen)) == 16
    balanced, in_turn = np.mean(errors, axis=0)
    assert balanced < in_turn
