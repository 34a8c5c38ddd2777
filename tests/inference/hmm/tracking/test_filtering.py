"""A belief rests on its entity's past alone, however the rows are split, saved or spread out."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.inference.hmm.tracking.choice import choose_baseline
from rarecast.models.errors import InputError
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.models.hmm.tracking.tracker import OUTPUTS

COLUMNS = ["p_rare", "log_odds", "expected", "expected_low", "expected_high"]


def scores(fit, frame, **options):
    belief = fit.filter(fit.sequences(frame), **options)
    return belief.to_frame()[COLUMNS].set_axis(frame.index), belief.checkpoint


@pytest.fixture(params=["days", "transactions"])
def job(request):
    """A fit, its rows, and their times."""
    names = ("taught", "shops") if request.param == "days" else ("by_row", "cards")
    fit, frame = map(request.getfixturevalue, names)
    return fit, frame, frame[fit.columns.time]


@pytest.mark.parametrize(
    ("job", "draws"),
    [
        ("days", 3),
        ("transactions", None),
        pytest.param("days", None, marks=pytest.mark.slow),
        pytest.param("transactions", 3, marks=pytest.mark.slow),
    ],
    indirect=["job"],
)
def test_any_split_resumes_to_the_same_beliefs(job, draws, tmp_path):
    fit, frame, time = job
    fit.save(tmp_path / "fit.nc")
    loaded, saved, parts = rc.load(tmp_path / "fit.nc"), None, []
    cuts = time.quantile([0.01, 0.3, 0.32, 0.7]).to_numpy()
    for _, rows in frame.groupby(np.searchsorted(cuts, time)):
        found, checkpoint = scores(loaded, rows, resume=saved, draws=draws)
        checkpoint.save(saved := tmp_path / "checkpoint.nc")
        parts.append(found)
    whole = scores(fit, frame, draws=draws)[0]
    np.testing.assert_allclose(pd.concat(parts).loc[frame.index], whole, rtol=1e-9, atol=1e-12)


def test_an_entity_is_scored_alike_without_the_others(job):
    fit, frame, _ = job
    entity = frame[fit.columns.entity[0]]
    alone = frame[entity == entity.iloc[-1]]
    np.testing.assert_allclose(scores(fit, alone)[0], scores(fit, frame)[0].loc[alone.index])


def test_one_row_at_a_time_on_plain_numbers(taught, shops):
    frame = shops[shops["shop"] == "b"].sort_values("day").assign(came=lambda f: f["day"])
    rows, tracker = Rows.of(taught.sequences(frame), taught.spec), taught.tracker
    state = tracker.starts(1)
    found = [tracker.advance(state, rows.take([row]))[0] for row in range(len(rows))]
    assert list(OUTPUTS[1:]) == COLUMNS[1:]
    np.testing.assert_allclose(found, scores(taught, frame)[0], rtol=1e-9, atol=1e-12)
    assert 8 * (tracker.size - tracker.season_size) <= 320


def test_partitions_give_the_same_beliefs(taught, shops):
    spread = taught.filter(taught.sequences(dd.from_pandas(shops.reset_index(drop=True), 3)))
    found = spread.to_frame().sort_values(["shop", "day"])[COLUMNS]
    np.testing.assert_allclose(found, scores(taught, shops.sort_values(["shop", "day"]))[0])


def test_a_belief_over_draws_is_their_mean(taught, shops):
    belief = taught.filter(taught.sequences(shops), draws=5)
    each = np.array(list(belief.per_draw()))
    assert each.std(axis=0).max() > 0.01
    np.testing.assert_allclose(belief.probabilities, each.mean(axis=0), atol=1e-12)


def test_smoothing_sees_later_rows_but_for_the_last(by_row, cards):
    sequences = by_row.sequences(cards)
    filtered, smoothed = (f(sequences).to_frame()["p_rare"] for f in (by_row.filter, by_row.smooth))
    last, fraud = ~cards["card"].duplicated(keep="last"), cards["truth"] == "rare"
    np.testing.assert_allclose(smoothed[last], filtered[last], rtol=1e-9)
    assert smoothed[fraud].mean() > filtered[fraud].mean()


def test_an_ordinary_purchase_does_not_clear_a_compromised_card(by_row):
    frame = pd.DataFrame(
        {"card": 0, "at": pd.Timestamp("2024-01-01"), "amount": [20.0] * 12 + [70]}
    )
    sequences = by_row.sequences(frame)
    clean, compromised = (
        by_row.filter(sequences.with_known([None] * 10 + [verdict, "normal", None])).to_frame()
        for verdict in ("normal", "rare")
    )
    assert compromised["p_rare"].iloc[-1] > 3 * clean["p_rare"].iloc[-1]


def test_a_verdict_that_is_dated_by_a_later_row_waits_for_it(by_row):
    hours = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 1, 2, 2, 3, 4], "h")
    sequences = by_row.sequences(pd.DataFrame({"card": 0, "at": hours, "amount": 20.0}))
    told = sequences.with_known([None, None, "rare", None, None, None], np.full(6, 4))
    before, after = (by_row.filter(rows).to_frame()["p_rare"] for rows in (sequences, told))
    np.testing.assert_array_equal(after[:4], before[:4])
    assert after[4] > before[4]


def test_a_replay_of_transactions_learns_from_each_day_only_once_it_is_over(by_row, cards):
    """A day's rows share its capacity, so none of them is sure to be flagged before its end."""
    rows = cards[:900]
    costs = {"pass": {"rare": "amount"}, "flag": {"normal": 1}}
    decisions = rc.decide(by_row.filter(by_row.sequences(rows)), costs, capacity=3)
    replayed = rc.evaluate(decisions, "truth").replay().decisions
    revealed = rows["truth"].where(replayed.intervened)
    midnight = rows["at"].dt.normalize() + pd.Timedelta(days=1)
    told = by_row.filter(by_row.sequences(rows).with_known(revealed, midnight))
    assert replayed.to_frame()["p_rare"].ne(decisions.to_frame()["p_rare"]).any()
    np.testing.assert_allclose(replayed.to_frame()["p_rare"], told.to_frame()["p_rare"])


def test_a_higher_prevalence_raises_every_belief(by_row, cards):
    usual, raised = (scores(by_row, cards, prevalence=p)[0]["p_rare"] for p in (None, 0.05))
    assert (raised >= usual).mean() > 0.999
    assert raised.mean() > 1.5 * usual.mean()


def test_the_checkpoint_of_another_fit_is_refused(taught, by_row, shops, cards):
    with pytest.raises(InputError, match="another fit"):
        scores(taught, shops, resume=scores(by_row, cards)[1])


def test_a_saved_fit_holds_only_draws(by_row, tmp_path):
    by_row.save(tmp_path / "fit.nc")
    loaded = rc.load(tmp_path / "fit.nc")
    assert loaded.spec.scale == "log"
    assert set(loaded.idata.children) == {"posterior", "sample_stats"}


@pytest.mark.parametrize(
    ("entities", "pattern", "baseline", "reason"),
    [
        (30, lambda day, rng: 1.0, "fixed", "keeps one level"),
        (3, lambda day, rng: 1.0, "tracking", "too few entities"),
        (30, lambda day, rng: 1 + (day % 7 > 4), "tracking", "seasons (week)"),
        (
            30,
            lambda day, rng: np.exp(rng.normal(0, 0.03, (30, 120)).cumsum(1)),
            "tracking",
            "level",
        ),
    ],
)
def test_the_baseline_is_chosen_from_the_data(entities, pattern, baseline, reason):
    rng, day = np.random.default_rng(0), np.arange(120)
    mean = rng.uniform(20, 90, (entities, 1)) * np.ones(120) * pattern(day, rng)
    counts = rng.poisson(mean * np.where(rng.random(mean.shape) < 0.01, 4, 1))
    frame = pd.DataFrame(counts, columns=pd.date_range("2024-01-01", periods=120)).stack()
    frame = frame.rename_axis(["who", "day"]).reset_index(name="n")
    found = choose_baseline(rc.Sequences.from_frame(frame, entity="who", time="day", value="n"))
    assert found[0] == baseline
    assert reason in found[1]
