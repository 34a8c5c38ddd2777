"""The command line. Nothing heavy is imported until the arguments have been parsed."""

import atexit
import gc
import io
import sys
from collections.abc import Callable, Sequence

import typer

from rarecast.cli.arguments import parse
from rarecast.workflows.stopping import stoppable

__all__ = ["main"]

_BAD_INPUT = 2
_INTERRUPTED = 130
_ALLOCATIONS_A_COLLECTION = 100_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 0 done, 2 bad input, 3 diagnostics failed."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        # The process is ours. Searching imported modules for garbage took a quarter of a `score`.
        gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        request = parse(arguments)
    except typer.TyperException as error:
        return _fail(f"{error.format_message()} See rarecast --help.")
    if isinstance(request, int):  # --help and --version have done their work
        return request
    try:
        with stoppable():
            return _run(request)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED


def _run(command: Callable[[], int]) -> int:
    from rarecast.models.errors import InputError

    try:
        return command()
    except InputError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("There is not enough memory. Use fewer rows, keys, states or draws.")


def _fail(message: str) -> int:
    from rarecast.models.display import printable

    print(f"Error: {printable(message)}", file=sys.stderr)
    return _BAD_INPUT
