"""`rarecast detect`."""

from rarecast.workflows.options import DetectOptions, Files


def command(options: DetectOptions, files: Files) -> int:
    """Find the events in one file of series, and choose which rows to act on.

    Fits a hidden Markov model. Writes decisions.csv, report.html, summary.json, fit.nc and
    checkpoint.nc.
    """
    from rarecast.cli.terminal import run
    from rarecast.workflows.detect import detect

    return run(lambda: detect(files, options))
