"""`rarecast protect`."""

from rarecast.workflows.options import Files
from rarecast.workflows.rare_options import ProtectOptions


def command(options: ProtectOptions, files: Files) -> int:
    """Make a file safe to release, by blanking as few of its keys as possible.

    Writes the file to release, such as protected.csv, in the input's format. Also writes
    changes.csv, report.html and summary.json.
    """
    from rarecast.cli.terminal import run
    from rarecast.workflows.protect import protect

    return run(lambda: protect(files, options))
