import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.models.hmm.tracking.model import TrackingHMM


@pytest.fixture(scope="session")
def shops():
    """Daily counts with a weekly season, zeros, gaps and events, and verdicts that come late."""
    rng, days = np.random.default_rng(1), pd.date_range("2024-01-01", periods=90)
    frame = pd.DataFrame({"shop": np.repeat(list("abcdef"), 90), "day": np.tile(days, 6)})
    event = np.convolve(rng.random(540) < 0.015, np.ones(3))[:540] > 0
    mean = np.repeat([1, 3, 8, 20, 40, 80], 90) * np.where(frame["day"].dt.day_of_week > 4, 2, 1)
    frame = frame.assign(
        sold=np.where(rng.random(540) < 0.03, np.nan, rng.poisson(mean * (1 + 3 * event))),
        verdict=np.where(rng.random(540) < 0.3, np.where(event, "rare", "normal"), None),
        came=frame["day"] + pd.to_timedelta(rng.integers(0, 12, 540), "D"),
        rain=rng.normal(size=540),
    )
    return frame.sample(frac=0.95, random_state=1)


@pytest.fixture(scope="session")
def cards():
    """Transactions, some at one instant. A compromised card mixes fraud with its own purchases."""
    rng, size = np.random.default_rng(2), 6000
    card = np.sort(rng.integers(200, size=size))
    fraud = (np.convolve(rng.random(size) < 0.005, np.ones(8))[:size] > 0) & (
        rng.random(size) < 0.5
    )
    online = rng.random(size) < np.where(fraud, 0.9, 0.15)
    hours = rng.integers(0, 30, size).cumsum()
    return pd.DataFrame(
        {
            "card": card,
            "at": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(hours - hours[np.searchsorted(card, card)], "h"),
            "amount": np.exp(rng.normal(3, 1, 200)[card] + rng.normal(1.5 * fraud, 0.6)).round(2),
            "channel": np.where(online, "online", "shop"),
            "truth": np.where(fraud, "rare", "normal"),
        }
    )


@pytest.fixture(scope="session")
def taught(shops):
    """A fit to the shops that has every part: seasons, zeros, a layer, its stages, a covariate."""
    roles = {"known_state": "verdict", "known_at": "came"}
    sequences = rc.Sequences.from_frame(shops, entity="shop", time="day", value="sold", **roles)
    return rc.fit(TrackingHMM(sequences, covariates="rain"), random_seed=1, progressbar=False)


@pytest.fixture(scope="session")
def by_row(cards):
    """A fit to the cards, without verdicts."""
    sequences = rc.Sequences.from_frame(
        cards, entity="card", time="at", value="amount", every="row"
    )
    return rc.fit(TrackingHMM(sequences), random_seed=1, progressbar=False)
