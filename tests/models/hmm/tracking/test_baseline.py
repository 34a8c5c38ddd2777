"""What the tracker expects and flags, on series whose truth is known."""

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.models.errors import InputError
from rarecast.models.hmm.tracking.model import TrackingHMM
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.models.hmm.tracking.tracker import OUTPUTS, Tracker


def panel(values, step="D", **columns):
    """(entities, steps) as sequences. Each of `columns` is trials or exposure."""
    entities, steps = values.shape
    times = pd.date_range("2018-01-01", periods=steps, freq=step)
    frame = pd.DataFrame(
        {"who": np.repeat(range(entities), steps), "when": np.tile(times, entities)}
    ).assign(x=values.ravel(), **{role: sizes.ravel() for role, sizes in columns.items()})
    roles = {role: role for role in columns}
    return rc.Sequences.from_frame(frame, entity="who", time="when", value="x", **roles)


def track(sequences, **options):
    """The model, and each output as (entities, steps) at the posterior mode."""
    model = TrackingHMM(sequences, **options)
    tracker, entities = Tracker(model.spec, model.density.mode), len(sequences.entities)
    out = tracker.advance(tracker.starts(entities), Rows.of(sequences, model.spec))
    return model, {name: x.reshape(entities, -1) for name, x in zip(OUTPUTS, out.T, strict=True)}


def wave(steps, period):
    return np.sin(2 * np.pi * np.arange(steps) / period)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_young_level_is_the_mean_of_the_earlier_values(rng):
    x = rng.uniform(-1, 1, (3, 60))
    model, out = track(panel(x), season="none")
    assert model.scale == "linear"
    mean = x.cumsum(axis=1) / np.arange(1, 61)
    # The trend is tried too, and on noise it earns next to no weight.
    np.testing.assert_allclose(out["expected"][:, 1:4], mean[:, :3], atol=1e-12)
    assert np.abs(out["expected"][:, 1:] - mean[:, :-1]).mean() < 0.01


@pytest.mark.parametrize(
    ("step", "steps", "periods", "seasons"),
    [
        ("D", 400, [], ()),
        ("D", 400, [7], ("week",)),
        ("h", 1000, [24], ("day",)),
        ("h", 2000, [24, 168], ("day", "week")),
        ("W-MON", 522, [52.18], ("year",)),
        ("MS", 120, [12], ("year",)),
    ],
)
def test_seasons_are_found_and_a_trend_with_them_raises_no_alarm(
    rng, step, steps, periods, seasons
):
    mean = rng.uniform(50, 300, (8, 1)) * (1 + np.arange(steps) / steps)
    for period in periods:
        mean = mean * (1 + 0.3 * wave(steps, period))
    x = rng.poisson(mean)
    model, out = track(panel(x, step), direction="both")
    assert set(model.seasons) >= set(seasons)
    assert seasons or not model.seasons
    assert (out["probability"] > 0.5).mean() <= 0.005
    late = np.s_[:, steps // 2 :]
    assert np.abs(out["expected"] / mean - 1)[late].mean() < 0.09
    assert 0.92 < ((out["expected_low"] <= x) & (x <= out["expected_high"]))[late].mean() < 0.999


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.poisson(0.1, shape),
        lambda rng, shape: rng.negative_binomial(0.5, 0.2, shape),
        lambda rng, shape: rng.gamma(2, 20, shape) * (rng.random(shape) < 0.15),
        lambda rng, shape: rng.normal(0, 1, shape),
        lambda rng, shape: np.zeros(shape),
        lambda rng, shape: np.full(shape, 7.5),
    ],
    ids=["sparse", "overdispersed", "idle", "signed", "zeros", "constant"],
)
def test_each_kind_of_value_is_quiet_but_for_a_real_event(rng, draw):
    x = draw(rng, (30, 150)).astype(float)
    x[0, 100:103] = 10 * (x.max() + 1)
    x[1, 40:60] = np.nan
    _, out = track(panel(x))
    assert all(np.isfinite(column).all() for column in out.values())
    assert (out["probability"][0, 100:103] > 0.5).all()
    assert (out["probability"][1:] > 0.5).mean() <= 0.005


@pytest.mark.parametrize("role", ["trials", "exposure"])
def test_a_rate_is_judged_by_its_size(rng, role):
    size = rng.choice([20, 400], (5, 200))
    size[0, [100, 150]] = 400, 4
    x = rng.binomial(size, 0.1)
    x[0, [100, 150]] = 100, 1  # one rate, which only the first has the rows to prove
    _, out = track(panel(x, **{role: size}))
    assert out["probability"][0, 100] > 0.5
    assert out["probability"][0, 150] < 0.05
    assert (out["probability"][1:] > 0.5).mean() <= 0.005
    assert np.median(out["expected"] / size) == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(
    ("direction", "flagged"),
    [("up", [True, False]), ("down", [False, True]), ("both", [True, True])],
)
def test_only_the_named_direction_is_an_event(rng, direction, flagged):
    x = rng.normal(1000, 1, (2, 100))
    x[:, 70] += 12, -12
    assert ((track(panel(x), direction=direction)[1]["probability"][:, 70] > 0.5) == flagged).all()


@pytest.mark.parametrize("shift", [6, 15, 300])
def test_a_lasting_shift_is_flagged_and_then_becomes_usual(rng, shift):
    x = rng.normal(100, 1, (3, 700))
    x[0, 300:] += shift
    _, out = track(panel(x), direction="both")
    assert (out["probability"][0, 301:310] > 0.5).all()
    assert (out["probability"][0, 450:] < 0.5).all()
    assert out["expected"][0, -1] == pytest.approx(100 + shift, rel=0.02)


def test_a_daily_season_follows_the_wall_clock_when_clocks_change(rng):
    times = pd.date_range("2024-03-01", "2024-04-20", freq="h", tz="Europe/Paris")
    frame = pd.DataFrame({"at": times, "n": rng.poisson(np.where(times.hour == 9, 900, 100))})
    _, out = track(rc.Sequences.from_frame(frame, time="at", value="n"), direction="both")
    assert out["probability"][0, 240:].max() < 0.5


def test_a_wild_value_does_not_blind_an_entity(rng):
    mean = np.geomspace(100, 10_000, 12)[:, None] * (1 + 0.2 * wave(300, 7))
    x = mean * rng.normal(1, 0.02, mean.shape)
    x[0, 0], x[1, 1], x[2, 120], x[3, 120:125] = 1e9, 1e9, 1e9, 1e9
    x[:, 250] *= 1.5
    _, out = track(panel(x))
    assert (out["probability"][:, 250] > 0.5).all()
    np.testing.assert_allclose(out["expected"][:, 250], mean[:, 250], rtol=0.08)


def test_first_transactions_are_judged_against_the_other_entities(rng):
    frame = pd.DataFrame({"card": range(200), "at": 0, "x": [*rng.lognormal(3, 0.5, 199), 5e3]})
    sequences = rc.Sequences.from_frame(frame, entity="card", time="at", value="x", every="row")
    assert np.flatnonzero(track(sequences)[1]["probability"] > 0.5).tolist() == [199]


def test_a_new_entity_borrows_the_others_spread(rng):
    x = rng.normal(100, 2, (40, 60))
    x[0, :57], x[0, 57:] = np.nan, (100, 100, 130)
    x[1, :57], x[1, 57:] = np.nan, (100, 100, 103)
    _, out = track(panel(x))
    assert out["probability"][0, -1] > 0.5
    assert out["probability"][1, -1] < 0.05


@pytest.mark.parametrize("scale", ["root", "log", "linear"])
def test_units_do_not_matter(rng, scale):
    x = rng.gamma(3, rng.uniform(1, 9, (12, 1)), (12, 80)) * (rng.random((12, 80)) < 0.8)
    minutes, seconds = (track(panel(x * unit), scale=scale)[1] for unit in (1, 60))
    np.testing.assert_allclose(seconds["log_odds"], minutes["log_odds"], atol=1e-5)
    np.testing.assert_allclose(seconds["expected_high"], 60 * minutes["expected_high"], rtol=1e-5)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"direction": "upp"}, "Did you mean 'up'"),
        ({"states": ["a", "b", "c"]}, "two states"),
        ({"season": "soon"}, "not a length of time"),
        ({"season": "1h"}, "must have from 2"),
        ({"memory": 1}, "at least 2 rows"),
        ({"scale": "sqrt"}, "Unknown scale"),
        ({"prevalence": 0.9}, "prevalence is a share"),
        ({"duration": 0}, "at least 1"),
        ({"covariates": "absent"}, "Unknown column"),
    ],
)
def test_a_bad_option_is_named(rng, option, message):
    with pytest.raises(InputError, match=message):
        TrackingHMM(panel(rng.poisson(5, (2, 30))), **option)


def test_seasons_and_memory_may_be_lengths_of_time(rng):
    spec = TrackingHMM(panel(rng.poisson(5, (2, 30)), "h"), season="7D,1D", memory="2D").spec
    assert [season.period for season in spec.seasons[:2]] == [24, 168]
    assert spec.pinned.memory == 48
