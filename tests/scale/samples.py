"""Small data, and what it takes to compare runs on it."""

import numpy as np
import pandas as pd

import rarecast as rc
from rarecast.inference.hmm.fit import HMMFit
from rarecast.inference.samplers.chains import as_tree

COSTS = {"pass": {"fraud": "minutes"}, "flag": {"normal": "3 + 0.01 * minutes"}}
COST_OPTIONS = "--cost pass:fraud=minutes --cost flag:normal=3+0.01*minutes"
CALLS = {"entity": "subscriber", "time": "day", "value": "minutes"}
KEYS = ["age", "sex", "education", "race"]
LOOPBACK = {
    "threads_per_worker": 1,
    "protocol": "tcp://",
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def calls(subscribers=90, days=30, seed=0):
    """Shuffled days with gaps, so that a subscriber's first day may lie in any file."""
    rng = np.random.default_rng(seed)
    fraud = np.zeros((days, subscribers), bool)
    for day in range(1, days):
        fraud[day] = rng.random(subscribers) < np.where(fraud[day - 1], 0.75, 0.04)
    frame = pd.DataFrame(
        {
            "subscriber": np.tile([f"s{n}" for n in range(subscribers)], days),
            "day": pd.date_range("2024-01-01", periods=days).repeat(subscribers),
            "minutes": rng.exponential(np.where(fraud, 30, 3)).ravel(),
            "state": np.where(fraud, "fraud", "normal").ravel(),
        }
    )
    return frame.sample(frac=0.85, random_state=seed).reset_index(drop=True)


def people(rows=3000):
    return rc.datasets.adult()[[*KEYS, "occupation"]].head(rows)


def uncertain_fit():
    """A fit of four draws that differ, with entity levels, which takes no sampling."""
    fits = [
        HMMFit.from_parameters(
            states=["normal", "fraud"],
            emission="exponential",
            mean=[3, mean],
            transition=[[1 - entry, entry], [0.25, 0.75]],
            initial=[0.9, 0.1],
            level_sd=0.3,
        )
        for mean, entry in [(12, 0.1), (20, 0.04), (30, 0.02), (60, 0.005)]
    ]
    spec = fits[0].spec
    draws = {name: np.hstack([fit.to_xarray()[name] for fit in fits]) for name in spec.dims}
    idata = as_tree(draws, dims=spec.dims, coords=spec.coords)
    return HMMFit(idata=idata, method="given", spec=spec, belief_draws=len(fits))


def as_files(frame, folder, count=4):
    folder.mkdir(parents=True)
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), count)):
        frame.iloc[rows].to_parquet(folder / f"{number}.parquet", index=False)
    return folder


def assert_same(found, expected, by=None, rtol=1e-9):
    if by is not None:
        found, expected = (one.sort_values(by, ignore_index=True) for one in (found, expected))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=rtol, atol=1e-12)
