"""The types that all modules share, and the decorator that compiles a kernel."""

import re
import sys
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from typing import Any, cast  # noqa: TID251 (NumPy's dtypes, decoded JSON and Numba's functions)

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Numbers = NDArray[np.float64 | np.int64]
type Objects = NDArray[np.object_]
type Array = NDArray[Any]  # where the dtype depends on the data
type Json = dict[str, Any]  # an object as `json` decodes it, whose values are typed by their keys
type Seed = int | np.random.Generator | None

_WRAPPING = threading.Lock()


def kernel[F: Callable[..., object]](**options: object) -> Callable[[F], F]:
    """`numba.njit`, cached on disk, free of the GIL, and keeping the function's signature.

    `fastmath` is off unless it is asked for. Left unset, a helper would inherit its caller's, and
    lose its tests for NaN and infinity.
    """
    defaults = {"nogil": True, "error_model": "numpy", "fastmath": False}

    def lazily(function: F) -> F:
        return cast("F", _Kernel(function, defaults | options))

    return lazily


class _Kernel:
    """Stands for a Numba function, so that Numba is imported only when one is used."""

    def __init__(self, function: Callable[..., object], options: dict[str, object]) -> None:
        update_wrapper(self, function)
        self.py_func, self.targetoptions = function, options

    @cached_property
    def dispatcher(self) -> Any:
        from numba import njit

        with _WRAPPING:
            function, name = self.py_func, self.py_func.__qualname__
            # The cache's files are named after it.
            function.__qualname__ = f"{name}_{kernels_digest(function.__module__)}"
            dispatcher = njit(**self.targetoptions)(function)
            with suppress(RuntimeError):  # neither the install nor the user's cache is writable
                dispatcher.enable_caching()
            function.__qualname__ = dispatcher.__qualname__ = name
        return dispatcher

    @property
    def _numba_type_(self) -> object:
        """What Numba takes it for, when another kernel calls it."""
        return self.dispatcher._numba_type_

    def __call__(self, *arguments: object, **named: object) -> object:
        return self.dispatcher(*arguments, **named)

    def __reduce__(self) -> str:
        return self.py_func.__qualname__


@cache
def kernels_digest(module: str) -> int:
    """A checksum of a module and of the compiled code that it imports, to salt the caches with.

    Numba looks only at a kernel's own file, and PyTensor at none. After an upgrade they would go
    on running the old code of whatever the kernel calls.
    """
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    if not re.search(rb"@kernel|numba", source):
        return 0
    imports = re.findall(r"^from (rarecast\S*) import (\([^)]*|.*)", source.decode(), re.MULTILINE)
    named = {
        name
        for home, members in imports
        for name in (home, *(f"{home}.{member}" for member in re.findall(r"\w+", members)))
    }
    called = [kernels_digest(name) for name in sorted(named) if name in sys.modules]
    return zlib.crc32(source + str(called).encode())
