"""Array types, and the decorator that compiles a kernel."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Seed = int | np.random.Generator | None


def kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """`numba.njit`, cached on disk, free of the GIL, and keeping the function's signature."""
    from numba import njit

    defaults = {"cache": True, "nogil": True, "error_model": "numpy"}
    return cast("Callable[[F], F]", njit(**defaults | options))
