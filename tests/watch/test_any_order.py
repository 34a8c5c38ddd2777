"""However a history arrives, the beliefs are those of one pass over it."""

import shutil

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.store import replay
from tests.watch.conftest import COLUMNS, FIRST, cards, on

HORIZON, LAST = 6, FIRST + 12
SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]


def later_rows(rng):
    """With absent rows, missing values, bursts, and a card that is new."""
    rows = cards(FIRST, LAST, count=7)
    rows["amount"] *= np.where(rng.random(len(rows)) < 0.08, 15, 1)
    return rows[rng.random(len(rows)) < 0.85].reset_index(drop=True)


def deliver(watch, rows, rng, day, keys=("card", "day")):
    """Give rows in a random way that keeps within the horizon. Returns them with their verdicts."""
    rows = rows.assign(
        verdict=rng.choice(["fraud", "normal", None], len(rows), p=[0.04, 0.04, 0.92])
    )
    due = day + rng.uniform(0, HORIZON, len(rows))
    wrong = rng.random(len(rows)) < 0.15
    repeated = rng.random(len(rows)) < 0.15
    messages = pd.concat(
        [
            rows.assign(due=due),
            rows.assign(due=day + (due - day) * rng.random(len(rows)), amount=777.0)[wrong],
            rows.assign(due=due + (day + HORIZON - due) * rng.random(len(rows)))[repeated],
        ]
    ).sort_values("due")
    awaited, given = set(np.flatnonzero(rows["verdict"].notna())), []
    for _, file in messages.groupby(np.cumsum(rng.random(len(messages)) < 0.12)):
        plain = file.drop(columns=["due", "verdict"])
        if len(file) < 5:
            results = [watch.update(event) for event in plain.to_dict("records")]
        else:
            plain = plain[~plain.index.duplicated(keep="last")].sample(frac=1, random_state=rng)
            given.append(plain)
            results = [watch.update(plain)]
        if given and rng.random() < 0.2:  # a whole file again, perhaps since corrected
            results.append(watch.update(given[rng.integers(len(given))]))
        if judged := sorted(awaited & set(file.index)):
            verdicts, awaited = rows.loc[judged, [*keys, "verdict"]], awaited - set(judged)
            if rng.random() < 0.5:  # at first it is the wrong one
                other = verdicts["verdict"].map({"fraud": "normal", "normal": "fraud"})
                watch.verdicts(verdicts.assign(verdict=other))
            results.append(watch.verdicts(verdicts))
        assert not any(len(result.rejects) for result in results)
    return rows


def assert_one_pass(watch, clean, keys=("card", "day"), **options):
    sequences = rc.Sequences.from_frame(clean, **COLUMNS, known_state="verdict", **options)
    belief = watch.fit.filter(sequences)
    expected = belief.to_frame().assign(**{name: belief.sequences.frame[name] for name in keys})
    found = watch.decisions().merge(expected, "left", list(keys), suffixes=("", " once"))
    recent = found["day"] >= on(FIRST - 2)
    assert recent.sum() == (expected["day"] >= on(FIRST - 2)).sum()
    assert 0 < (found["p_fraud"] > 0.5).mean() < 0.5
    for name in {"p_normal", "p_fraud", "usual_level", "expected", "log_odds"} & set(
        watch.decisions()
    ):
        np.testing.assert_allclose(found[name], found[f"{name} once"], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("baseline", ["fixed", "tracking"])
def test_any_split_with_repeats_corrections_and_verdicts(request, baseline, seed, monkeypatch):
    monkeypatch.setattr(replay, "_ROWS_AT_ONCE", 5 if seed % 2 else 1000)
    fixture = request.getfixturevalue
    watch = fixture("create")() if baseline == "fixed" else rc.Watch.open(fixture("store"))
    rng = np.random.default_rng(seed)
    rows = later_rows(rng)
    judged = deliver(watch, rows, rng, (rows["day"] - on(0)).dt.days.to_numpy())
    assert_one_pass(watch, pd.concat([cards(), judged], ignore_index=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_absent_rows_become_zeros_in_any_order(create, seed):
    watch, rng = create(absent="zero"), np.random.default_rng(seed)
    rows = later_rows(rng)
    judged = deliver(watch, rows, rng, (rows["day"] - on(0)).dt.days.to_numpy())
    assert_one_pass(watch, pd.concat([cards(), judged], ignore_index=True), absent="zero")


def purchases(days, rng, first_id):
    """Each day's amount as one to three purchases, some of them at the same instant."""
    events = days.loc[days.index.repeat(rng.integers(1, 4, len(days)))].reset_index(drop=True)
    hours = pd.to_timedelta(rng.integers(8, 11, len(events)), "h")
    return events.assign(day=events["day"] + hours, id=first_id + events.index)


@pytest.mark.parametrize("seed", SEEDS)
def test_events_are_merged_in_any_order(create, seed):
    rng = np.random.default_rng(seed)
    history, rows = purchases(cards(), rng, 0), purchases(later_rows(rng)[:30], rng, 5000)
    options = {"every": "1D", "aggregate": "sum"}
    watch = create(history, **options, keep="id")
    judged = deliver(watch, rows, rng, (rows["day"] - on(0)).dt.days.to_numpy())
    # Of two verdicts on one day's purchases the later stands, so give each day's last again.
    judged["verdict"] = judged.groupby(["card", judged["day"].dt.date])["verdict"].transform("last")
    watch.verdicts(judged)
    assert_one_pass(watch, pd.concat([history, judged], ignore_index=True), **options)


@pytest.fixture(scope="module")
def by_row(tmp_path_factory):
    history, folder = (
        purchases(cards(), np.random.default_rng(0), 0),
        tmp_path_factory.mktemp("rows"),
    )
    options = {"every": "Row", "keep": "id", "draws": 100, "chains": 2, "random_seed": 1}
    rc.Watch.create(folder, history, **COLUMNS, horizon=HORIZON, **options).close()
    return history, folder


@pytest.mark.parametrize("seed", SEEDS)
def test_transactions_in_any_order(by_row, seed, tmp_path):
    rng, keys = np.random.default_rng(seed), ("card", "day", "id")
    watch = rc.Watch.open(shutil.copytree(by_row[1], tmp_path / "store"))
    rows = purchases(later_rows(rng)[:30], rng, 5000)
    judged = deliver(watch, rows, rng, (rows["day"] - on(0)).dt.days.to_numpy(), keys)
    assert_one_pass(watch, pd.concat([by_row[0], judged], ignore_index=True), keys, every="row")
