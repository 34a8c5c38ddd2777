"""Saved tracking fits and checkpoints open and resume for good. Never change their files.

`save` shows how they were made.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rarecast as rc

FOLDER = Path(__file__).parent / "tracking"
SCORES = ["p_rare", "log_odds", "expected", "expected_low", "expected_high"]
OPTIONS = {
    "days": (
        {"exposure": "hours", "known_at": "came"},
        {"season": "7D,1Y", "covariates": "region"},
    ),
    "rows": ({"every": "row"}, {"direction": "both", "scale": "log"}),
}


def rows():
    frame = pd.read_csv(FOLDER / "rows.csv", parse_dates=["day", "came"])
    return frame, frame["day"] < "2024-02-10"


def save():
    rng, days = np.random.default_rng(1), pd.date_range("2024-01-01", periods=50)
    frame = pd.DataFrame({"shop": np.repeat(["a", "b"], 50), "day": np.tile(days, 2)})
    event, hours = np.arange(100) % 19 == 17, rng.integers(4, 9, 100)
    frame.assign(
        hours=hours,
        sold=rng.poisson(hours * np.repeat([0.3, 3], 50) * (1 + 5 * event)),
        region=rng.choice(["north", "south", "west"], 100),
        verdict=np.where(event, "rare", np.where(rng.random(100) < 0.3, "normal", None)),
        came=frame["day"] + pd.Timedelta("6D"),
    ).to_csv(FOLDER / "rows.csv", index=False)
    frame, early = rows()
    for name, (roles, options) in OPTIONS.items():
        sequences = rc.Sequences.from_frame(
            frame[early], entity="shop", time="day", value="sold", known_state="verdict", **roles
        )
        fit = rc.fit(rc.TrackingHMM(sequences, **options), draws=10, chains=1, random_seed=1)
        fit.save(FOLDER / f"{name}.nc")
        fit.filter(sequences).checkpoint.save(FOLDER / f"{name}.checkpoint.nc")
        scores = fit.filter(fit.sequences(frame)).to_frame()[SCORES]
        scores.to_csv(FOLDER / f"{name}.expected.csv", index=False, float_format="%.12g")


@pytest.mark.parametrize("name", OPTIONS)
def test_a_saved_fit_scores_and_resumes_as_it_did(name):
    (frame, early), fit = rows(), rc.load(FOLDER / f"{name}.nc")
    expected = pd.read_csv(FOLDER / f"{name}.expected.csv")
    whole = fit.filter(fit.sequences(frame))
    resumed = fit.filter(fit.sequences(frame[~early]), resume=FOLDER / f"{name}.checkpoint.nc")
    np.testing.assert_allclose(whole.to_frame()[SCORES], expected, rtol=1e-8)
    np.testing.assert_allclose(resumed.to_frame()[SCORES], expected[~early], rtol=1e-8)
