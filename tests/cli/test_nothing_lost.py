import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from rarecast.workflows import monitoring
from rarecast.workflows.export import write_summary
from rarecast.workflows.folder import Folder

RARE = "--keys carrier --model dirichlet"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def first_day(command, run, calls, tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    for day in (1, 2, 5):
        calls[calls["day"] == f"2024-01-0{day}"].to_csv(folder / f"{day}.csv", index=False)
    assert command("score", run.out / "fit.nc", folder / "1.csv", out=folder / "out").status == 0
    return folder


@pytest.fixture
def morning(run, first_day, tmp_path):
    """A folder scored up to 1 January, and the words that resume in it with the next day."""
    shutil.copytree(first_day, tmp_path, dirs_exist_ok=True)
    out, fit = tmp_path / "out", run.out / "fit.nc"
    return out, ["score", fit, tmp_path / "2.csv", "--resume", out / "checkpoint.nc"]


def assert_the_day_can_be_run_again(command, out, words):
    again = command(*words, out=out)
    assert set(again.table("decisions")["day"]) == {"2024-01-02"}
    assert again.summary["missed_steps"] == 0 and "no rows for" not in again.stderr


def in_a_callback_from_c():
    """As LLVM calls Python while it compiles. The exception of a signal goes no further there."""
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM))()
    for _ in range(500):
        time.sleep(0.01)


def wrapped_in_another_error():
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt as stop:
        raise RuntimeError("no compiled object yet") from stop


@pytest.mark.parametrize("compiling", [in_a_callback_from_c, wrapped_in_another_error])
def test_a_kill_while_compiling_ends_the_run_quietly(command, morning, monkeypatch, compiling):
    out, words = morning
    before = contents(out)
    monkeypatch.setattr(monitoring, "check_times", lambda *_: compiling())
    stopped = command(*words, out=out)
    assert stopped.status == 130
    assert "Traceback" not in stopped.stderr
    assert contents(out) == before


@pytest.mark.parametrize("can_lock", [True, False])
def test_of_two_runs_at_once_one_is_refused(command, morning, monkeypatch, can_lock):
    out, words = morning
    later, runs = [*words[:2], words[2].with_stem("5"), *words[3:]], []
    if not can_lock:
        monkeypatch.setattr(Folder, "_locked", lambda _: contextlib.nullcontext())

    def meanwhile(*arguments):
        monkeypatch.setattr(monitoring, "write_summary", write_summary)
        runs.append(command(*later, out=out))
        write_summary(*arguments)

    monkeypatch.setattr(monitoring, "write_summary", meanwhile)
    runs.append(command(*words, out=out))
    refused, done = runs if can_lock else runs[::-1]
    assert "Another run is writing" in refused.error
    assert done.status == 0
    assert set(done.table("decisions")["day"]) == {"2024-01-02" if can_lock else "2024-01-05"}


@pytest.mark.parametrize("typed", ["2025-01-02", "2042-01-02", "2204-01-02"])
def test_a_mistyped_year_never_enters_the_checkpoint(command, morning, tmp_path, typed):
    out, words = morning
    rows = pd.read_csv(words[2])
    rows.loc[6, "day"] = typed
    rows.to_csv(tmp_path / "typo.csv", index=False)
    before = contents(out)
    error = command(*words[:2], tmp_path / "typo.csv", *words[3:], out=out).error
    assert f"Column 'day', row 7: {typed} lies" in error
    assert contents(out) == before


def test_a_file_wholly_in_the_future_is_refused_and_a_long_pause_is_not(command, morning):
    out, words = morning
    rows = pd.read_csv(words[2])
    rows.assign(day="2204-01-02").to_csv(words[2], index=False)
    assert "2204-01-02 lies" in command(*words, out=out).error
    rows.assign(day="2025-01-02").to_csv(words[2], index=False)
    assert command(*words, out=out).summary["missed_steps"] == 366


def test_a_missed_file_is_announced(command, morning):
    out, words = morning
    run = command(*words[:2], words[2].with_stem("5"), *words[3:], out=out)
    assert "no rows for 3 steps of 1 day after the checkpoint, from 2024-01-02 on" in run.stderr
    assert run.summary["missed_steps"] == 3


def test_an_earlier_report_does_not_stay_beside_new_decisions(command, run, file, tmp_path):
    out = shutil.copytree(run.out, tmp_path / "out")
    command("score", out / "fit.nc", file, options="--format parquet", out=out)
    assert not {"report.html", "decisions.csv"} & set(contents(out))
    assert contents(out)["earlier-report.html"] == contents(run.out)["report.html"]
    (out / "report.html").write_text("made by the user since")
    command("score", out / "fit.nc", file, out=out)
    assert (out / "report.html").exists()


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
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


@pytest.mark.slow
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
    assert set(pd.read_csv(out / "decisions.csv")["day"]) == {"2024-01-02"}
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
