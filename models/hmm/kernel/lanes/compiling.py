"""From the text of an LLVM module to a function on NumPy arrays, with a cache on disk."""

import ctypes
import hashlib
import struct
import threading
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import llvmlite
import numpy as np
from numpy.typing import NDArray

from rarecast.models.caches import cache_folder

_COMPILING = threading.Lock()
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)


class Compiled(NamedTuple):
    """Machine code, which lives as long as its `engine`. Numba can call it by its `symbol`."""

    function: Callable[[bytes, int], int]
    symbol: str
    engine: object


def compile_once(write: Callable[..., str], *arguments: Hashable) -> Compiled:
    """The machine code of the module that `write(*arguments)` returns."""
    with _COMPILING:  # or two threads would each compile it, and one's code be freed as it runs
        return _compiled(write, *arguments)


@cache
def _compiled(write: Callable[..., str], *arguments: Hashable) -> Compiled:
    from llvmlite import binding as llvm

    text = write(*arguments)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    digest = hashlib.sha256(f"{llvmlite.__version__} {cpu} {features} {text}".encode())
    symbol = f"rarecast_{digest.hexdigest()[:32]}"
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu, features, reloc="pic", codemodel="small")

    def translate() -> bytes:
        module = llvm.parse_assembly(text, llvm.create_context())  # the global context is Numba's
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        return bytes(machine.emit_object(module))

    content = _kept_on_disk(symbol, translate)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    llvm.add_symbol(symbol, address := engine.get_function_address("kernel"))
    return Compiled(_SIGNATURE(address), symbol, engine)


def _kept_on_disk(name: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, from the user's cache where it is there and its checksum holds."""
    if (folder := cache_folder()) is None:
        return make()
    path = folder / name
    with suppress(OSError):
        saved = path.read_bytes()
        if hashlib.sha256(saved[32:]).digest() == saved[:32]:
            return saved[32:]
    content = make()
    with suppress(OSError):
        path.write_bytes(hashlib.sha256(content).digest() + content)
    return content


def table_of(arrays: Iterable[NDArray[np.generic]]) -> bytes:
    """What a function takes for these C-ordered arrays, which must outlive the call."""
    entries: list[int] = []
    for array in arrays:
        entries += array.ctypes.data if array.size else 0, *array.shape
    return struct.pack(f"{len(entries)}q", *entries)
