"""In pieces, on one machine or on a cluster, the commands give what they give on one file."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from datetime import date
from decimal import Decimal

import dask
import distributed
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import rarecast as rc
from rarecast.workflows import inputs, sequences
from tests.scale import samples
from tests.scale.samples import COST_OPTIONS, KEYS, as_files, assert_same

RARE = f"--keys {','.join(KEYS)} --model dirichlet --population-size 9000 --seed 1 --draws 50"
BINNED = f"{RARE} --bin age=25,40,60"
DETECT = (
    "--entity subscriber --time day --value minutes --emission exponential --pooled "
    f"{COST_OPTIONS} --capacity 3 --seed 1 --draws 10 --chains 2"
)
PARQUET = " --format parquet"
ROW = ["subscriber", "day"]


@pytest.fixture(params=["streamed", pytest.param("cluster", marks=pytest.mark.slow)])
def where(request):
    if request.param == "streamed":
        return ""
    return f" --scheduler {request.getfixturevalue('cluster').scheduler_address}"


def table(run, name):
    assert run.status in (0, 3), run.stderr
    return pd.read_parquet(run.out / f"{name}.parquet")


def assert_same_summary(found, expected, rel=1e-9):
    for name, value in expected.summary.items():
        if name not in ("outputs", "diagnostics"):
            close = pytest.approx(value, rel=rel) if isinstance(value, float) else value
            assert found.summary[name] == close, name


@pytest.fixture(scope="module")
def census(command, tmp_path_factory):
    """`rare` on one file, beside which the same rows lie in a folder."""
    root, frame = tmp_path_factory.mktemp("census"), samples.people()
    frame.to_parquet(root / "one.parquet", row_group_size=1200)
    as_files(frame, root / "many")
    return command("rare", root / "one.parquet", options=BINNED + PARQUET, out=root / "out")


@pytest.fixture(scope="module")
def january(command, tmp_path_factory):
    """`detect` on one file of the first 24 days. `later` has the rest."""
    root, frame = tmp_path_factory.mktemp("january"), samples.calls()
    for name, rows in frame.groupby(np.where(frame["day"].dt.day <= 24, "early", "later")):
        rows.to_parquet(root / f"{name}.parquet", index=False)
        as_files(rows, root / name)
    options = f"{DETECT} --method metropolis{PARQUET}"
    return command("detect", root / "early.parquet", options=options, out=root / "out")


def test_rare_and_score_on_a_folder(census, command, where, tmp_path):
    root = census.out.parent
    run = command("rare", root / "many", options=BINNED + where, out=tmp_path / "rare")
    assert len(list((run.out / "records.parquet").iterdir())) == 8
    assert_same(table(run, "records"), table(census, "records"))
    assert_same(run.table("cells"), table(census, "cells"))
    assert_same_summary(run, census)

    new = rc.datasets.adult()[KEYS].tail(1500).astype({"race": "str"})
    new.iloc[-1, 3] = "Unheard of"
    new.to_parquet(tmp_path / "new.parquet")
    fit = census.out / "fit.nc"
    whole = command("score", fit, tmp_path / "new.parquet", options=PARQUET, out=tmp_path / "a")
    run = command("score", fit, as_files(new, tmp_path / "new"), options=where, out=tmp_path / "b")
    assert_same(table(run, "records"), table(whole, "records"))
    assert table(run, "records")["reason"].iloc[-1] == "new level: race=Unheard of"


def test_a_cluster_scores_a_folder(january, command, cluster, tmp_path):
    rows = pd.read_parquet(january.out.parent / "early.parquet").query("day < '2024-01-02'")
    options = f"--scheduler {cluster.scheduler_address}"
    folder = as_files(rows, tmp_path / "in", 2)
    run = command("score", january.out / "fit.nc", folder, options=options, out=tmp_path / "out")
    expected = table(january, "decisions").query("day < '2024-01-02'")
    assert_same(table(run, "decisions"), expected, by=ROW)


@pytest.mark.slow
def test_a_large_file_streams_and_can_still_give_one_csv(census, command, monkeypatch, tmp_path):
    file = census.out.parent / "one.parquet"
    whole = command("rare", file, options=BINNED, out=tmp_path / "whole")
    monkeypatch.setattr(inputs, "MOST_ROWS_AT_ONCE", 2999)
    run = command("rare", file, options=f"{BINNED} --format csv", out=tmp_path / "pieces")
    assert "3,000 rows, a piece at a time" in run.stderr
    assert (run.out / "records.csv").read_bytes() == (whole.out / "records.csv").read_bytes()
    assert sorted(path.name for path in run.out.iterdir()) == sorted(run.summary["outputs"])


def test_score_resumes_with_a_capacity(january, command, where, tmp_path):
    root, fit = january.out.parent, january.out / "fit.nc"
    first = command("score", fit, root / "early", options=where, out=tmp_path / "first")
    assert len(list((first.out / "decisions.parquet").iterdir())) == 4
    assert_same(table(first, "decisions"), table(january, "decisions"), by=ROW)

    options = f"--resume {january.out / 'checkpoint.nc'}{PARQUET}"
    whole = command("score", fit, root / "later.parquet", options=options, out=tmp_path / "whole")
    (first.out / "checkpoint.nc" / ".DS_Store").touch()
    # The outputs take the place of the checkpoint that they go on from.
    options = f"--resume {first.out / 'checkpoint.nc'}{where}"
    second = command("score", fit, root / "later", options=options, out=first.out)
    assert_same(table(second, "decisions"), table(whole, "decisions"), by=ROW)
    assert_same_summary(second, whole)
    assert table(second, "decisions").query("action == 'flag'").groupby("day").size().max() == 3


@pytest.mark.slow
def test_detect_fits_the_same_draws_though_a_worker_dies(january, command, processes, tmp_path):
    workers = list(processes.run(os.getpid).values())

    class Killer(logging.Handler):
        def emit(self, record):
            if "Metropolis: 50%" in record.getMessage():
                os.kill(workers.pop(), signal.SIGKILL)

    logging.getLogger("rarecast").addHandler(killer := Killer())
    try:
        options = f"{DETECT} --scheduler {processes.scheduler.address}"
        run = command("detect", january.out.parent / "early", options=options, out=tmp_path)
    finally:
        logging.getLogger("rarecast").removeHandler(killer)

    assert len(workers) == 1
    found, expected = (rc.load(one.out / "fit.nc").to_xarray() for one in (run, january))
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5)
    assert_same(table(run, "decisions"), table(january, "decisions"), by=ROW, rtol=1e-4)


@pytest.mark.slow
def test_detect_counts_events_in_folders_named_after_their_day(command, tmp_path):
    events = samples.calls(20, 12)
    events = events.loc[events.index.repeat((events["minutes"] / 3).astype(int)), ROW]
    events = events.assign(day=events["day"].dt.strftime("%Y-%m-%d"))
    events.to_parquet(tmp_path / "one.parquet", index=False)
    events.to_parquet(tmp_path / "days", index=False, partition_cols=["day"])
    (tmp_path / "days" / "_SUCCESS").touch()
    options = "--entity subscriber --time day --absent zero --emission poisson --pooled --seed 1 "
    options += "--method metropolis --draws 10 --chains 2" + PARQUET
    whole, run = (
        command("detect", tmp_path / name, options=options, out=tmp_path / f"out-{name}")
        for name in ("one.parquet", "days")
    )
    assert (table(run, "decisions")["count"] == 0).any()
    assert_same(table(run, "decisions"), table(whole, "decisions"), by=ROW, rtol=1e-4)


@pytest.mark.slow
def test_many_entities_make_more_partitions(january, command, monkeypatch, tmp_path):
    monkeypatch.setattr(sequences, "BELIEF_BYTES", 500 * 20 * 2 * 8)
    monkeypatch.setattr("rarecast.scale.regrouping.PARTITION_ROWS", 10**6)
    day = pd.DataFrame({"subscriber": range(3000), "day": pd.Timestamp("2024-02-01"), "minutes": 1})
    folder = as_files(day, tmp_path / "day")
    run = command("score", january.out / "fit.nc", folder, out=tmp_path / "out")
    parts = list((run.out / "checkpoint.nc").iterdir())
    assert len(rc.Checkpoint.load(run.out / "checkpoint.nc").entities) == 3000
    assert max(part.stat().st_size for part in parts) < 1.2 * sequences.BELIEF_BYTES


@pytest.mark.slow
def test_the_parts_have_one_schema_whatever_the_files_had(january, command, tmp_path):
    frame = samples.calls().assign(minutes=lambda rows: rows["minutes"].round() + 1)
    frame.loc[len(frame) - 1, "minutes"] = 2.5
    folder = as_files(frame, tmp_path / "in", 2)
    first = pd.read_parquet(folder / "0.parquet")
    first.astype({"minutes": "int32", "subscriber": "category"}).to_parquet(folder / "0.parquet")
    first[:0].to_parquet(folder / "empty.parquet")
    run = command("score", january.out / "fit.nc", folder, out=tmp_path / "out")
    parts = [pd.read_parquet(part) for part in (run.out / "decisions.parquet").iterdir()]
    assert [part["minutes"].dtype for part in parts] == [float] * 4
    assert_same(table(run, "decisions")[[*ROW, "minutes"]], frame.drop(columns="state"), by=ROW)


@pytest.mark.slow
def test_old_timestamps_and_ordered_names_are_read_in_pieces(january, command, tmp_path):
    names = pa.array(pd.Categorical(["b", "a"], ["b", "a"], ordered=True))
    (tmp_path / "in").mkdir()
    for day in (1, 2):
        days = pa.array(np.array([f"2300-01-0{day}"] * 2, "M8[us]"))
        rows = pa.table({"subscriber": names, "day": days, "minutes": [1.0, 2.0]})
        file = tmp_path / "in" / f"{day}.parquet"
        parquet.write_table(rows, file, use_deprecated_int96_timestamps=True)
    run = command("score", january.out / "fit.nc", tmp_path / "in", out=tmp_path / "out")
    found = table(run, "decisions").astype({"subscriber": str, "day": str})
    assert sorted(found["subscriber"] + found["day"]) == [
        f"{name}2300-01-0{day}" for name in "ab" for day in (1, 2)
    ]


@pytest.mark.slow
def test_spellings_are_compared_across_files(january, command, tmp_path):
    frame = pd.DataFrame({"subscriber": ["ann", "bo", "Ann ", "bo"], "minutes": [1.0, 2, 3, 4]})
    folder = as_files(frame.assign(day=["2024-01-01"] * 2 + ["2024-01-02"] * 2), tmp_path / "in", 2)
    out, rare = tmp_path / "out", "--keys subscriber --model dirichlet --draws 20"
    for paths, options in (([folder], rare), ([january.out / "fit.nc", folder], "")):
        name = "rare" if options else "score"
        refusal = command(name, *paths, options=options, out=out).error
        assert "row 1 of '1.parquet': 'Ann' and 'ann' differ only in letter case" in refusal
        assert not out.exists()
        run = command(name, *paths, options=f"{options} --letter-case merge", out=tmp_path / name)
        scored = table(run, "records" if options else "decisions")
        assert list(scored["subscriber"]) == ["ann", "bo", "ann", "bo"]


def test_keys_of_every_type_give_the_same_cells(command, tmp_path):
    rng = np.random.default_rng(0)
    kinds = {
        "card": pa.array([2**60 + 1, 2**60 + 2, None]),
        "flag": pa.array([True, False, None]),
        "share": pa.array([0.1, 2, None], pa.float32()),
        "born": pa.array([date(2001, 2, 3), date(1999, 1, 1), None]),
        "price": pa.array([Decimal("1.50"), Decimal("2.00"), None]),
        "blank": pa.nulls(3),
        "rooms": pa.array(["2", "10", "11+"]),
    }
    # The last value of each occurs only in the last file.
    rows = pa.table(
        {
            k: v.take([*rng.integers(2, size=40), *rng.integers(3, size=20)])
            for k, v in kinds.items()
        }
    )
    parquet.write_table(rows, tmp_path / "one.parquet")
    (tmp_path / "many").mkdir()
    for start in (0, 20, 40):
        parquet.write_table(rows[start : start + 20], tmp_path / "many" / f"{start:02}.parquet")
    options = f"--keys {','.join(kinds)} --ordinal rooms,born --model dirichlet --seed 1{PARQUET}"
    whole, run = (
        command("rare", tmp_path / name, options=options, out=tmp_path / f"out-{name}")
        for name in ("one.parquet", "many")
    )
    for name in ("cells", "records"):
        assert_same(table(run, name), table(whole, name))


def test_totals_are_dropped_and_rows_keep_their_numbers(command, tmp_path):
    frame = pd.DataFrame({"town": ["a", "b", "Total", "a", "b", "b"], "n": [1, 2, 3, 1, 1, -1]})
    options = "--keys town --model dirichlet --draws 20 --totals drop"
    folder = as_files(frame, tmp_path / "in", 1)
    assert command("rare", folder, options=options, out=tmp_path / "out").summary["rows"] == 5
    run = command("rare", folder, options=f"{options} --count n", out=tmp_path / "out")
    assert "'n', row 6 of '0.parquet'" in run.error


def _duplicate(folder):
    pd.read_parquet(folder / "0.parquet")[4:5].to_parquet(folder / "9.parquet")


def _changed(change):
    return lambda folder: change(pd.read_parquet(folder / "2.parquet")).to_parquet(
        folder / "2.parquet"
    )


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (_duplicate, ["row 1 of '9.parquet'", "already has row 5 of '0.parquet'"]),
        (_changed(lambda rows: rows.drop(columns="minutes")), ["In '2.parquet'", "'minutes'"]),
        (_changed(lambda rows: rows.astype({"day": str})), ["'2.parquet' does not match", "day"]),
        (_changed(lambda rows: rows.assign(subscriber=None)), ["of '2.parquet'", "is missing"]),
        (lambda folder: os.truncate(folder / "1.parquet", 99), ["1.parquet' cannot be read"]),
        (lambda folder: (folder / "_delta_log").mkdir(), ["Delta Lake", "Export its current"]),
        (lambda folder: [file.unlink() for file in folder.iterdir()], ["holds no rows"]),
    ],
    ids=["duplicate", "no column", "other type", "no entity", "cut short", "delta", "no files"],
)
def test_bad_input_is_named_and_loses_nothing(january, command, damage, words, tmp_path):
    folder, out = as_files(samples.calls(), tmp_path / "in"), tmp_path / "out"
    (out / "decisions.parquet").mkdir(parents=True)
    (earlier := out / "decisions.parquet" / "part-00000.parquet").write_text("yesterday")
    damage(folder)
    error = command("score", january.out / "fit.nc", folder, out=out).error
    assert all(word in error for word in words), error
    assert [path for path in out.rglob("*") if path != earlier.parent] == [earlier]
    assert earlier.read_text() == "yesterday"


def test_outputs_follow_the_umask(january, command, tmp_path):
    before = os.umask(0o027)
    try:
        run = command("score", january.out / "fit.nc", january.out.parent / "later", out=tmp_path)
    finally:
        os.umask(before)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in run.out.rglob("*")}
    assert modes == {(True, 0o750), (False, 0o640)}


@pytest.mark.slow
def test_what_cannot_be_done_in_pieces_is_refused(january, command, tmp_path):
    fit, folder = january.out / "fit.nc", january.out.parent / "later"

    def refusal(options="", out=tmp_path / "out"):
        return command("score", fit, folder, options=options, out=out).error

    assert "--truth" in refusal("--truth state")
    assert "inside the input" in refusal(out=folder / "out")
    (tmp_path / "own" / "decisions.parquet").mkdir(parents=True)
    (tmp_path / "own" / "decisions.parquet" / "thesis.tex").touch()
    assert "is a folder" in refusal(out=tmp_path / "own")

    first = command("score", fit, january.out.parent / "early", out=tmp_path / "first")
    sorted((first.out / "checkpoint.nc").iterdir())[1].unlink()
    assert "parts are missing" in refusal(f"--resume {first.out / 'checkpoint.nc'}")


def test_a_scheduler_that_does_not_answer(census, command, tmp_path):
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        silent.bind(("127.0.0.1", 0))
        options = f"{RARE} --scheduler tcp://127.0.0.1:{silent.getsockname()[1]}"
        run = command("rare", census.out.parent / "many", options=options, out=tmp_path)
    assert "No Dask scheduler answers" in run.error


@pytest.mark.slow
def test_a_scheduler_that_goes_away(census, command, tmp_path):
    with distributed.LocalCluster(n_workers=0, **samples.LOOPBACK) as idle:

        def close_once_asked():
            while idle.status.name == "running" and not idle.scheduler.tasks:
                time.sleep(0.05)
            idle.close()

        threading.Thread(target=close_once_asked, daemon=True).start()
        options = f"{RARE} --scheduler {idle.scheduler_address}"
        with dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
            run = command("rare", census.out.parent / "many", options=options, out=tmp_path)
    assert "no workers yet" in run.stderr
    assert "was lost" in run.error


@pytest.mark.slow
def test_streaming_needs_no_dask(january, tmp_path):
    program = """
import sys
from importlib.machinery import PathFinder

class Without(PathFinder):
    @classmethod
    def find_spec(cls, name, *where):
        return None if name in ("dask", "distributed") else super().find_spec(name, *where)

sys.meta_path[sys.meta_path.index(PathFinder)] = Without
from rarecast.cli import main
sys.exit(main())
"""
    words = ["score", january.out / "fit.nc", january.out.parent / "early", "--out", tmp_path]
    subprocess.run([sys.executable, "-c", program, *words], check=True, capture_output=True)
    found = pd.read_parquet(tmp_path / "decisions.parquet")
    assert_same(found, table(january, "decisions"), by=ROW)
