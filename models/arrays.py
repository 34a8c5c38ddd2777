"""Array types, and the decorator that compiles a kernel."""

import re
import sys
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
        # The cache's files are named after it.
        function.__qualname__ = f"{name}_{kernels_digest(function.__module__)}"
        dispatcher = njit(**{"cache": True, "nogil": True, "error_model": "numpy"} | options)(
            function
        )
        function.__qualname__ = dispatcher.__qualname__ = name
        return cast("F", dispatcher)

    return compiled


@cache
def kernels_digest(module: str) -> int:
    """A checksum of a module and of the compiled code that it imports, to salt the caches with.

    Numba looks only at a kernel's own file, and PyTensor at none. After an upgrade they would go
    on running the old code of whatever the kernel calls.
    """
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    if not re.search(rb"@kernel|@inlined|numba", source):
        return 0
    imports = re.findall(r"^from (rarecast\S*) import (\([^)]*|.*)", source.decode(), re.MULTILINE)
    named = {
        name
        for home, members in imports
        for name in (home, *(f"{home}.{member}" for member in re.findall(r"\w+", members)))
    }
    called = [kernels_digest(name) for name in sorted(named) if name in sys.modules]
    return zlib.crc32(source + str(called).encode())
