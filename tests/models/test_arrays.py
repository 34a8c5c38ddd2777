"""Kernels on an install that cannot be written to, and under a caller's fast arithmetic."""

import numpy as np
import pytest

from rarecast.models.arrays import kernel
from rarecast.models.hmm.kernel.lanes import compiling
from rarecast.models.hmm.kernel.lanes.tracing import Code


def is_nan(x):
    return x != x


def test_a_helper_keeps_its_test_for_nan_with_nowhere_to_cache(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    helper = kernel()(is_nan)
    assert kernel(fastmath=True)(lambda x: helper(x))(np.nan)


@pytest.mark.parametrize("fault", ["cannot be written", "is damaged"])
def test_the_lanes_run_where_their_cache(fault, tmp_path, monkeypatch):
    def doubled(attempt):
        code = Code(1)
        return code.module(code.integer * 2)

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    if fault == "is damaged":
        compiling.compile_once(doubled, 0)
        (saved,) = (tmp_path / "rarecast").iterdir()
        saved.write_bytes(saved.read_bytes()[:-99])
    else:
        (tmp_path / "rarecast").touch()
    assert compiling.compile_once(doubled, 1).function(b"", 21) == 42
