"""Stores whose fits cost nothing: a sampler is run only where a test is about the fit."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.workflows.watch import first_run, run

START = pd.Timestamp("2024-01-01")
COLUMNS = {"entity": "card", "time": "day", "value": "amount"}
COSTS = {"pass": {"fraud": "amount"}, "flag": {"normal": 20}}
FIRST = 24  # days of history


def on(day):
    return START + pd.to_timedelta(day, "D")


def cards(first=0, last=FIRST, count=6, seed=0):
    """Daily amounts near 10, 20, 30 and so on."""
    day, card = np.divmod(np.arange(first * count, last * count), count)
    noise = np.random.default_rng([seed, first]).gamma(30, 1 / 30, len(day))
    amount = (10 * (card + 1) * noise).round(2)
    return pd.DataFrame({"card": [f"c{n}" for n in card], "day": on(day), "amount": amount})


def spiked(rows, *names, amount=900.0):
    return rows.assign(amount=rows["amount"].mask(rows["card"].isin(names), amount))


def given_fit(frame, options, clock=None):
    """In place of sampling: a fixed baseline with entity levels, on the columns of the options."""
    sequences = first_run.sequences_of(frame, first_run.columns_of(options), clock)
    counts = options.trials or not options.value
    fit = rc.HMMFit.from_parameters(
        states=["normal", "fraud"],
        transition=[[0.99, 0.01], [0.3, 0.7]],
        initial=[0.99, 0.01],
        level_sd=0.7,
        **(
            {"emission": "poisson", "mean": [2, 20]}
            if counts
            else {"emission": "hurdle_gamma", "mean": [30, 400], "shape": 4, "idle": 0.1}
        ),
    )
    spec = replace(fit.spec, columns=sequences.columns, clock=sequences.clock, level_points=9)
    return first_run.Fitted(replace(fit, spec=spec), {"ok": True, "problems": [], "checks": []})


@pytest.fixture
def unsampled(monkeypatch):
    monkeypatch.setattr(first_run, "fitted", given_fit)


@pytest.fixture(scope="session")
def fixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(first_run, "fitted", given_fit)
        rc.Watch.create(folder, cards(), **COLUMNS, costs=COSTS, horizon=6).close()
    return folder


@pytest.fixture(scope="session")
def fixed_fit(fixed):
    return rc.load(fixed / "fits/1.nc")


@pytest.fixture
def create(unsampled, fixed, fixed_fit, tmp_path, monkeypatch):
    def create(history=None, **options):
        if history is None and not options:  # loading the fit would be half of a test's time
            monkeypatch.setattr(run, "load", lambda _: fixed_fit)
            return rc.Watch.open(shutil.copytree(fixed, tmp_path / "store"))
        history = cards() if history is None else history
        options = COLUMNS | {"costs": COSTS, "horizon": 6} | options
        return rc.Watch.create(tmp_path / "store", history, **options)

    return create


@pytest.fixture(scope="session")
def tracked(tmp_path_factory):
    """The folder of a store with a tracking baseline that was really fitted. Copy it to use it."""
    folder = tmp_path_factory.mktemp("tracked") / "store"
    options = {"baseline": "tracking", "draws": 100, "chains": 2, "random_seed": 1, "season": "7D"}
    rc.Watch.create(folder, cards(), **COLUMNS, costs=COSTS, horizon=6, **options).close()
    return folder


@pytest.fixture
def store(tracked, tmp_path):
    return shutil.copytree(tracked, tmp_path / "store")
