"""The options that `watch` adds to those of `detect`."""

from dataclasses import dataclass
from typing import Annotated

from rarecast.workflows.options import Flag


@dataclass(frozen=True, kw_only=True)
class WatchOptions:
    """Lengths of time, in periods, which a store keeps from its first run."""

    horizon: Annotated[
        int | None,
        Flag("N", "How many periods late a row may be. [default: 30, or a week if longer]", min=1),
    ] = None
    case_gap: Annotated[
        int | None,
        Flag("N", "Flags at most this many periods apart are one case. [default: 7 days]", min=0),
    ] = None
