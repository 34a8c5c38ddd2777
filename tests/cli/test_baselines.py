"""`detect` and `score` on a tracking baseline, and on transactions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

import rarecast as rc
from tests.cli.conftest import CALLS
from tests.scale.samples import as_files, assert_same

SALES = "--entity shop --time day --value sold --seed 1 --draws 50 --chains 2 --format parquet"
CARDS = "--entity card --time at --value amount --every row --seed 1 --draws 50 --chains 2"


@pytest.fixture(scope="module")
def sales():
    """Shuffled days of shops that grow and have busy weekends. Shop 3 is shut on one Saturday."""
    rng = np.random.default_rng(0)
    shop, day = np.divmod(np.arange(6 * 140), 140)
    mean = 200 * (1 + shop) * (1 + day / 300) * np.where(day % 7 >= 5, 2, 1)
    shut = (shop == 3) & (day == 117)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    frame = pd.DataFrame({"shop": shop, "day": days, "sold": rng.poisson(mean) * ~shut})
    return frame.assign(mean=mean, shut=shut).sample(frac=1, random_state=0, ignore_index=True)


@pytest.fixture(scope="module")
def tracked(command, sales, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sales")
    sales.to_parquet(folder / "sales.parquet")
    options = f"{SALES} --baseline auto --direction down --keep mean,shut --capacity 2"
    return command("detect", folder / "sales.parquet", options=options, out=folder / "out")


def test_auto_tracks_a_season_and_every_row_has_its_band(tracked, sales):
    assert tracked.summary["baseline"] == "tracking"
    assert tracked.summary["baseline_reason"] in tracked.stderr
    decisions = pd.read_parquet(tracked.out / "decisions.parquet")
    assert_same(decisions.iloc[:, :5].astype({"shop": int}), sales)
    assert list(decisions)[-4:] == ["expected", "expected_low", "expected_high", "log_odds"]
    assert decisions["log_odds"].idxmax() == sales["shut"].idxmax()
    assert decisions.query("shut")["action"].item() == "fraud"
    settled = decisions.query("day > '2024-03-01'")
    assert (settled["expected"] / settled["mean"]).median() == pytest.approx(1, abs=0.15)


def test_a_tracking_fit_resumes_from_a_file_in_pieces(command, tracked, sales, tmp_path):
    fit, early = tracked.out / "fit.nc", sales["day"] < "2024-04-01"
    sales[early].to_parquet(tmp_path / "early.parquet")
    command("score", fit, tmp_path / "early.parquet", out=tmp_path / "first")
    resume = "--resume", tmp_path / "first" / "checkpoint.nc"
    later = command("score", fit, as_files(sales[~early], tmp_path / "in"), *resume, out=tmp_path)
    found, expected = (pd.read_parquet(run.out / "decisions.parquet") for run in (later, tracked))
    assert_same(found, expected[~early], by=["shop", "day"])


@pytest.mark.slow
@pytest.mark.parametrize(("spike", "baseline"), [(60, "fixed"), (0, "tracking")])
def test_auto_keeps_a_fixed_baseline_only_if_it_finds_a_rare_state(
    command, tmp_path, spike, baseline
):
    """Steady entities. Without spikes, two states can only split their noise."""
    rng = np.random.default_rng(0)
    who, day = np.divmod(np.arange(40 * 60), 60)
    value = rng.lognormal(1, 0.5, len(who)) + spike * (rng.random(len(who)) < 0.01)
    pd.DataFrame({"shop": who, "day": day, "sold": value}).to_parquet(tmp_path / "a.parquet")
    run = command(
        "detect", tmp_path / "a.parquet", options=f"{SALES} --baseline auto", out=tmp_path
    )
    assert "Chose the fixed baseline" in run.stderr
    assert run.summary["baseline"] == baseline
    assert run.summary["interventions"] < 0.02 * len(who)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--baseline tracking", "--emission needs --baseline fixed"),
        ("--direction both", "--direction both needs --baseline tracking"),
        ("--baseline auto --season 7D", "--season needs --baseline tracking, and it is fixed, as"),
        ("--baseline traking", "Did you mean 'tracking'"),
        ("--direction up --order decreasing", "Give one"),
        ("--keep identity", "'identity'"),
    ],
)
def test_options_that_conflict_are_refused(command, file, tmp_path, no_fitting, options, message):
    assert message in command("detect", file, options=f"{CALLS} {options}", out=tmp_path).error


@pytest.mark.parametrize("baseline", ["tracking", "fixed --emission exponential --pooled"])
def test_transactions_keep_their_ids_and_share_a_daily_capacity(command, tmp_path, baseline):
    rng, rows = np.random.default_rng(0), 600
    minutes = np.sort(rng.integers(20 * 144, size=rows)) * 10  # so that some share an instant
    frame = pd.DataFrame(
        {
            "id": ["007", "aB", "Ab", *map(str, 2**60 + np.arange(rows - 3))],
            "card": rng.integers(8, size=rows),
            "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min"),
            "amount": rng.lognormal(3, 0.4, rows) * np.where(np.arange(rows) % 15 == 14, 60, 1),
        }
    )
    assert frame.duplicated(["card", "at"]).any()
    for name, part in {"all": frame, "early": frame[:400], "late": frame[400:]}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    options = f"{CARDS} --baseline {baseline} --keep id --capacity 1"
    run = command("detect", tmp_path / "all.csv", options=options, out=tmp_path / "all")
    decisions = run.table("decisions", dtype={"id": str})
    assert decisions["id"].tolist() == frame["id"].tolist()
    assert (decisions["action"] == "fraud").groupby(frame["at"].dt.date).sum().max() == 1
    assert run.summary["interventions"] >= 15

    fit, resume = run.out / "fit.nc", ("--resume", tmp_path / "checkpoint.nc")
    command("score", fit, tmp_path / "early.csv", out=tmp_path)
    late = command("score", fit, tmp_path / "late.csv", *resume, out=tmp_path).table("decisions")
    np.testing.assert_allclose(late["p_fraud"], decisions["p_fraud"][400:], rtol=0, atol=1e-9)
    error = command("score", fit, tmp_path / "late.csv", *resume, out=tmp_path).error
    assert "already scored" in error


def test_a_merged_row_keeps_its_last_events_value(command, run, calls, tmp_path):
    fit = rc.load(run.out / "fit.nc")
    weekly = replace(fit.columns, every="1W", aggregate="sum", absent="zero")
    spec = replace(
        fit.spec, columns=weekly, clock=rc.Sequences.from_frame(calls, **vars(weekly)).clock
    )
    replace(fit, spec=spec).save(tmp_path / "fit.nc")
    rows = calls.loc[[0, 1, 14]].assign(action=2**60 + np.arange(3))
    rows.to_parquet(tmp_path / "new.parquet")
    options = "--keep action --format parquet"
    command("score", tmp_path / "fit.nc", tmp_path / "new.parquet", options=options, out=tmp_path)
    kept = parquet.read_table(tmp_path / "decisions.parquet")["action_input"]
    assert kept.to_pylist() == [2**60 + 1, None, 2**60 + 2]


@pytest.mark.slow
def test_a_tracking_baseline_is_fitted_in_pieces(command, tracked, sales, tmp_path):
    options = f"{SALES} --baseline auto --direction down --keep mean,shut --capacity 2"
    run = command("detect", as_files(sales, tmp_path / "in"), options=options, out=tmp_path / "out")
    found, expected = (pd.read_parquet(one.out / "decisions.parquet") for one in (run, tracked))
    assert_same(found, expected, by=["shop", "day"])
