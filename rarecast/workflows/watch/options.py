"""The options that `watch` adds to those of `detect`."""

from dataclasses import dataclass
from typing import Annotated

from rarecast.workflows.options import Flag


@dataclass(frozen=True, kw_only=True)
class WatchOptions:
    """Lengths of time, in periods, which a store keeps from its first run."""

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
