"""The options of `watch`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from rarecast.workflows.options import DetectOptions, Flag, Format

_FILE = Flag(
    "[FILE]", "New, late or corrected rows. On the first run, the history.", positional=True
)
_STORE = Flag(
    "DIR",
    "The folder that is kept from run to run. It holds entity names and rows, so "
    "protect it like the data.",
)
_VERDICTS = Flag("FILE", "A filled-in cases.csv, or verdicts by entity and time.")
_REFIT = Flag(None, "Fit again, to the rows that are kept and their verdicts.")
_OUT = Flag("DIR", "The folder to write to. [default: a new one in the store, and STORE/latest]")
_FORMAT = Flag(None, "The format of the decisions. [default: csv]")
_MAX_GAP = Flag("N", "On this run, accept rows after a pause of up to N periods.", min=1)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What one run is asked to do."""

    file: Annotated[Path | None, _FILE] = None
    store: Annotated[Path, _STORE]
    verdicts: Annotated[Path | None, _VERDICTS] = None
    refit: Annotated[bool, _REFIT] = False
    out: Annotated[Path | None, _OUT] = None
    format: Annotated[Format | None, _FORMAT] = None
    max_gap: Annotated[int | None, _MAX_GAP] = None


@dataclass(frozen=True, kw_only=True)
class _Lengths:
    horizon: Annotated[
        int | None,
        Flag(
            "N",
            "How many periods late a row may be. A period is the time step or, with --every "
            "row, the day. [default: 30, or a week if that is longer]",
            min=1,
        ),
    ] = None
    case_gap: Annotated[
        int | None,
        Flag(
            "N",
            "Flags at most this many periods apart are one case. [default: 7, or a day if that "
            "is longer, or 3 for steps longer than a day]",
            min=0,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class WatchOptions(DetectOptions, _Lengths):
    """What a store keeps from its first run."""
