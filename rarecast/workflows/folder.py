"""A command's output folder: checked before the work, and then filled whole or not at all."""

import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rarecast.inference.formats.atomic import SCRATCH, replacing_all
from rarecast.inference.formats.parts import is_parts
from rarecast.models.errors import InputError

_ABANDONED_AFTER_SECONDS = 24 * 3600


class Folder:
    """The files that a command will write.

    Making one checks that they can be written and that none of them is among the `inputs`.
    A name that ends in a slash is a folder of parts.
    """

    def __init__(self, path: Path, names: Sequence[str], inputs: Iterable[Path] = ()) -> None:
        self.path, self.names = path, names
        sources = [source for source in inputs if os.path.exists(source)]  # noqa: PTH110
        with self._explaining_failure():
            for target in (path / name for name in names):
                if target.is_dir() and not is_parts(target):
                    raise InputError(f"{str(target)!r} is a folder. Move it, or change --out.")
                if target.exists() and any(map(target.samefile, sources)):
                    raise InputError(
                        f"The output {str(target)!r} would overwrite an input. Change --out."
                    )
            # Nothing is made yet, so that bad input leaves no empty folder behind.
            nearest = next(
                p for p in (path, *path.absolute().parents) if p.exists(follow_symlinks=False)
            )
            with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
                probe.write(b"\n")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a staging folder. Once every file in it is whole, they all take their places.

        They move in the order of `names`. A checkpoint is named last, so that not even a power
        cut can leave it ahead of the decisions that it stands for.
        """
        with self._explaining_failure(), self._made():
            self._remove_abandoned()
            with replacing_all(
                self.path.absolute(), self.names, lambda: on_stop(signal.SIG_IGN)
            ) as staging:
                yield staging

    @contextmanager
    def _made(self) -> Iterator[None]:
        """Make the folder, and take it away again if it is new and nothing was put in it."""
        new = [p for p in (self.path, *self.path.parents) if not p.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            yield
        finally:
            with suppress(OSError):
                for folder in new:
                    folder.rmdir()

    def _remove_abandoned(self) -> None:
        """Clear what a killed run left, sparing what another run may be writing now."""
        for staging in self.path.glob(f"{SCRATCH}*"):
            with suppress(OSError):
                if time.time() - staging.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    shutil.rmtree(staging)

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise InputError(
                f"Cannot write to {str(self.path)!r}: {cause}. Mend that, or change --out."
            ) from error


@contextmanager
def on_stop(handler: Callable[[int, Any], Any] | int) -> Iterator[None]:
    """Handle Ctrl-C and a polite kill alike, for a while."""
    in_main = threading.current_thread() is threading.main_thread()
    stops = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {stop: signal.signal(stop, handler) for stop in stops}
    try:
        yield
    finally:
        for stop, earlier in before.items():
            signal.signal(stop, earlier)
