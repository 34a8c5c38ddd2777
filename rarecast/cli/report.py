"""`rarecast report`."""

from pathlib import Path
from typing import Annotated

from rarecast.workflows.options import FIT, Flag


def command(
    fit: Annotated[Path, FIT], out: Annotated[Path, Flag("FILE", "The page to write.")]
) -> int:
    """Write the HTML report of a saved fit."""
    import rarecast as rc
    from rarecast.cli.terminal import working
    from rarecast.models.display import printable
    from rarecast.workflows.folder import Folder

    with working(), Folder(out.parent, [out.name], [fit]).writing() as staging:
        rc.report(rc.load(fit), staging / out.name)
    print(f"Wrote {printable(out)}")
    return 0
