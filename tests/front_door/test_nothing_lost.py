import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import rarecast as rc
from rarecast.workflows import monitoring
from rarecast.workflows.folder import Folder

RARE = "--keys carrier --model dirichlet"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def morning(command, flights, tmp_path):
    """A folder scored up to 1 January, and the words that resume in it with the next day."""
    days = rc.datasets.flight_days()
    for day in (1, 2):
        days[days["date"] == f"2013-01-0{day}"].to_csv(tmp_path / f"{day}.csv", index=False)
    out, fit = tmp_path / "out", flights.out / "fit.nc"
    assert command("score", fit, tmp_path / "1.csv", out=out).status == 0
    return out, ["score", fit, tmp_path / "2.csv", "--resume", out / "checkpoint.nc"]


def assert_the_day_can_be_run_again(command, out, words):
    assert set(command(*words, out=out).table("decisions")["date"]) == {"2013-01-02"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_while_writing_leaves_the_earlier_outputs(command, morning, monkeypatch, stop):
    out, words = morning
    before = contents(out)
    with monkeypatch.context() as patch:
        patch.setattr(monitoring, "write_summary", lambda *_: signal.raise_signal(stop))
        assert command(*words, out=out).status == 130
    assert contents(out) == before
    assert len(list(out.iterdir())) == len(before)
    assert_the_day_can_be_run_again(command, out, words)


def test_a_full_disk_leaves_the_earlier_outputs(command, morning):
    resource = pytest.importorskip("resource")
    out, words = morning
    before = contents(out)
    room = len(before["checkpoint.nc"]) // 2
    assert len(before["decisions.csv"]) < room
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        run = command(*words, out=out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write" in run.error
    assert contents(out) == before
    assert_the_day_can_be_run_again(command, out, words)


def test_a_kill_between_two_moves_leaves_the_checkpoint_behind_the_decisions(command, morning):
    out, words = morning
    before = contents(out)
    program = """
import os, pathlib, signal, sys
from rarecast.cli import main

move = pathlib.Path.replace
def move_and_die(source, target):
    move(source, target)
    if pathlib.Path(target).parent.name == "out":
        os.kill(os.getpid(), signal.SIGKILL)

pathlib.Path.replace = move_and_die
main()
"""
    died = subprocess.run(
        [sys.executable, "-c", program, *words, "--out", out], capture_output=True
    )
    assert died.returncode == -signal.SIGKILL
    assert contents(out)["checkpoint.nc"] == before["checkpoint.nc"]
    assert set(pd.read_csv(out / "decisions.csv")["date"]) == {"2013-01-02"}
    assert_the_day_can_be_run_again(command, out, words)


def test_ctrl_c_cannot_split_the_moves(tmp_path, monkeypatch):
    move = Path.replace

    def interrupted_move(source, target):
        move(source, target)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Path, "replace", interrupted_move)
    with Folder(tmp_path, ["a", "b"]).writing() as staging:
        (staging / "a").write_text("1")
        (staging / "b").write_text("2")
    assert contents(tmp_path) == {"a": b"1", "b": b"2"}


def test_only_old_leavings_are_cleared(tmp_path):
    old, recent = tmp_path / ".rarecast-partial-old", tmp_path / ".rarecast-partial-recent"
    old.mkdir()
    recent.mkdir()
    os.utime(old, (0, time.time() - 2 * 24 * 3600))
    with Folder(tmp_path, []).writing():
        pass
    assert list(tmp_path.iterdir()) == [recent]


def test_an_input_is_never_overwritten_by_any_of_its_names(command, tmp_path, no_fitting):
    (tmp_path / "records.csv").write_text("carrier\nAA")
    (tmp_path / "link.csv").symlink_to(tmp_path / "records.csv")
    for name in ["records.csv", "link.csv"]:
        assert (
            "overwrite an input"
            in command("rare", tmp_path / name, options=RARE, out=tmp_path).error
        )


def test_an_unwritable_folder_is_found_before_the_fit(command, tmp_path, no_fitting):
    file = tmp_path / "days.csv"
    file.write_text("carrier\nAA")
    (tmp_path / "fit.nc").mkdir()
    (tmp_path / "dangling").symlink_to(tmp_path / "nowhere")
    for out in [file, file / "inside", tmp_path / "dangling", tmp_path / ("long" * 100)]:
        assert "Cannot write" in command("rare", file, options=RARE, out=out).error
    assert "is a folder" in command("rare", file, options=RARE, out=tmp_path).error
