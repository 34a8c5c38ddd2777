"""An array that is worked out when it is first read, as xarray's own files are."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from rarecast.models.arrays import Floats


def deferred(compute: Callable[[], Floats], shape: tuple[int, ...]) -> indexing.LazilyIndexedArray:
    """Data for an xarray variable, which calls `compute` at most once."""
    return indexing.LazilyIndexedArray(_Deferred(compute, shape))


class _Deferred(BackendArray):
    def __init__(self, compute: Callable[[], Floats], shape: tuple[int, ...]) -> None:
        self._compute, self.shape, self.dtype = compute, shape, np.dtype(float)

    @cached_property
    def _values(self) -> Floats:
        return self._compute()

    def __getitem__(self, key: indexing.ExplicitIndexer) -> object:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._values.__getitem__)
