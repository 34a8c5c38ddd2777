"""A run is one transaction: kills, a full disk, a second writer, and what a live call loads."""

import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

import rarecast as rc
from tests.watch.conftest import FIRST, cards, spiked

# Loads everything once, and then forks a run for each point. A run is killed outright at its
# so-manyth step: a statement of SQLite's, or a file being opened, renamed or linked.
KILLER = """
import os, shutil, signal, sqlite3, sys
import pyarrow, rarecast
from rarecast.cli import main

steps, fatal, connect = 0, None, sqlite3.connect

def step(*_):
    global steps
    steps += 1
    if steps == fatal:
        os.kill(os.getpid(), signal.SIGKILL)

def traced(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(step)
    return connection

def run(name):
    global steps
    shutil.copytree("store", name)
    steps = 0
    return main(["watch", "rows.csv", "--store", name, "--verdicts", "verdicts.csv"])

sqlite3.connect = traced
sys.addaudithook(lambda event, _: event in ("os.rename", "os.symlink") and step())
assert run("warm") == run("after") == 0
total, points = steps, int(sys.argv[1])
for point in {*range(1, total, total // points), *range(total - 5, total + 1)}:
    if not os.fork():
        fatal = point
        os._exit(run(f"killed-{point:04}"))
    assert os.wait()[1] == signal.SIGKILL
fit = rarecast.load("store/fits/1.nc")
fit.filter(fit.sequences(rarecast.read("rows.csv")))
assert not {"pymc", "pytensor", "arviz"} & set(sys.modules)
"""


def contents(store):
    with closing(sqlite3.connect(store / "store.sqlite")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [line for line in connection.iterdump() if "cases_file" not in line]


@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
@pytest.mark.parametrize("points", [6, pytest.param(100, marks=pytest.mark.slow)])
def test_a_killed_run_leaves_the_store_as_before_or_as_after(store, tmp_path, points):
    rows = spiked(cards(FIRST - 1, FIRST + 2), "c1")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "verdicts.csv").write_text("card,day,verdict\nc2,2024-01-22,fraud\n")
    subprocess.run(
        [sys.executable, "-c", KILLER, str(points)], cwd=tmp_path, check=True, timeout=300
    )
    before, after = contents(store), contents(tmp_path / "after")
    killed = sorted(tmp_path.glob("killed-*"))
    outcomes = [[before, after].index(contents(folder)) for folder in killed]
    assert outcomes == sorted(outcomes)
    assert outcomes.count(0) > points
    assert outcomes.count(1) > 0
    for folder in killed[outcomes.count(0) - 1], killed[-1]:  # the same run again completes it
        with rc.Watch.open(folder) as watch, rc.Watch.open(tmp_path / "after") as whole:
            watch.verdicts(tmp_path / "verdicts.csv")
            watch.update(rows)
            assert watch.decisions().equals(whole.decisions())


def test_a_full_disk_changes_nothing(store):
    before, watch = contents(store), rc.Watch.open(store)
    watch._db.execute("PRAGMA max_page_count = 1")  # the file may not grow
    rows = cards(FIRST, FIRST + 1, count=300)
    with pytest.raises(rc.InputError, match=r"disk is full\. Nothing was changed"):
        watch.update(rows)
    assert contents(store) == before
    watch._db.execute("PRAGMA max_page_count = 100000")
    assert len(watch.update(rows).to_frame()) == 300


def test_a_second_writer_waits_or_is_told(store):
    rows = cards(FIRST, FIRST + 1)
    first = sqlite3.connect(store / "store.sqlite", isolation_level=None, check_same_thread=False)
    first.execute("BEGIN IMMEDIATE")
    impatient = rc.Watch.open(store, timeout=0.01)
    with pytest.raises(rc.InputError, match="Another run is writing"):
        impatient.update(rows)
    assert impatient.cases().empty  # a reader does not wait
    threading.Timer(0.05, first.commit).start()
    assert len(rc.Watch.open(store).update(rows).to_frame()) == 6


def test_threads_lose_no_event(store):
    shared, events = rc.Watch.open(store), cards(FIRST, FIRST + 3).to_dict("records")

    def feed(watch, part):
        for event in part:
            watch.update(event)

    watches = shared, shared, rc.Watch.open(store)
    threads = [threading.Thread(target=feed, args=(w, events[i::3])) for i, w in enumerate(watches)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    assert (shared.decisions()["day"] >= events[0]["day"]).sum() == len(events)


def test_what_is_no_store_of_ours_is_named(store, tmp_path):
    with pytest.raises(rc.InputError, match="holds no store"):
        rc.Watch.open(tmp_path / "nothing")
    with pytest.raises(rc.InputError, match="holds a store already"):
        rc.Watch.create(store, cards(), time="day")
    newer = shutil.copytree(store, tmp_path / "newer")
    with closing(sqlite3.connect(newer / "store.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(rc.InputError, match="Upgrade rarecast"):
        rc.Watch.open(newer)
    (store / "store.sqlite").write_text("not a database, " * 100)
    with pytest.raises(rc.InputError, match="is damaged"):
        rc.Watch.open(store)
