"""Writing a file or a folder whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

type PathLike = str | os.PathLike[str]

SCRATCH = ".rarecast-partial-"
"""How the name of a folder begins while what is in it is unfinished."""


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write a file or a folder at. It takes the place of `path` once it is whole.

    Nothing exists at the yielded path yet, so what is made there follows the user's umask.
    """
    target = Path(path).absolute()
    with replacing_all(target.parent, [target.name]) as staging:
        yield staging / target.name


@contextmanager
def replacing_all(
    folder: Path,
    names: Sequence[str],
    moving: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Iterator[Path]:
    """Yield a folder to write `names` in. Once all are whole, they move to `folder`, in order.

    The moves are made inside the context `moving`. A file never replaces a folder that is alone
    among the names, since that is a mistaken path and not an earlier output.
    """
    # After an error, a cluster's workers may still be writing to it.
    with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=folder, ignore_cleanup_errors=True) as top:
        (staging := Path(top, "new")).mkdir()
        yield staging
        for new in (staging / name for name in names):
            for file in filter(Path.is_file, [new, *new.rglob("*")]):
                _flush(file, os.O_RDWR)
        with moving():
            for name in names:
                new, target = staging / name, folder / name
                if target.exists() and (new.is_dir() or (len(names) > 1 and target.is_dir())):
                    shutil.move(target, Path(top, f"old-{target.name}"))  # no rename does this
                new.replace(target)
                with suppress(OSError):  # not every system can flush a folder
                    _flush(folder, os.O_RDONLY)


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
