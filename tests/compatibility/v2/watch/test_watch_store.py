"""A store of format 1 opens, and goes on as it would have."""

import io
import shutil

import pandas as pd
import pytest

import rarecast as rc
from tests.compatibility.v2.watch.make_watch import HERE, go_on


@pytest.mark.parametrize("baseline", ["fixed", "tracking"])
def test_a_saved_store_goes_on_as_it_did(baseline, tmp_path):
    with rc.Watch.open(shutil.copytree(HERE / baseline, tmp_path / "store")) as watch:
        tables = go_on(watch)
    for name, table in tables.items():
        then = pd.read_csv(HERE / f"{baseline}.{name}.csv")
        now = pd.read_csv(io.StringIO(table.to_csv(index=False)))
        pd.testing.assert_frame_equal(now[list(then)], then, rtol=1e-6, atol=1e-9)
    assert "confirmed" in set(tables["cases"]["status"])
