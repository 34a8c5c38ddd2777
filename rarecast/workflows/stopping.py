"""Ctrl-C and a polite kill, which stop a command alike."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_RETRY_SECONDS = 0.02


@contextmanager
def on_stop(handler: Callable[[int, FrameType | None], object] | int) -> Iterator[None]:
    """Handle both signals in this way for a while."""
    in_main = threading.current_thread() is threading.main_thread()
    stops = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {stop: signal.signal(stop, handler) for stop in stops}
    try:
        yield
    finally:
        for stop, earlier in before.items():
            signal.signal(stop, earlier)


@contextmanager
def stoppable() -> Iterator[None]:
    """End in `KeyboardInterrupt` after either signal, whatever code it arrives in.

    A compiler runs Python in callbacks from C, where an exception is printed and then dropped.
    Other code wraps it in an error of its own.
    """
    stopped, hook, retries = threading.Event(), sys.unraisablehook, []

    def stop(*_: object) -> None:
        stopped.set()
        raise KeyboardInterrupt

    def dropped(error: "sys.UnraisableHookArgs") -> None:
        if not stopped.is_set():
            hook(error)
        elif error.exc_type is KeyboardInterrupt:
            retries.append(threading.Timer(_RETRY_SECONDS, _thread.interrupt_main))
            retries[-1].start()

    sys.unraisablehook = dropped
    try:
        with on_stop(stop):
            yield
    except Exception as error:
        if stopped.is_set():
            raise KeyboardInterrupt from error
        raise
    finally:
        for retry in retries:
            retry.cancel()
        sys.unraisablehook = hook
