"""Writing a file or a folder whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

type PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write a file or a folder at. It takes the place of `path` once it is whole.

    Nothing exists at the yielded path yet, so what is made there follows the user's umask.
    """
    target = Path(path).absolute()
    with tempfile.TemporaryDirectory(".partial", f".{target.name}.", target.parent) as scratch:
        new = Path(scratch, "new", target.name)
        new.parent.mkdir()
        yield new
        for file in filter(Path.is_file, [new, *new.rglob("*")]):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if new.is_dir() and target.is_dir():  # a rename cannot replace a folder that holds files
            shutil.move(target, Path(scratch, "old"))
        new.replace(target)
