"""A belief uses the past alone, so scoring in parts equals scoring at once."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from tests.hmm import oracle

PARAMETERS = oracle.parameters("hurdle_gamma")


@pytest.fixture(scope="module", params=[{}, {"level_sd": 0.7}], ids=["pooled", "levels"])
def fit(request):
    return rc.HMMFit.from_parameters(**PARAMETERS, **request.param)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    rows = oracle.panel([12] * 20, x=oracle.values_for("hurdle_gamma", rng))
    rows["verdict"] = rng.choice([None] * 6 + ["low", "high"], len(rows))
    rows["came"] = rows["day"] + rng.integers(0, 5, len(rows))
    return rows.sample(frac=0.7, random_state=0).reset_index(drop=True)


def sequences_of(frame, **options):
    return rc.Sequences.from_frame(frame, entity="who", time="day", value="x", **options)


def day_by_day(fit, frame, path, **options):
    parts, resume = [], None
    for day, rows in frame.groupby("day"):
        belief = fit.filter(sequences_of(rows, **options), resume=resume)
        resume = belief.checkpoint
        if day % 4 == 1:
            belief.checkpoint.save(resume := path)
        parts.append(belief.to_frame().astype({"who": int}))
    return pd.concat(parts).sort_values(["who", "day"], ignore_index=True)


@pytest.mark.parametrize(
    "options",
    [{}, {"known_state": "verdict", "known_at": "came"}, {"absent": "zero"}],
    ids=["plain", "late verdicts", "absent as zero"],
)
def test_day_by_day_equals_all_at_once(fit, frame, tmp_path, options):
    at_once = fit.filter(sequences_of(frame, **options)).to_frame()
    at_once = at_once.sort_values(["who", "day"], ignore_index=True)
    in_parts = day_by_day(fit, frame, tmp_path / "checkpoint.nc", **options)
    pd.testing.assert_frame_equal(in_parts, at_once, rtol=0, atol=1e-9, check_dtype=False)


def test_later_rows_change_no_earlier_belief(fit, frame):
    early = (frame["day"] < 6).to_numpy()
    whole = fit.filter(sequences_of(frame)).probabilities[early]
    np.testing.assert_allclose(
        fit.filter(sequences_of(frame[early])).probabilities, whole, atol=1e-14
    )


def test_a_verdict_counts_from_the_day_that_it_comes(fit, frame):
    late = fit.filter(sequences_of(frame, known_state="verdict", known_at="came")).probabilities
    for day in (3, 8):
        then = frame.assign(verdict=frame["verdict"].where(frame["came"] <= day))
        expected = fit.filter(sequences_of(then, known_state="verdict")).probabilities
        today = (frame["day"] == day).to_numpy()
        np.testing.assert_allclose(late[today], expected[today], atol=1e-11)


def test_a_checkpoint_does_not_grow_with_history(fit, tmp_path):
    sizes = []
    for days in (3, 300):
        fit.filter(sequences_of(oracle.panel([days] * 20, x=2.0))).checkpoint.save(
            tmp_path / "c.nc"
        )
        sizes.append((tmp_path / "c.nc").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


def test_another_fits_checkpoint_and_rows_already_seen_are_refused(fit, frame):
    checkpoint = fit.filter(sequences_of(frame)).checkpoint
    other = rc.HMMFit.from_parameters(**PARAMETERS | {"mean": [1, 2, 3]})
    tomorrow = pd.DataFrame({"who": [99, 7], "day": [12, 2], "x": 1.0})
    with pytest.raises(rc.InputError, match="another fit"):
        other.filter(sequences_of(tomorrow), resume=checkpoint)
    with pytest.raises(rc.InputError, match="row 2: who '7' at 2 is not after"):
        fit.filter(sequences_of(tomorrow), resume=checkpoint)


def test_row_order_and_entity_names_change_nothing(fit, frame):
    changed = frame.sample(frac=1, random_state=1)
    changed["who"] = changed["who"].map(lambda who: f"{who * 7 % 20:x}!")
    found = fit.filter(sequences_of(changed)).probabilities
    np.testing.assert_allclose(found, fit.filter(sequences_of(frame)).probabilities[changed.index])
    np.testing.assert_allclose(found.sum("state"), 1)


def test_format_2_keeps_the_last_instant_where_rows_are_steps(tmp_path):
    fit = rc.HMMFit.from_parameters(**oracle.PAPER)
    rows = oracle.panel([4, 4], x=[1.0, 30, 2, 9, 4, 4, 50, 1])
    early, late = (sequences_of(rows[part], every="row") for part in (rows.day < 2, rows.day >= 2))
    fit.filter(early).checkpoint.save(tmp_path / "c.nc")
    expected = fit.filter(sequences_of(rows, every="row")).probabilities[rows.day.to_numpy() >= 2]
    for saved in (
        tmp_path / "c.nc",
        Path(__file__).parents[3] / "compatibility/v2/checkpoint/rows.nc",
    ):
        np.testing.assert_allclose(fit.filter(late, resume=saved).probabilities, expected)
        with pytest.raises(rc.InputError, match="is not after"):
            fit.filter(early, resume=saved)
