"""Fits of tables in format 2 score as they did. Running this file made them, once and for good."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.inference.formats import storage

HERE = Path(__file__).parent
NEW = pd.DataFrame({"sex": ["Female", "Male"], "race": ["Other", "Black"], "age": [70, 20]})


def scores(name):
    cells = rc.rare_cells(rc.load(HERE / f"{name}.nc"), population_size=3000, threshold=10)
    columns = ["p_rare", "p_unique", "surprise"]
    return pd.concat([cells.to_frame()[columns], cells.records(NEW)[columns]])


@pytest.mark.parametrize("name", ["clumps_and_weights", "own_dirichlet"])
def test_a_fit_scores_as_it_did_and_is_read_whole(name, tmp_path):
    np.testing.assert_allclose(scores(name), pd.read_csv(HERE / f"{name}.csv"), 1e-6, 1e-9)
    rc.load(HERE / f"{name}.nc").save(tmp_path / "again.nc")
    then, now = (storage.read(p, "fit") for p in (HERE / f"{name}.nc", tmp_path / "again.nc"))
    assert (now.version, now.description) == (2, then.description)
    assert now.arrays.equals(then.arrays)


if __name__ == "__main__":
    people = rc.datasets.adult()[:200]
    people["w"] = np.where(people["sex"] == "Male", 20, 8) * np.tile([0.6, 1.4], 100)
    table = rc.Table.from_frame(people, list(NEW), bins={"age": [30, 45, 60]}, weight="w")
    few = {"draws": 4, "tune": 30, "chains": 2, "random_seed": 1, "progressbar": False}
    dirichlet = rc.Dirichlet(table.with_counts(table.counts), prior=0.5)
    fits = {
        "clumps_and_weights": rc.fit(rc.LogLinear(table), **few),
        "own_dirichlet": rc.TableFit.from_idata(rc.fit(dirichlet, **few).idata, dirichlet),
    }
    for name, fit in fits.items():
        fit.save(HERE / f"{name}.nc")
        scores(name).to_csv(HERE / f"{name}.csv", index=False, float_format="%.10g")
