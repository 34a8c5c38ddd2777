"""Array types, and the decorator that compiles a kernel."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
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

    def compiled(function: F) -> F:
        name = function.__qualname__
        function.__qualname__ = f"{name}_{kernels_digest()}"  # the cache's files are named after it
        dispatcher = njit(**{"cache": True, "nogil": True, "error_model": "numpy"} | options)(
            function
        )
        function.__qualname__ = dispatcher.__qualname__ = name
        return cast("F", dispatcher)

    return compiled


@cache
def kernels_digest() -> int:
    """A checksum of every file that holds compiled code, to salt the caches with.

    Numba looks only at a kernel's own file, and PyTensor at none. After an upgrade they would go
    on running the old code of whatever the kernel calls.
    """
    marks = b"@kernel", b"@inlined", b"numba"
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].glob("*/**/*.py")))
    return zlib.crc32(b"".join(s for s in sources if any(map(s.count, marks))))
