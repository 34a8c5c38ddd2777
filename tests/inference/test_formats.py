import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rarecast as rc
from rarecast.inference.formats import atomic, hmm_v1, storage

OPEN = {"fit.nc": rc.load, "checkpoint.nc": rc.Checkpoint.load}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    fit = rc.HMMFit.from_parameters(
        states=2, emission="poisson", mean=[1, 9], transition=[[0.9, 0.1]] * 2, initial=[1, 0]
    )
    counts = rc.Sequences.from_frame(pd.DataFrame({"n": [1, 0, 8]}), value="n")
    fit.save(folder / "fit.nc")
    fit.filter(counts).checkpoint.save(folder / "checkpoint.nc")
    return folder


def assert_refused(name, content, path, message):
    path.write_bytes(content)
    with pytest.raises(rc.InputError, match=message):
        OPEN[name](path)


@pytest.mark.parametrize("name", OPEN)
def test_any_flipped_bit_is_found(folder, tmp_path, name):
    whole, rng = (folder / name).read_bytes(), np.random.default_rng(0)
    for place in [*rng.integers(len(whole), size=200), -1, -20]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << int(rng.integers(8))
        assert_refused(name, damaged, tmp_path / name, "is damaged")


@pytest.mark.parametrize("name", OPEN)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # from h5netcdf
def test_a_file_cut_short_or_ending_in_zeros_is_found(folder, tmp_path, name):
    whole = (folder / name).read_bytes()
    for kept in [0, 8, len(whole) // 2, len(whole) - 40, len(whole) - 1]:
        assert_refused(name, whole[:kept], tmp_path / name, "is damaged")
    assert_refused(name, whole[:-40].ljust(len(whole), b"\0"), tmp_path / name, "is damaged")


@pytest.mark.parametrize("name", OPEN)
def test_a_foreign_file_is_refused_and_never_run(tmp_path, name):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    assert_refused(name, pickle.dumps(Marker()), tmp_path / name, "not a rarecast")
    assert not (tmp_path / "ran").exists()
    other = xr.Dataset({"x": ("draw", [1.0])}).to_netcdf(engine="h5netcdf")
    assert_refused(name, other, tmp_path / name, "netCDF, but not a")


@pytest.mark.parametrize("name", OPEN)
def test_a_newer_file_asks_for_an_upgrade(folder, tmp_path, name):
    storage.write(replace(storage.read(folder / name, "fit"), version=99), tmp_path / name)
    with pytest.raises(rc.InputError, match=r"newer than.*Upgrade"):
        OPEN[name](tmp_path / name)


def test_a_fit_and_a_checkpoint_are_not_taken_for_each_other(folder):
    with pytest.raises(rc.InputError, match="not a fit"):
        rc.load(folder / "checkpoint.nc")
    with pytest.raises(rc.InputError, match="not a checkpoint"):
        rc.Checkpoint.load(folder / "fit.nc")


@pytest.mark.parametrize(("kind", "model"), [("this", {}), ("tables", {"family": "this.s"})])
def test_a_description_cannot_name_what_is_imported(folder, tmp_path, capsys, kind, model):
    saved = storage.read(folder / "fit.nc", "fit")
    description = saved.description | {"model": model}
    storage.write(replace(saved, kind=kind, description=description), tmp_path / "fit.nc")
    with pytest.raises((rc.InputError, RuntimeError), match="rarecast"):
        rc.load(tmp_path / "fit.nc")
    assert not capsys.readouterr().out  # importing `this` prints


def test_a_bug_in_a_reader_is_not_blamed_on_the_file(folder, monkeypatch):
    monkeypatch.setattr(hmm_v1, "FAMILIES", {})
    with pytest.raises(RuntimeError, match=r"the file is intact\. This is a bug in rarecast"):
        rc.load(folder / "fit.nc")


def test_xarray_opens_a_fit(folder):
    with xr.open_datatree(folder / "fit.nc") as tree:
        assert tree["posterior"]["mean"].to_numpy().ravel().tolist() == [1, 9]


def test_a_failed_save_leaves_the_earlier_file(folder, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    (tmp_path / "fit.nc").write_text("earlier")
    monkeypatch.setattr(atomic.os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        rc.load(folder / "fit.nc").save(tmp_path / "fit.nc")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
