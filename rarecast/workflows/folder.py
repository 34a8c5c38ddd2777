"""A command's output folder: checked before the work, and then filled whole or not at all."""

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from rarecast.inference.formats.atomic import SCRATCH, replacing_all
from rarecast.inference.formats.parts import is_parts
from rarecast.inference.progress import NOTICE, log
from rarecast.models.errors import InputError
from rarecast.workflows.stopping import on_stop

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
    def writing(self, outdating: Sequence[str] = ()) -> Iterator[Path]:
        """Yield a staging folder. Once every file in it is whole, they all take their places.

        They move in the order of `names`. A checkpoint is named last, so that not even a power
        cut can leave it ahead of the decisions that it stands for. An earlier run's file among
        the `outdating` ones, if this run does not replace it, is renamed so that it cannot pass
        for this run's.
        """
        with self._explaining_failure(), self._made(), self._locked():
            self._remove_abandoned()
            moving = partial(self._moving, self._stamps(), outdating)
            with replacing_all(self.path.absolute(), self.names, moving) as staging:
                yield staging

    @contextmanager
    def _moving(self, stamps: list[int], outdating: Sequence[str]) -> Iterator[None]:
        if len(self.names) > 1 and self._stamps() != stamps:  # where folders cannot be locked
            raise self._busy()
        earlier = []
        with suppress(OSError, ValueError, LookupError, TypeError):
            earlier = json.loads((self.path / "summary.json").read_bytes())["outputs"]
        with on_stop(signal.SIG_IGN):
            for name in outdating:
                if name in earlier and name not in self.names and (self.path / name).is_file():
                    (self.path / name).replace(self.path / f"earlier-{name}")
                    log.log(NOTICE, "%s was an earlier run's, so it is now earlier-%s.", name, name)
            yield

    def _stamps(self) -> list[int]:
        targets = (self.path / name for name in self.names)
        return [target.stat().st_mtime_ns if target.exists() else 0 for target in targets]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep other runs out. Two that resume one checkpoint would lose each other's rows."""
        with ExitStack() as stack:
            if sys.platform != "win32" and len(self.names) > 1:
                import fcntl

                stack.callback(os.close, descriptor := os.open(self.path, os.O_RDONLY))
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise self._busy() from None
                except OSError:
                    pass  # a network file system may have no such locks
            yield

    def _busy(self) -> InputError:
        return InputError(
            f"Another run is writing to {str(self.path)!r}, so this one wrote nothing. Run it "
            "again when the other has finished."
        )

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
