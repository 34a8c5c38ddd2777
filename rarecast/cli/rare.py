"""`rarecast rare`."""

from rarecast.workflows.options import Files
from rarecast.workflows.rare_options import RareOptions


def command(options: RareOptions, files: Files) -> int:
    """Find the records that are rare or surprising, and measure the disclosure risk.

    Writes cells.csv, records.csv, report.html, summary.json and fit.nc.
    """
    from rarecast.cli.terminal import run
    from rarecast.workflows.rare import rare

    return run(lambda: rare(files, options))
