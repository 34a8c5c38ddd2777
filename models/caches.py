"""Where compiled code is kept between processes."""

import os
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path | None:
    """The user's folder for rarecast's caches, or None if it cannot be written to."""
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    with suppress(OSError, RuntimeError):  # a user may have no home
        folder = Path(home, "rarecast").expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        return folder if os.access(folder, os.W_OK) else None
    return None
